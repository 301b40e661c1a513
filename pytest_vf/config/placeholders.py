"""Tells the keys that people make up, which data may hold by chance, from those that are issued."""

import re

_TRIVIAL = re.compile(r".{0,7}|[A-Za-z]{0,15}|\d{0,15}")
_SEPARATORS = re.compile(r"[-_ .,:/'+=]+")
_FILLER = re.compile(r"(.)\1{3,}|0?12345(6(7(8(90?)?)?)?)?")
_WORD = re.compile(r"([a-z]{0,15}|[A-Z]{0,15}|[a-z]{0,12}([A-Z][a-z]{1,12}|API|AI|A)+)(\d{1,4}[a-z]?)?")
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}|[B-DF-HJ-NP-TV-XZ]{6}")
_SYLLABLE = re.compile(r"[a-z][aeiouy]|[aeiouy][a-z]", re.IGNORECASE)
_STAND_IN = re.compile(r"dummy|placeholder|needed|required|unused|example|apikey|notareal|changeme")
_ADMISSION = re.compile(r"\b(no|not|none|any\w*|fake|mock|test\w*|local\w*|your|my|xxx+|\w*llama|v?llm|lm)\b")
_MOST_DIGITS = 8


def is_trivial(key: str) -> bool:
    """Whether a key is so plain that any text may hold it, such as "x", "anything" or "12345678"."""
    return bool(_TRIVIAL.fullmatch(key))


def is_placeholder(key: str) -> bool:
    """Whether a key looks made up of words, such as "sk-no-key-required", and not issued."""
    if is_trivial(key):
        return True
    pieces = _SEPARATORS.split(key.strip("<>[]{}()$!?"))
    words = [_FILLER.sub("", piece) for piece in pieces]
    if not all(map(_is_word, words)) or sum(map(str.isdigit, "".join(words))) > _MOST_DIGITS:
        return False
    if pieces[0] == "sk" and sum(map(bool, words)) > 2:  # it claims to be a key, unless it says otherwise
        text = " ".join(pieces).lower()
        return bool(_ADMISSION.search(text) or _STAND_IN.search(text))
    return True


def _is_word(piece: str) -> bool:
    if piece.isalpha() and _STAND_IN.search(piece.lower()):
        return True
    humps = re.findall(r"[A-Z][a-z]+", piece)
    return bool(_WORD.fullmatch(piece) and not _UNSPEAKABLE.search(piece)) and (
        len(humps) < 2 or all(map(_SYLLABLE.search, humps))
    )
