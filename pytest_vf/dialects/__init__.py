"""Wire JSON to and from messages, for each API that agents and providers speak."""

from pytest_vf.dialects.base import Dialect
from pytest_vf.dialects.chat import Chat

DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (Chat(),)}
