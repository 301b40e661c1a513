"""Data files, pinned by hash and cached."""

import hashlib
import os
from pathlib import Path
from urllib.parse import urlsplit

from pytest_vf.config.secrets import public_url
from pytest_vf.errors import DataError

_TIMEOUT = (5, 30)  # to connect; between reads


def download(name: str, url: str, sha256: str, *, hint: str = "") -> Path:
    """Download a data file once, check its SHA-256, and return its path.

    The file is kept in the folder `name`, under `VF_DATA_DIR` or else your cache folder. `hint` is added to
    the error if the download fails.
    """
    from platformdirs import user_cache_path

    root = os.environ.get("VF_DATA_DIR") or user_cache_path("pytest-vf") / "data"
    path = Path(root, name, Path(urlsplit(url).path).name).expanduser().resolve()
    problem = None if path.exists() else _fetch(url, path, sha256)
    if problem:
        raise DataError(
            f"Cannot download {public_url(url)}: {problem}.\n"
            f"Put that file at {path}, or set VF_DATA_DIR to a folder that holds {name}/{path.name}."
            f"\n{hint}".rstrip()
        )
    with path.open("rb") as file:
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if found != sha256.lower():
        raise DataError(f"{path} has the SHA-256 {found}, not {sha256}. Delete it to download it again.")
    return path


def _fetch(url: str, path: Path, sha256: str) -> str | None:
    """Download the file, and return what went wrong, if anything did.

    The words are the same for every xdist worker, so that the error is shown once.
    """
    import pooch
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            pooch.retrieve(
                url,
                f"sha256:{sha256}",
                path.name,
                path.parent,
                downloader=pooch.HTTPDownloader(timeout=_TIMEOUT),
            )
    except OSError as error:  # the errors of requests are among these
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status:
            return f"HTTP {status}"
        return error.strerror or f"no connection ({type(error).__name__})"
    except ValueError:
        return "what came has another SHA-256"
    return None
