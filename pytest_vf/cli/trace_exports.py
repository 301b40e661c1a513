"""Where `vf export` puts a run's ATIF trajectories and its OpenTelemetry traces."""

import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_vf.errors import ConfigError, needs_extra
from pytest_vf.records.episode import Episode
from pytest_vf.report.atif import as_atif
from pytest_vf.report.interchange import strict_json
from pytest_vf.report.otlp import as_otlp
from pytest_vf.text import count, one_line


def check_flags(arguments: Namespace) -> None:
    """Refuse flags that would have no effect."""
    if arguments.format == "atif" and not arguments.out:
        raise ConfigError("--as atif writes a folder. Name a new one with --out.")
    if arguments.endpoint is None:
        if arguments.header:
            raise ConfigError("--header needs --endpoint.")
    elif arguments.format != "otlp" or arguments.out:
        raise ConfigError("--endpoint goes with --as otlp, in place of --out.")


def write_atif(episodes: Iterable[Episode], run: Path, out: Path) -> None:
    """Write the folder whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ConfigError(f"{out} is in use. Give --out a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as draft:
        for name, data in as_atif(episodes, run.resolve().name):
            file = Path(draft, name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(data)
        folders = list(Path(draft).iterdir())
        for folder in folders:
            folder.rename(out / folder.name)
    print(f"Wrote {count(len(folders), 'episode')} to {one_line(str(out))}")


def otlp_lines(episodes: Iterable[Episode], run: Path) -> Iterator[bytes]:
    return (f"{strict_json(request)}\n".encode() for request in as_otlp(episodes, run.resolve().name))


def send_otlp(episodes: Iterable[Episode], run: Path, endpoint: str, headers: list[str]) -> None:
    try:
        from pytest_vf.cli.otlp_sending import send
    except ModuleNotFoundError:
        raise ConfigError(needs_extra("--endpoint", "otlp")) from None
    print(send(as_otlp(episodes, run.resolve().name), endpoint, headers))
