"""Many sandboxes at once, on the servers that stand in for hosted platforms."""

import asyncio

from support.hosted.client import StandIns
from support.remote import runs

SANDBOXES = 200


def hosted(new, model, options):
    """200 sandboxes at once under the bash harness, from one pytest process"""

    async def once_all_have_run_a_command(call):
        if not call.turn:
            return runs("echo ran")
        assert call.messages[-1]["content"] == "ran\n"
        while len(model.calls) < 2 * SANDBOXES:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return call.prompt

    model.script = once_all_have_run_a_command
    for name, venv in {"modal": "hosted", "e2b": "hosted", "prime": "prime"}.items():
        (trial := new()).python = str(options.venvs / venv / "bin/python")
        # E2B serves many sandboxes on one connection, by HTTP/2. Our stand-in needs one for each.
        trial.env["E2B_MAX_CONNECTIONS"] = str(4 * SANDBOXES)
        with StandIns() as servers:
            platform = servers.use(name, trial.env.__setitem__, trial.python)
            cost = trial.play(model, SANDBOXES, "-m", f"{name} and bash", f"--vf-concurrency={SANDBOXES}")
            state = platform()
        assert (trial.cell["solved"], any(box["running"] for box in state["boxes"])) == (SANDBOXES, False)
        costs = f"{cost.wall:.1f} s, CPU {cost.cpu:.1f} s, {cost.megabytes:.0f} MB"
        print(f"  {name}: {state['peak']} at once, {costs}")
