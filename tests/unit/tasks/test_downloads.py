import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import pytest_vf as vf

DIGEST = hashlib.sha256(b"rows").hexdigest()


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("VF_DATA_DIR", str(tmp_path / "cache"))
    (tmp_path / "data.jsonl").write_bytes(b"rows")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/data.jsonl"
        server.shutdown()


def test_a_file_is_fetched_once(url, tmp_path):
    path = vf.download("set", url, DIGEST)
    assert (path, path.read_bytes()) == (tmp_path / "cache/set/data.jsonl", b"rows")
    (tmp_path / "data.jsonl").unlink()
    assert vf.download("set", url, DIGEST) == path


def test_other_bytes_are_never_used(url):
    with pytest.raises(vf.DataError, match="another SHA-256"):
        vf.download("set", url, "0" * 64)
    vf.download("set", url, DIGEST).write_bytes(b"edited")
    with pytest.raises(vf.DataError, match="Delete it"):
        vf.download("set", url, DIGEST)
