import pytest

import pytest_vf as vf
from support import sandboxes
from support.episodes import play
from support.model_server import Reply


class Anything(vf.Task):
    prompt: str = "Go."

    @vf.reward
    def one(self):
        return 1


async def results_of(model, calls, task=None, runtime="subprocess", **settings):
    model.plays(Reply(calls=calls), "Done.")
    episode = await play(task or Anything(), model, "bash", runtime, **settings)
    assert episode.error is None
    return [message["content"] for message in model.calls[1].messages if message["role"] == "tool"]


@pytest.mark.parametrize("runtime", ["subprocess", "docker"])
async def test_editing_needs_only_sh(model, runtime):
    class Bare(Anything):
        async def setup(self, runtime):
            await runtime.write("d/keep", "")
            if runtime.isolated:
                await runtime.run("rm /bin/cat /bin/mkdir /bin/sed /bin/printf")

    if runtime == "docker":
        sandboxes.engine()
    text = "it's \\n $HOME %s\n  two two"
    calls = [
        ("edit", {"path": "d/a b", "new": text}),
        ("edit", {"path": "d/a b", "old": "two", "new": "x"}),
        ("edit", {"path": "d/a b", "old": "two two", "new": "one\n"}),
        ("edit", {"path": "absent", "old": "a", "new": "b"}),
        ("bash", {"command": "while IFS= read -r line; do printf '%s|' \"$line\"; done < 'd/a b'"}),
    ]
    results = await results_of(
        model, calls, Bare(), runtime, runtimes={"docker": {"image": sandboxes.BUSYBOX}}
    )
    assert [result.startswith("Error: ") for result in results] == [False, True, False, True, False]
    assert results[-1] == "it's \\n $HOME %s|  one|"


async def test_the_model_is_told_how_a_command_ended(model):
    commands = ["exit 4", "echo so far; sleep 30", "seq 100000", f": {'x' * 200_000}; echo long", "true"]
    settings = {"bash": {"command_timeout": 1, "max_output": 20}}
    results = await results_of(model, [("bash", {"command": text}) for text in commands], harnesses=settings)
    assert results[:2] == ["[exit code 4]", "so far\n\n[killed after 1 s]"]
    assert "characters ...]" in results[2]
    assert results[3:] == ["long\n", "[no output]"]
