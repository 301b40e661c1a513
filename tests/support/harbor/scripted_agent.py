"""The agent on Harbor's side. Harbor's own Python imports this file.

It does each line of its instruction, as `runners.follow` makes our model do.
"""

import asyncio
import json
import shlex

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities


class Scripted(BaseAgent):
    capabilities = AgentCapabilities(mcp_servers=True, mcp_http_headers=True, skills=True)

    @staticmethod
    def name():
        return "scripted"

    def version(self):
        return "1"

    async def setup(self, environment):
        pass

    async def run(self, instruction, environment, context):
        for line in instruction.splitlines():
            verb, _, rest = line.partition(" ")
            if verb == "@think":
                await asyncio.sleep(float(rest))
            elif verb == "@call":
                [server] = (server for server in self.mcp_servers if server.name == rest)
                await environment.exec(
                    f"python3 /tools.py call {shlex.quote(json.dumps(server.model_dump()))}"
                )
            elif verb == "@skill":
                # These are the two folders from which Harbor gives skills to Claude Code.
                folders = f"{self.skills_dir or ''} ~/.claude/skills"
                await environment.exec(f"grep -rqs {rest} {folders} && touch {rest}")
            else:
                # Like the terminal of a real agent, this output outlives the command.
                await environment.exec(f"exec &>/dev/null; {line}")
