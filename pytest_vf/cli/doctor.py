"""`vf doctor` checks the runtimes, the harnesses and the models."""

import asyncio
import platform
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec

from pytest_vf.agents.registry import harness_class, installed
from pytest_vf.cli.shared import layers_of
from pytest_vf.config.secrets import public_url, redact
from pytest_vf.config.settings import Config, Provider, Sampling
from pytest_vf.dialects.dialect import Request
from pytest_vf.episode.roles import ConfiguredRuntime
from pytest_vf.errors import ConfigError, Fault, Stopped, needs_extra
from pytest_vf.models.endpoints import find_endpoint, split_name
from pytest_vf.models.remote import Remote
from pytest_vf.models.upstream import Position
from pytest_vf.records.messages import Message
from pytest_vf.text import duration, printable


def main(arguments: Namespace) -> int:
    """Print a line for each check. Exit with 1 only if one that config or the flags name fails."""
    config = layers_of(arguments).resolve()
    print(
        f"pytest-vf {version('pytest-vf')}, pytest {version('pytest')}, Python {platform.python_version()}\n"
    )
    broken = set()
    for kind, names, check in (
        ("runtime", installed("runtime"), _runtime),
        ("harness", installed("harness"), _harness),
        ("model", config.model, _model),
    ):
        for name in names:
            if not _report(f"{kind} {name}", partial(check, name, config)):
                broken.add(name)
    if not config.model:
        print("\nNo model is named, so none was tried. Add --model, as you would give --vf-model.")
    return int(not broken.isdisjoint([*config.model, *config.runtime, *config.harness]))


def _report(subject: str, check: Callable[[], str]) -> bool:
    """Run one check, print its result, and return whether it passed."""
    try:
        text = check()
        works = True
    except (ConfigError, Fault, Stopped, ImportError) as error:
        text = str(error)
        works = False
    lines = printable(redact(text)).replace("\n", "\n" + " " * 28)
    print(f"{'ok' if works else 'FAIL':<5} {subject:<21} {lines}", flush=True)
    return works


def _runtime(name: str, config: Config) -> str:
    configured = ConfiguredRuntime.named(name, config)
    return configured.kind(configured.sandbox).diagnose()


def _harness(name: str, config: Config) -> str:
    return harness_class(name).diagnose(config.harnesses.get(name, {}))


def _model(model: str, config: Config) -> str:
    scheme, _ = split_name(model)
    if scheme == "local" and not find_spec("mistralrs"):
        raise ConfigError(needs_extra("It", "local"))
    if scheme in ("local", "replay"):
        return "needs no endpoint; it is read when a run starts"
    endpoint = find_endpoint(model, config)
    start = time.monotonic()

    async def ask() -> None:
        remote = Remote(endpoint, Provider(timeout=60, retries=0), config.price)
        request = Request([Message(role="user", content="Say OK.")])
        sampling = Sampling(max_tokens=16)
        try:
            await asyncio.wait_for(remote.complete(request, sampling, Position("", "", 0, "agent", 0), 0), 60)
        except TimeoutError:
            raise Fault("provider", "No answer in 60 s. It may be rate limited.") from None
        finally:
            await remote.close()

    asyncio.run(ask())
    return f"answered in {duration(time.monotonic() - start)} at {public_url(endpoint.base_url) or 'LiteLLM'}"
