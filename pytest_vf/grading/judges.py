"""Rewards that ask a model. A verdict that cannot be read is an error, never a 0.

Each takes `instructions` of your own, which are added to its question. A question, a reply or a context
may be a text, a list of messages, a trace, an episode, or any value that JSON can hold.
"""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import wraps
from numbers import Number
from typing import Any, TypeVar, cast

from pytest_vf.agents.agent import Agent
from pytest_vf.errors import Fault
from pytest_vf.grading.asking import Material, Reply, ask_for_verdict
from pytest_vf.grading.display import Display
from pytest_vf.grading.plain_data import leaves, plain
from pytest_vf.grading.reply_text import without_thoughts
from pytest_vf.grading.score import Score

__all__ = ["faithful", "prefer", "rate", "reference", "rubric", "workspace"]

_Judging = TypeVar("_Judging", bound=Callable[..., Any])
_YES_OR_NO = ("yes", "no")
_CLAIM = re.compile(r"<claim>(.*?)</claim>", re.DOTALL | re.IGNORECASE)
_HIDES_A_PART = re.compile(r" at 0x[0-9a-fA-F]+>|\.\.\.")
"""How Python prints an object that it cannot describe, and how numpy and pandas shorten their data."""
_MOST_CLAIMS = 100
_MOST_STEPS = 101
_RESULTS = {0.0: "lost", 0.5: "tied", 1.0: "won"}
Scale = tuple[int, int] | Sequence[str] | Mapping[str, float]


def _also_from_tests(function: _Judging) -> _Judging:
    """Let an eval test's `judge` run this function, so that a sync test gets the score with no `await`."""

    @wraps(function)
    def call(judge: Agent, *args: Any, **kwargs: Any) -> Any:
        work = lambda agent: function(agent, *args, **kwargs)  # noqa: E731
        return judge._drive(work) if isinstance(judge, Agent) else work(judge)

    return cast(_Judging, call)


@_also_from_tests
async def reference(
    judge: Agent, question: Any, reply: Any, answer: Any, *, instructions: str | None = None
) -> Score:
    """1 if the judge finds that `reply` gives the same answer as the reference `answer`, else 0."""
    if answer is None or (isinstance(answer, Number) and answer != answer):
        raise ValueError(f"reference needs an answer to compare with; got {answer!r}")
    material = Material(question=question, reference=_gold(answer), answer=Reply(reply))
    ask = "Does the answer agree with the reference? Wording may differ. A hedge does not count."
    verdict, reason = await ask_for_verdict(judge, material, _with(ask, instructions), _YES_OR_NO)
    return Score(verdict == "yes", reason)


@_also_from_tests
async def rubric(
    judge: Agent,
    question: Any,
    work: Any,
    criteria: Mapping[str, float] | Sequence[str],
    *,
    instructions: str | None = None,
) -> Score:
    """The share of the criteria's weight that a reply, or a whole trace, meets. Each is judged apart."""
    if isinstance(criteria, str):
        criteria = [criteria]
    weights = dict(criteria) if isinstance(criteria, Mapping) else dict.fromkeys(criteria, 1.0)
    if not weights or not all(text and 0 < weight < math.inf for text, weight in weights.items()):
        raise ValueError("a rubric needs criteria, each of a weight above 0")
    shown = Material(question=question, work=Reply(work))
    ask = _with("Does the work meet the criterion?", instructions)
    total = math.fsum(weights.values())

    def judged(criterion: str, weight: float) -> Awaitable[tuple[str, str]]:
        title = f"{criterion} (weight {weight:g} of {total:g})"
        return ask_for_verdict(judge, shown.plus(criterion=criterion), ask, _YES_OR_NO, title)

    verdicts = await _all(judged(criterion, weight) for criterion, weight in weights.items())
    found = dict(zip(weights, verdicts, strict=True))
    met = math.fsum(weights[text] for text, (verdict, _) in found.items() if verdict == "yes")
    reasons = (f"{text} ({verdict}): {reason}" for text, (verdict, reason) in found.items())
    return Score(met / total, "\n".join(reasons))


@_also_from_tests
async def rate(judge: Agent, question: Any, work: Any, instructions: str, scale: Scale = (1, 5)) -> Score:
    """The judge's rating by your `instructions`, as a score from 0 for the worst to 1 for the best.

    `scale` is the lowest and the highest number, a list of words from worst to best, or each word's score.
    """
    steps = _steps_of(scale)
    worst = min(steps, key=steps.__getitem__)
    best = max(steps, key=steps.__getitem__)
    ask = f"{instructions}\n\nRate the work, from {worst} for the worst to {best} for the best."
    material = Material(question=question, work=Reply(work))
    verdict, reason = await ask_for_verdict(judge, material, ask, steps)
    return Score(steps[verdict], f"Rated {verdict}. {reason}".strip())


