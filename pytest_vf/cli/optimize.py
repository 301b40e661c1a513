"""`vf optimize` improves a system prompt, and measures the gain on held-out tasks."""

import asyncio
import sys
from argparse import Namespace
from pathlib import Path

from pytest_vf.cli.shared import layers_of, require, write_file
from pytest_vf.config.files import toml_string
from pytest_vf.errors import ConfigError
from pytest_vf.models.endpoints import HOW_TO_NAME, find_endpoint
from pytest_vf.models.remote import Remote
from pytest_vf.run.run import NotesOnStderr
from pytest_vf.serve.catalog import Catalog, tasksets_in
from pytest_vf.stats.paired import paired_bounds
from pytest_vf.text import clip, count, one_line, printable


def main(arguments: Namespace) -> None:
    require("gepa")
    from pytest_vf.serve.optimizing import Optimizer

    layers = layers_of(arguments)
    catalog = Catalog(tasksets_in(Path(arguments.path)), layers, NotesOnStderr())
    config = catalog.config
    if len(config.model) != 1:
        raise ConfigError(f"Name one model:\n{HOW_TO_NAME.replace('--vf-', '--')}")
    endpoint = find_endpoint(arguments.reflection_model or config.model[0], config)
    reflector = Remote(endpoint, config.provider, config.price)
    with asyncio.Runner() as runner:
        try:
            catalog.start()
            optimizer = Optimizer(
                catalog, runner, lambda text: print(one_line(clip(text, 160)), file=sys.stderr)
            )
            found = optimizer.improve(arguments.budget, arguments.held_out, reflector)
        finally:
            runner.run(reflector.close())
            runner.run(catalog.close())
    differences = found.after - found.before
    low, high = paired_bounds(differences, found.span, 0.025, found.clusters)
    print(f"The best system prompt, after {count(found.episodes, 'episode')}:\n\n{printable(found.prompt)}\n")
    tasks = count(len(differences), "held-out task")
    print(f"On {tasks}: {found.before.mean():.3f} before, {found.after.mean():.3f} after.")
    print(f"The gain is {differences.mean():+.3f} (95% interval {low:+.3f} to {high:+.3f}).")
    if low <= 0:
        print("That does not show that the new prompt is better.")
    if arguments.out:
        line = f"system_prompt = {toml_string(found.prompt)}\n"
        write_file(Path(arguments.out), [line.encode(errors="replace")])
