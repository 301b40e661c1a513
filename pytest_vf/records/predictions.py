"""The patch that an episode submits to SWE-bench, kept so that it can be exported byte for byte.

A kept file loses its middle if it is large, and anything in it that has the form of a URL's password. So
`patch.diff` is for people, and the export reads an encoded copy, whose checksum shows that it is whole.
"""

import base64
import zlib
from pathlib import Path

from pytest_vf.config.secrets import holds_known_key
from pytest_vf.records.attachments import stored_file
from pytest_vf.records.episode import Episode

EXACT_COPY = "patch.zlib.b64"


def keep_patch(episode: Episode, patch: str) -> None:
    """Keep a patch with its episode. If it holds one of the user's secrets, the exact copy is left empty."""
    exact = b"" if holds_known_key(patch) else base64.b64encode(zlib.compress(patch.encode()))
    episode.attach(EXACT_COPY, exact)
    episode.attach("patch.diff", patch)


def kept_patch(run: Path, episode: Episode) -> str | None:
    """Return an episode's patch, or None if there is no exact copy that may be shown."""
    file = stored_file(run, episode.files.get(EXACT_COPY, ""))
    if file is None:
        return None
    try:
        patch = zlib.decompress(base64.b64decode(file.read_bytes(), validate=True)).decode()
    except (ValueError, zlib.error):
        return None
    return None if holds_known_key(patch) else patch
