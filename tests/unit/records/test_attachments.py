import random
import re
import unicodedata

import pytest

from pytest_vf.records import attachments
from pytest_vf.records.attachments import Attachments, stored_file

KEY = "sk-attached-0123456789abcdef"


@pytest.fixture
def files(monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    return Attachments("tests/test_a.py::test_b[../c]", 0)


def stored(files):
    return {path.split("/", 2)[2]: data for path, data in files.to_store()}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("logs/out.txt", "logs/out.txt"),
        ("./logs//résumé 1.txt", "logs/résumé 1.txt"),
        ("..\\..\\C:x", ".._.._C_x"),
        ("nul.txt/COM1", "_nul.txt/_COM1"),
        ("dot./space ", "dot_/space_"),
        ("a\n\0\x1b*?b\udcff", "a_____b_udcff"),
        (".git/config", "_.git/config"),
        ("x" * 300 + ".txt", "x" * 76 + ".txt"),
        (f"{KEY}.txt", "_redacted_.txt"),
    ],
)
def test_a_name_becomes_a_path_that_any_disk_takes(files, name, path):
    files.add(name, "x")
    assert stored(files) == {path: b"x"}


@pytest.mark.parametrize("name", ["", ".", "/etc/passwd", "../a", "a/../../b"])
def test_a_name_must_be_relative(files, name):
    with pytest.raises(ValueError, match="relative name"):
        files.add(name, "x")


def test_data_must_be_text_or_bytes(files):
    with pytest.raises(TypeError, match="str or bytes, and got int"):
        files.add("a", 5)


def test_no_two_names_share_a_path_on_any_disk(files, tmp_path):
    rng = random.Random(0)
    parts = ["a", "A", "2-a", "a.", "a_", "a:", "é", "É", "e\u0301", "ß", "SS", "con", "_con", "語" * 90]
    names = {"/".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(600)}
    paths = {name: files.add(name, name)[name] for name in sorted(names)}
    for path, data in files.to_store():
        assert re.fullmatch(r'files/[\w-]+/[^<>:"\\|?*]{1,130}', path)
        folded = tmp_path / unicodedata.normalize("NFC", path).casefold()
        folded.parent.mkdir(parents=True, exist_ok=True)
        with folded.open("xb") as file:
            file.write(data)
    assert dict(files.to_store()) == {path: name.encode() for name, path in paths.items()}


def test_a_second_file_of_a_name_replaces_the_first(files):
    assert files.add("a", "one") == files.add("a", b"two")
    assert stored(files) == {"a": b"two"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_key_is_hidden_and_every_other_byte_stays(files, encoding):
    noise = bytes(range(256))
    files.add("a", noise + f"={KEY};".encode(encoding) + noise)
    assert stored(files) == {"a": noise + "=[redacted];".encode(encoding) + noise}


def test_a_key_is_hidden_if_it_is_shortened_or_known_only_later(files, monkeypatch):
    files.add("a", f"{KEY[:15]}...{KEY[-9:]} later-known-0123456789 db://u:a-long-password@h")
    monkeypatch.setenv("OTHER_TOKEN", "later-known-0123456789")
    assert stored(files) == {"a": b"[redacted]...[redacted] [redacted] db://u:[redacted]@h"}


@pytest.mark.parametrize("shift", range(0, len(KEY), 9))
def test_a_large_file_keeps_its_ends_and_no_part_of_a_key(files, monkeypatch, shift):
    monkeypatch.setattr(attachments, "MAX_FILE_BYTES", 100_000)
    files.add("a", "start" + "-" * shift + f"{KEY}{'.' * 30}" * 10_000 + "-" * shift + "end")
    data = stored(files)["a"]
    assert len(data) <= 100_000
    assert re.fullmatch(rb"start\D+left out the middle of these [\d,]+ bytes\D+end", data)


def test_a_full_episode_still_keeps_the_ends_of_each_file(files):
    for number in range(6):
        files.add(f"{number}", b"x" * (11 << 20))
    files.add("log", "why it failed")
    found = stored(files)
    assert [round(len(found[f"{number}"]) / 1024) for number in range(6)] == [10240] * 5 + [64]
    assert found["log"] == b"why it failed"


def test_files_past_the_most_are_named(files):
    for number in range(1002):
        files.add(f"f{number}", "x")
    found = stored(files)
    assert len(found) == 1001
    assert found["left-out.txt"].endswith(b":\nf1000\nf1001\n")


def test_a_record_leads_to_no_file_outside_its_folder(tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a").touch()
    (tmp_path / "secret").touch()
    (tmp_path / "files/link").symlink_to(tmp_path / "secret")
    assert stored_file(tmp_path, "files/a") == tmp_path / "files/a"
    for path in ("secret", "files/../secret", "files/link", str(tmp_path / "files/a"), "files/b", "files/\0"):
        assert stored_file(tmp_path, path) is None
