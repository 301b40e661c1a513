"""The tasks of lm-evaluation-harness that generate text. It writes the prompts, filters and scores."""

import copy
import json
import os
import random
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field

from pytest_vf.agents.agent import Agent
from pytest_vf.config.files import open_text
from pytest_vf.config.settings import Sampling
from pytest_vf.dialects.dialect import Request
from pytest_vf.errors import DataError, Fault, suggest
from pytest_vf.formats.frameworks import FrameworkFormat, refuse, require, with_code
from pytest_vf.records.messages import Json
from pytest_vf.tasks import marks
from pytest_vf.tasks.foreign import ForeignTask
from pytest_vf.tasks.identity import to_json_value

# These three are as lm-eval has them for a chat API.
_SEED = 1234
_MAX_TOKENS = 256
_MOST_STOPS = 4
_SCORING_KEYS = ("metric_list", "filter_list", "doc_to_choice")
_LENGTH_KEYS = ("max_gen_toks", "max_tokens", "max_new_tokens")
_NOT_PASSED_ON = ("do_sample", "until", *_LENGTH_KEYS)


class Document(ForeignTask):
    """One document of a task. Its `source` is lm-eval's task and the instance for this document."""

    answer: Any
    doc: Json
    replies: list[str] = []

    async def run(self, agent: Agent) -> None:
        _, instance = self.source
        self.replies = [(await agent.run(self)).last_reply for _ in range(instance.repeats or 1)]

    def solve(self) -> str:
        return str(self.answer)

    @marks.intercept
    def as_the_task_asks(self, request: Request) -> None:
        _, instance = self.source
        asked = instance.args[1]
        stops = asked.get("until", [])
        if isinstance(stops, str):
            stops = [stops]
        length = next((asked[key] for key in _LENGTH_KEYS if key in asked), _MAX_TOKENS)
        rest = {key: value for key, value in asked.items() if key not in _NOT_PASSED_ON}
        own = {"temperature": rest.pop("temperature", 0), "top_p": rest.pop("top_p", None)}
        request.sampling = Sampling(**own, max_tokens=length, stop=stops[:_MOST_STOPS] or None)
        request.options = {"seed": _SEED, **rest}

    @marks.reward
    @marks.versioned("lm_eval 1", reads=("replies", "scores", "graders"))
    def reward(self) -> Any:
        key = self.graders[0]
        found = self.scores()
        if key not in found:
            raise Fault(
                "task", f"lm-eval gave {', '.join(found)}. Choose one with taskset.reward_key.", fatal=True
            )
        return found[key]

    @marks.metric
    def scores(self) -> dict[str, float]:
        """Score the replies by each metric that is a mean, under lm-eval's names `METRIC,FILTER`."""
        task, shared = self.source
        instance = copy.copy(shared)
        instance.resps = list(self.replies)
        instance.filtered_resps = {}
        found = {}
        for ensemble in task._filters:  # the public way filters all instances at once
            ensemble.apply([instance])
        for name, filtered in instance.filtered_resps.items():
            for metric, value in task.process_results(instance.doc, [filtered]).items():
                if _is_a_mean(task, metric):
                    found[f"{metric},{name}"] = float(value)
        return found


class LmEval(FrameworkFormat):
    """A task of lm-eval. `path` is its YAML file, unless it is one of lm-eval's own."""

    shots: int | None = Field(None, ge=0)
    reward_key: str | None = None

    @classmethod
    def sources_in(cls, file: Path) -> dict[str, dict[str, object]]:
        if file.suffix not in (".yaml", ".yml"):
            return {}
        with open_text(file) as text:
            source = text.read()
        is_task = re.search(r"""(?m)^\{?\s?["']?(task|include)["']?\s*:""", source)
        is_group = re.search(r"""(?m)^["']?group["']?\s*:""", source)
        if not is_task or is_group or file.name.startswith("_"):
            return {}
        return {file.stem: {"path": file}}

    @classmethod
    def sources_named(cls, name: str) -> dict[str, dict[str, object]]:
        """Return a taskset for the task of this name, or for each task of a group or a tag."""
        return {task: {"target": task} for task in _loaded(name)}

    def load(self) -> Iterator[Document]:
        import numpy

        [task] = _loaded(self.target or str(self.location)).values()
        refuse(self.name, _unsupported_in(task))
        key = self.reward_key or _first_mean(task)
        if self.shots is not None or task.get_config("num_fewshot") is None:
            task.set_config("num_fewshot", self.shots or 0)
        random.seed(0)
        numpy.random.seed(_SEED)
        task.set_fewshot_seed(_SEED)  # the sampler has state, so all prompts are written at once
        task.build_all_requests(
            apply_chat_template=True,
            fewshot_as_multiturn=True,
            chat_template=lambda chat, **_: json.dumps(chat),
        )
        scoring = task.config.process_results or type(task).process_results
        graders = [key, [task.get_config(name) for name in _SCORING_KEYS], with_code(scoring)]
        for instance in task.instances:
            messages = json.loads(instance.args[0])
            system = messages.pop(0)["content"] if messages[0]["role"] == "system" else None
            content = {"answer": task.doc_to_target(instance.doc), "doc": instance.doc}
            yield Document(
                id=str(instance.doc_id),
                prompt=messages,
                system_prompt=system,
                **to_json_value(content, lenient=True),
                source=(task, instance),
                graders=graders,
            )


def _loaded(name: str) -> dict[str, Any]:
    require("lm_eval", "lm_eval")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    manager = _manager(with_its_own=not Path(name).is_absolute())
    if not Path(name).is_absolute() and name not in manager.all_tasks:
        raise DataError(f"{name} is no file, and no task of lm-eval. {suggest(name, manager.all_tasks)}")
    try:
        tasks: dict[str, Any] = manager.load([name])["tasks"]
    except Exception as error:
        raise DataError(f"lm-eval cannot load {name}: {type(error).__name__}: {error}") from None
    return tasks


@cache
def _manager(with_its_own: bool) -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager(include_defaults=with_its_own)


def _unsupported_in(task: Any) -> Iterator[str]:
    if task.OUTPUT_TYPE != "generate_until":
        yield f"the output type {task.OUTPUT_TYPE}, which needs the likelihood of a given text"
    if task.get_config("unsafe_code"):
        yield "`unsafe_code`, which runs the model's code on this machine"
    yield from (f"`{key}`" for key in ("doc_to_image", "doc_to_audio", "gen_prefix") if task.get_config(key))


def _is_a_mean(task: Any, metric: str) -> bool:
    joining = task.aggregation().get(metric)
    return joining is None or getattr(joining, "__name__", "") in ("mean", "nanmean")


def _first_mean(task: Any) -> str:
    for metric, is_better in task.higher_is_better().items():
        if is_better is not False and _is_a_mean(task, metric):
            return f"{metric},{task._filters[0].name}"
    raise DataError(f"{task.task_name} has no metric that is a mean over samples, in which higher is better.")
