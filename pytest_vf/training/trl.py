"""A taskset as the environment of TRL's GRPOTrainer."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pytest_vf.config.tables import Table, merge
from pytest_vf.episode.tasksets import Source
from pytest_vf.errors import ConfigError, Fault, needs_extra
from pytest_vf.records.episode import Episode
from pytest_vf.records.messages import Json
from pytest_vf.records.samples import longest_sample
from pytest_vf.run.arguments import HarnessArgument, layers_and_harnesses, taskset_of
from pytest_vf.run.background import BackgroundLoop, cancel_all
from pytest_vf.run.run import NotesOnStderr
from pytest_vf.serve.catalog import Catalog, Order, tasksets_in
from pytest_vf.tasks.task import Task
from pytest_vf.training.weights import WeightsServer

_MODEL = "trained"
_NEEDS_PROCESSED_LOGPROBS = (
    "This loss needs logprobs from after temperature, top_p and top_k, and the server does not say that it "
    "gives those. Start vLLM with --logprobs-mode processed_logprobs and VLLM_SERVER_DEV_MODE=1, "
    "or train with temperature=1, top_p=1 and top_k=0."
)


class TrlAdapter:
    """Gives TRL's `GRPOTrainer` a taskset's data set, rollouts and reward.

    `taskset` is as for `vf.evaluate`, or the path of a taskset's file. So are `agent` and the config keys.

        with vf.TrlAdapter(Arithmetic) as adapter:
            GRPOTrainer(
                "HuggingFaceTB/SmolLM2-135M-Instruct",
                train_dataset=adapter.dataset,
                rollout_func=adapter.rollout_func,
                reward_funcs=adapter.reward,
            ).train()
    """

    def __init__(
        self,
        taskset: Source | Iterable[Task] | str | Path,
        /,
        agent: HarnessArgument | None = None,
        **config: Any,
    ) -> None:
        if not (find_spec("trl") and find_spec("renderers")):
            raise ConfigError(needs_extra("vf.TrlAdapter", "trl"))
        sources = tasksets_in(Path(taskset)) if isinstance(taskset, str | Path) else [taskset_of(taskset)]
        if len(sources) > 1:
            raise ConfigError(
                f"{taskset} defines several tasksets. Import the one to train on, and pass that."
            )
        self._notes = NotesOnStderr()
        self._weights = None if "base_url" in config else WeightsServer()
        if self._weights:  # a long queue for the weights is no fault, so only an episode's limits apply
            own = {"model": _MODEL, "base_url": self._weights.url, "tokens": {"server": "vllm"}}
            config = merge({"provider": {"timeout": 86400}}, merge(config, own))
        layers, harnesses = layers_and_harnesses(config, agent, "TrlAdapter")
        self._catalog = Catalog(sources, layers, self._notes, harnesses)
        self._loop = BackgroundLoop()
        self._tasks: set[asyncio.Task[list[Episode]]] = set()
        self._catalog.start()
        if self._weights:
            self._loop.submit(self._weights.start()).result()

    @property
    def dataset(self) -> Any:
        """A row for each task, whose `prompt` is the task's id."""
        from datasets import Dataset

        [tasks] = self._catalog.tasks.values()
        return Dataset.from_dict({"prompt": list(tasks)})

    def rollout_func(self, prompts: Sequence[str], trainer: Any) -> Json:
        """Play an episode for each task id. TRL repeats an id once for each member of its group."""
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        orders = []
        for task, repeats in groupby(prompts):
            count = len(list(repeats))
            orders += [Order(task=task, n=min(size, count - start)) for start in range(0, count, size)]
        overrides = self._overrides(trainer)
        has_logprobs = self._gives_logprobs_as_sampled(trainer.args)
        if not has_logprobs and _reads_logprobs(trainer.args):
            raise ConfigError(_NEEDS_PROCESSED_LOGPROBS)
        tokenizer = trainer.processing_class
        for order in orders:
            if order.n < size and self._catalog.jobs_for(order, overrides)[0].hooks.group_rewards:
                raise ConfigError(
                    "A group reward needs a multiple of num_generations in each process's batch."
                )
        playing = self._loop.submit(self._play(orders, overrides))
        try:
            if self._weights:
                model = trainer.accelerator.unwrap_model(trainer.model)
                self._weights.answer_until(playing, model, tokenizer)
            groups = playing.result()
        finally:
            playing.cancel()
        errors = [episode.error for group in groups for episode in group if episode.error]
        if len(errors) == len(prompts):
            raise Fault(
                errors[0].kind, f"Every episode of this step is an error. The first: {errors[0].message}"
            )
        for error in errors:
            self._notes.note(f"An episode is left out of training, for a {error.kind} error: {error.message}")
        is_only_reward = len(trainer.reward_funcs) == 1
        rows = [
            self._row(episode, group, is_only_reward, tokenizer.eos_token_id)
            for group in groups
            for episode in group
        ]
        columns = {key: [row[key] for row in rows] for key in rows[0]}
        return columns if has_logprobs else columns | {"logprobs": None}

    @staticmethod
    def reward(vf_reward: list[float | None], **_: object) -> list[float | None]:
        """The reward function for TRL. It passes on what the taskset gave each episode."""
        return vf_reward

    def close(self) -> None:
        """End the episodes, sandboxes and connections that are left."""

        async def close() -> None:
            await cancel_all(self._tasks)
            await self._catalog.close()
            if self._weights:
                await self._weights.close()

        self._loop.clean_up(close(), lambda: self._catalog.worker.is_stalled)
        self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _play(self, orders: list[Order], overrides: Table) -> list[list[Episode]]:
        plays = [asyncio.create_task(self._catalog.play(order, overrides)) for order in orders]
        self._tasks = set(plays)
        try:
            return await asyncio.gather(*plays)
        finally:
            await cancel_all(self._tasks)

    def _gives_logprobs_as_sampled(self, arguments: Any) -> bool:
        """Whether the logprobs are known to be from after temperature, top_p and top_k, as TRL expects."""
        is_plain = arguments.temperature == 1 and arguments.top_p == 1 and (arguments.top_k or 0) <= 0
        if self._weights or is_plain:
            return True
        return _logprobs_mode(self._catalog.config.base_url or "") == "processed_logprobs"

    def _overrides(self, trainer: Any) -> Table:
        """Return config that samples as the trainer's loss assumes, whatever else the agent asks for."""
        config, arguments = self._catalog.config, trainer.args
        sampling = {
            "temperature": arguments.temperature,
            "top_p": arguments.top_p,
            "max_tokens": config.sampling.max_tokens or arguments.max_completion_length,
            "extra": {"top_k": arguments.top_k} if arguments.top_k else {},
        }
        tokenizer = config.tokens.tokenizer or trainer.processing_class.name_or_path
        return {
            "sampling": sampling,
            "tokens": {"server": config.tokens.server or "vllm", "tokenizer": tokenizer},
        }

    def _row(self, episode: Episode, group: list[Episode], is_only_reward: bool, filler: int) -> Json:
        """Return TRL's columns for one episode. One with no tokens becomes `filler`, all masked out."""
        reward = episode.reward
        sample, branches = longest_sample(episode)
        if reward is None and not is_only_reward:  # with another reward, TRL would count None as 0
            scored = [other.reward for other in group if other.reward is not None]
            reward = fmean(scored) if scored else None
        if branches > 1:
            self._notes.note(
                "Some episodes have several branches. TRL takes one, so only the longest is trained."
            )
        if sample is None:
            ids = [filler] * 2
            mask = [0, 0]
            logprobs = [0.0, 0.0]
            start = 1
        else:
            ids = sample["token_ids"].tolist()
            mask = sample["mask"].astype(int).tolist()
            logprobs = sample["logprobs"].tolist()
            start = mask.index(1)
        completion = {"completion_ids": ids[start:], "env_mask": mask[start:], "logprobs": logprobs[start:]}
        return {"prompt_ids": ids[:start], **completion, "vf_reward": reward}


def _reads_logprobs(arguments: Any) -> bool:
    """Whether TRL's loss compares the sampler's logprobs with its own."""
    corrects = arguments.use_vllm and arguments.vllm_importance_sampling_correction
    return bool(corrects) or arguments.off_policy_mask_threshold is not None


def _logprobs_mode(base_url: str) -> str | None:
    """Ask vLLM which logprobs it gives. It answers only in its development mode, which TRL needs too."""
    import requests

    url = base_url.partition("?")[0].rstrip("/").removesuffix("/v1") + "/server_info"
    with suppress(requests.RequestException, KeyError, TypeError):
        info = requests.get(url, params={"config_format": "json"}, timeout=60).json()
        return str(info["vllm_config"]["model_config"]["logprobs_mode"])
    return None
