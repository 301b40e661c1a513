"""The tasks of the commands that play episodes without pytest."""

import sys
from argparse import Namespace
from pathlib import Path

from pytest_vf.cli.settings import layers_of
from pytest_vf.serve.catalog import Catalog
from pytest_vf.text import printable


def catalog_of(arguments: Namespace) -> Catalog:
    layers = layers_of(arguments)
    catalog = Catalog(Path(arguments.path), layers.resolve())
    for note in catalog.builder.unused(catalog.config, layers.flags):
        print(printable(note), file=sys.stderr)
    return catalog
