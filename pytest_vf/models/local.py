"""Starts and ends the child process that serves a `local:` model."""

import json
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from secrets import token_urlsafe

from pytest_vf.config.settings import Local
from pytest_vf.errors import ConfigError, needs_extra

_MODEL_FILES = ["*.json", "*.safetensors", "*.jinja", "tokenizer.model"]


class LocalModel:
    """A running server for one model, at `url`, which takes the key `key`."""

    def __init__(self, repo: str, settings: Local) -> None:
        if not (find_spec("mistralrs") and find_spec("huggingface_hub")):
            raise ConfigError(needs_extra(f"local:{repo}", "local"))
        self.key = token_urlsafe()
        with tempfile.TemporaryFile("w+", errors="replace") as log, tempfile.TemporaryDirectory() as scratch:
            folder = with_older_config(Path(_fetch(repo)), Path(scratch))
            job = {"folder": str(folder), "quantization": settings.quantization, "key": self.key}
            # The child ends when its stdin closes, so it cannot outlive even a killed run.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "pytest_vf.models.local_server"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
            assert self._process.stdin
            assert self._process.stdout
            try:
                print(json.dumps(job), file=self._process.stdin, flush=True)
                answer = json.loads(self._process.stdout.readline() or "{}")
                if "url" not in answer:
                    log.seek(0)
                    reason = answer.get("error") or log.read()[-1000:]
                    raise ConfigError(f"local:{repo} did not load: {reason}")
            except BaseException:
                self.close()
                raise
        self.url: str = answer["url"]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def with_older_config(folder: Path, empty: Path) -> Path:
    """Return a folder of this model whose config mistral.rs can read. It may be made in `empty`.

    transformers 5 saves `rope_parameters`, and mistral.rs reads only the two keys that this replaced.
    """
    try:
        config = json.loads((folder / "config.json").read_bytes())
        rope = dict(config["rope_parameters"])
        older = {"rope_theta": rope.pop("rope_theta")}
    except (OSError, ValueError, KeyError, TypeError):  # the engine says what is wrong, if anything is
        return folder
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = rope
    (empty / "config.json").write_text(json.dumps(older | config))
    for file in folder.iterdir():
        if file.name != "config.json":
            (empty / file.name).symlink_to(file.absolute())
    return empty


def _fetch(repo: str) -> str:
    if Path(repo).is_dir():
        return repo
    from huggingface_hub import snapshot_download

    try:
        return str(snapshot_download(repo, allow_patterns=_MODEL_FILES))
    except Exception as error:  # the hub's client has no one base class for its errors
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(f"Cannot download {repo}: {reason}\nlocal: also takes a model's folder.") from None
