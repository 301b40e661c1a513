"""The parts of a reply: what the model only thought, and where it marks its answer."""

import re

from pytest_vf.grading.score import note_use_of_our_rules

_TAG = r"(?:seed:)?think(?:ing)?|thoughts?|scratchpad"
_OPENS = re.compile(
    rf"<(?:{_TAG})>|\[THINK\]|◁think▷|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel\|?>(?:analysis|thought)",
    re.IGNORECASE,
)
_CLOSES = re.compile(
    rf"</(?:{_TAG})>|\[/THINK\]|◁/think▷|<\|(?:end_of_thought|END_THINKING)\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>",
    re.IGNORECASE,
)
# A prompt may ask for this section anywhere, so it counts as thought only where it opens the reply.
_REASONING = re.compile(r"\A\s*<reasoning>.*?(?:</reasoning>|\Z)", re.DOTALL)

_SPACED_WORDS = (
    "answer|antwort|antwoord|r[ée]ponse|respuesta|resposta|risposta|odpowiedź|svar(?:et)?|cevap|yanıt"  # noqa: RUF001
    "|jawaban(?:nya)?|jawapan|jibu|đáp án|câu trả lời|ответ|відповідь"
)
_OTHER_WORDS = "答案|答え|正解|回答|解答|答|정답|답|उत्तर|উত্তর|الإجابة|الجواب|پاسخ|جواب|คำตอบ|సమాధానం|பதில்"
_QUALITY = r"(?: (?:correc?t[ae]|corretta|finale?|الصحيحة|đúng))?"
_IS = r"(?:is|ist|lautet|est|es|[éè]|är|er|adalah|là|ni|это)\b|[是为為は은는]|है|হলো?|هي|هو|คือ"
ANSWER_MARKER = (
    rf"(?i:(?:\b(?:{_SPACED_WORDS})|{_OTHER_WORDS}){_QUALITY}\** ?(?::|=|(?:{_IS}) ?:?))"
    rf"|(?i:^[#*][#* ]*(?:\w+ )?(?:{_SPACED_WORDS}|{_OTHER_WORDS}){_QUALITY}[* ]*$)"
)
"""Matches the words before an answer: "Answer:", "la réponse est" or a heading. It needs `re.MULTILINE`."""
OR = r"(?:or|ou|oder|o|или|或者?|または|か)"


def without_thoughts(reply: str) -> str:
    """Return the reply without what the model only thought.

    Either tag may be missing: some chat templates put the opening one in the prompt, and a reply that was cut
    short lacks the closing one.
    """
    if not isinstance(reply, str):
        raise TypeError(
            f"expected the text of a reply, such as trace.last_reply; got a {type(reply).__name__}"
        )
    note_use_of_our_rules()
    *thoughts, last = _CLOSES.split(_REASONING.sub("", reply))
    if thoughts and not last.strip() and _OPENS.search(thoughts[0]):  # it spoke first, and thought afterwards
        last = thoughts[0]
    return _OPENS.split(last, maxsplit=1)[0]