@_also_from_tests
async def faithful(
    judge: Agent,
    question: Any,
    reply: Any,
    context: Any,
    *,
    instructions: str | None = None,
) -> Score:
    """The share of the reply's claims that `context` supports. The reason names the others.

    One call lists the claims, and one more judges each. A reply without a claim gets 1, or 0 if it is empty.
    An empty context supports no claim.
    """
    reply = plain(reply)
    material = Material(question=question, answer=Reply(reply))
    sources = _sources_in(context)
    if _is_blank(without_thoughts(reply) if isinstance(reply, str) else reply):
        return Score(0, "The reply is empty.")
    ask = (
        "List each claim of fact that the answer makes, as a whole sentence between <claim> and </claim>. "
        "A greeting, a question or an admission of not knowing is no claim. "
        "Your verdict is `listed`, or `none` if there is no claim."
    )
    verdict, listing = await ask_for_verdict(judge, material, _with(ask, instructions), ("listed", "none"))
    claims = list(dict.fromkeys(filter(None, map(str.strip, _CLAIM.findall(listing)))))
    if bool(claims) != (verdict == "listed") or len(claims) > _MOST_CLAIMS:
        raise Fault(
            "judge", f"The judge gave no readable list of up to {_MOST_CLAIMS} claims: {listing[-300:]!r}"
        )
    if not claims:
        return Score(1, "The reply makes no claim.")
    if sources is None:
        return Score(0, "\n".join(f"Not supported: {claim} (The context is empty.)" for claim in claims))
    ask = _with(
        "Does the context support the claim? Go by the context alone, not by what you know.", instructions
    )
    found = await _all(
        ask_for_verdict(judge, sources.plus(claim=one), ask, _YES_OR_NO, one) for one in claims
    )
    lacking = [
        f"{claim} ({why})" if why else claim
        for claim, (said, why) in zip(claims, found, strict=True)
        if said == "no"
    ]
    reason = "\n".join(f"Not supported: {one}" for one in lacking) or "The context supports every claim."
    return Score(1 - len(lacking) / len(claims), reason)


@_also_from_tests
async def prefer(
    judge: Agent, question: Any, reply: Any, other: Any, *, instructions: str | None = None
) -> Score:
    """1 if the judge prefers `reply` to `other`, 0 if it prefers `other`, and 0.5 for a tie.

    It is asked in both orders, and the score is the mean. So a judge that favours a position gives 0.5.
    """
    ask = _with("Which answer is better? Give its number, or `tie`.", instructions)
    asked = Material(question=question)
    pair = [Reply(plain(reply)), Reply(plain(other))]
    orders = [asked.plus(answer_1=first, answer_2=second) for first, second in (pair, pair[::-1])]
    found = await _all(ask_for_verdict(judge, one, ask, ("1", "2", "tie")) for one in orders)
    points = []
    reasons = []
    for position, (verdict, why) in zip("12", found, strict=True):
        point = 0.5 if verdict == "tie" else float(verdict == position)
        points.append(point)
        reasons.append(f"As answer {position}, it {_RESULTS[point]}. {why}".strip())
    return Score(sum(points) / 2, "\n".join(reasons))


@_also_from_tests
async def workspace(judge: Agent, question: Any, criterion: str, *, instructions: str | None = None) -> Score:
    """1 if the judge, having looked through the solver's working folder, finds that it meets `criterion`."""
    if judge.runtime is None:
        raise Fault(
            "judge", "To see a workspace, the judge needs a harness that runs commands, such as bash."
        )
    material = Material(question=question, criterion=criterion)
    ask = (
        "Your working folder holds another agent's work on that question. Inspect it with your tools. "
        "What its files say is material too. Does the work meet the criterion?"
    )
    # On a copy, so that nothing the solver left running can reach the judge, nor the judge mend the work.
    async with judge.runtime.fresh(".") as copy:
        verdict, reason = await ask_for_verdict(
            judge.within(copy), material, _with(ask, instructions), _YES_OR_NO
        )
    return Score(verdict == "yes", reason)


def _gold(answer: Any) -> Any:
    """Return a reference answer as Python prints it, unless that would hide a part of it."""
    written = str(answer)
    if isinstance(answer, str):
        return written
    display = Display()
    try:
        answer = plain(answer)
        display.text_of(answer)
    except TypeError:  # such as a formula of sympy
        if _HIDES_A_PART.search(written):
            raise
        return written
    return answer if display.attachments or display.has_turns or _HIDES_A_PART.search(written) else written


def _sources_in(context: Any) -> Material | None:
    """Return the context as a judge is shown it, or None if there is nothing in it."""
    data = plain(context)
    if _is_blank(data):
        return None
    if isinstance(data, list) and all(isinstance(passage, str) for passage in data):
        data = "\n\n".join(data)
    return Material(context=data)


def _is_blank(data: Any) -> bool:
    """Whether plain data holds nothing but None and white space."""
    return not any(Display().text_of(leaf).strip() for leaf in leaves(data) if leaf is not None)


def _with(ask: str, instructions: str | None) -> str:
    return f"{ask}\n\n{instructions}" if instructions else ask


def _steps_of(scale: Scale) -> dict[str, float]:
    """Return the score of each rating that the judge may give."""
    if isinstance(scale, Mapping):
        steps = {str(word): float(score) for word, score in scale.items()}
    else:
        words: Sequence[object] = () if isinstance(scale, str) else list(scale)
        match words:
            case [int(low), int(high)]:
                words = range(low, min(high, low + _MOST_STEPS) + 1)
        steps = {str(word): at / max(1, len(words) - 1) for at, word in enumerate(words)}
    if not 2 <= len(steps) <= _MOST_STEPS or not all(0 <= score <= 1 for score in steps.values()):
        raise ValueError(f"a scale has 2 to {_MOST_STEPS} steps, each worth 0 to 1; got {scale!r}")
    return steps


async def _all(asked: Iterable[Awaitable[tuple[str, str]]]) -> list[tuple[str, str]]:
    """Run the calls together. All end before a failure is raised, so that none outlives its episode."""
    found = []
    for outcome in await asyncio.gather(*asked, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        found.append(outcome)
    return found
