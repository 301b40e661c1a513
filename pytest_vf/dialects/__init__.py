"""Wire JSON to and from messages, for each API that agents and providers speak."""

from pytest_vf.dialects.chat import Chat
from pytest_vf.dialects.dialect import Dialect
from pytest_vf.dialects.gemini import Gemini
from pytest_vf.dialects.messages_api import Messages
from pytest_vf.dialects.responses import Responses

DIALECTS: dict[str, Dialect] = {one.name: one for one in (Chat(), Responses(), Messages(), Gemini())}
