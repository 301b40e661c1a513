"""What the author of a harness, a runtime or a format needs beyond `pytest_vf`. See docs/how-to/extending.md.

The built-in harnesses and runtimes import nothing else of ours. Runs load this module as they start,
so it must import nothing slow.
"""

from typing import TYPE_CHECKING

from pytest_vf.config.secrets import public_url
from pytest_vf.config.tables import Count, Seconds
from pytest_vf.interception.toolbox import LocalTool
from pytest_vf.notices import notices
from pytest_vf.records.messages import split_data_url
from pytest_vf.sandbox.entries import check_size, make_once
from pytest_vf.sandbox.lines import JsonLines
from pytest_vf.sandbox.process import Stream
from pytest_vf.sandbox.sandbox_settings import Service
from pytest_vf.text import clip
from pytest_vf.threads import in_thread, once, start_thread

__all__ = [
    "Count",
    "Format",
    "JsonLines",
    "LocalTool",
    "Seconds",
    "Service",
    "Stream",
    "check_size",
    "clip",
    "in_thread",
    "make_once",
    "notices",
    "once",
    "public_url",
    "split_data_url",
    "start_thread",
]

if TYPE_CHECKING:
    from pytest_vf.formats.format import Format
else:

    def __getattr__(name):
        """Import `Format` on first use. It loads all that tasks need, which other parts can do without."""
        if name != "Format":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from pytest_vf.formats.format import Format

        return Format
