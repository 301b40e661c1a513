from types import SimpleNamespace

from pytest_vf.report import page_files
from pytest_vf.report.page_files import PageFiles

KEY = "sk-page-files-0123456789"


def episode_with(run, folder, **contents):
    (run / "files" / folder).mkdir(parents=True)
    for name, text in contents.items():
        (run / "files" / folder / name).write_text(text, encoding="utf-8")
    return SimpleNamespace(files={name: f"files/{folder}/{name}" for name in contents})


def test_episodes_share_the_room_and_a_large_file_loses_its_middle(tmp_path, monkeypatch):
    monkeypatch.setattr(page_files, "MOST_OF_A_RUN", 2000)
    logged = episode_with(tmp_path, "a", log=f"start{'é' * 5000}end", patch="+" * 300)
    crowded = episode_with(tmp_path, "b", **{f"n{n}": "x" * 500 for n in range(20)})
    files = PageFiles(tmp_path)
    log, patch = files.of(logged)
    assert patch == {"name": "patch", "path": "files/a/patch", "bytes": 300, "text": "+" * 300}
    assert (log["text"][:5], log["text"][-3:], "middle" in log["note"]) == ("start", "end", True)
    assert 650 < len(log["text"].encode()) < 750
    assert sum(len(file.get("text", "")) for file in files.of(crowded)) < 1200
    assert all(file["note"] for file in files.of(crowded))


def test_neither_a_key_nor_a_file_from_elsewhere_gets_in(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", KEY)
    episode = episode_with(tmp_path, "a", log=f"with {KEY}")
    (tmp_path / "private").write_text("private")
    (tmp_path / "files/a/link").symlink_to(tmp_path / "private")
    episode.files |= {"link": "files/a/link", "above": "files/../private", "gone": "files/a/gone"}
    texts = [file.get("text") for file in PageFiles(tmp_path).of(episode)]
    assert texts == ["with [redacted]", None, None, None]
