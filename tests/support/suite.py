"""An app team's suite of eval tests, and a scripted model that can break or flake on its cases."""

from collections import Counter
from textwrap import dedent

from support.apps import QUICK

_TESTS = """
import pytest
from app import answer
{before}
@pytest.mark.vf_eval({marker})
@pytest.mark.parametrize("case", [f"c{{n}}" for n in range({size})])
def test_bot(case, trace, score{fixtures}):
    reply = answer(case)
{body}
"""


class Suite:
    """A case passes if the model repeats its name. `patterns` has the right and wrong answers of some."""

    def __init__(self, project, provider):
        self.project, self.provider = project, provider
        self.patterns, self.asked = {}, Counter()
        provider.script = self.reply
        project.write("app.py", "import requests" + QUICK["requests"])

    def write(self, size=40, marker="", body="assert reply == case", before="", fixtures=""):
        body = "\n".join(f"    {line}" for line in dedent(body).strip().splitlines())
        parts = {"marker": marker, "body": body, "before": dedent(before), "fixtures": fixtures}
        self.project.write("test_bot.py", _TESTS.format(size=size, **parts))

    def plays(self, **patterns):
        """From now on. In a pattern such as "x.", x is a wrong answer, and the last sign repeats."""
        self.patterns, self.asked = patterns, Counter()

    def reply(self, call):
        pattern, turn = self.patterns.get(call.prompt, "."), self.asked[call.prompt]
        self.asked[call.prompt] += 1
        return call.prompt if pattern[min(turn, len(pattern) - 1)] == "." else "I cannot say."

    def accept(self, *flags, rollouts=5):
        """Make a baseline with exactly this many rollouts."""
        self.project.run(f"--vf-rollouts={rollouts}", "--tb=no", *flags, code=None)
        return self.project.vf("accept")

    def gate(self, *flags, code=0):
        return self.project.run("--vf-baseline=baseline.json", *flags, code=code)
