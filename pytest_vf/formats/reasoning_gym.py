"""Reasoning Gym's generated puzzles."""

from collections.abc import Iterator

from pytest_vf.config.tables import Count
from pytest_vf.errors import ConfigError, DataError, suggest
from pytest_vf.formats.frameworks import Arguments, FrameworkFormat, require, with_code
from pytest_vf.records.trace import Trace
from pytest_vf.tasks import marks
from pytest_vf.tasks.foreign import ForeignTask


class Puzzle(ForeignTask):
    answer: str | None
    """The answer. Some puzzles have many, and name none."""

    def solve(self) -> str:
        return f"<answer>{self.answer}</answer>"

    @marks.reward
    @marks.versioned("reasoning_gym 1", reads=("graders",))
    def reward(self, trace: Trace) -> float:
        from reasoning_gym.utils import extract_answer

        puzzles, entry = self.source
        return float(puzzles.score_answer(extract_answer(trace.last_reply), entry))


class ReasoningGym(FrameworkFormat):
    """The puzzles of one generator."""

    size: Count = 100
    seed: int = 0
    args: Arguments = {}
    """The generator's own settings."""

    def load(self) -> Iterator[Puzzle]:
        require("reasoning_gym", "reasoning_gym")
        from reasoning_gym.factory import DATASETS, create_dataset
        from reasoning_gym.utils import SYSTEM_PROMPTS

        if self.target not in DATASETS:
            raise DataError(f"Reasoning Gym has no {self.target!r}. {suggest(self.target, DATASETS)}")
        try:
            puzzles = create_dataset(self.target, size=self.size, seed=self.seed, **self.args)
        except (AssertionError, TypeError, ValueError) as error:
            raise ConfigError(f"taskset.args does not fit {self.target}: {error}") from None
        graders = with_code(type(puzzles).score_answer)
        for number, entry in enumerate(puzzles, self.seed):  # most generators add the index to the seed
            yield Puzzle(
                id=str(number),
                prompt=entry["question"],
                system_prompt=SYSTEM_PROMPTS["default"],
                answer=entry["answer"],
                source=(puzzles, entry),
                graders=graders,
            )
