"""TextArena's games. A task is a seed, and in a game of several players a seat."""

import inspect
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from unittest import mock

from pytest_vf.agents.agent import Agent
from pytest_vf.config.tables import Count
from pytest_vf.errors import DataError, Fault, suggest
from pytest_vf.formats.frameworks import Arguments, FrameworkFormat, refuse, require
from pytest_vf.records.messages import Json
from pytest_vf.tasks import marks
from pytest_vf.tasks.task import Task

_MOST_MOVES = 1000
_MOST_PLAYERS = 15


class _Board:
    """One game. Games draw from Python's one random generator, so each keeps its own state of that."""

    def __init__(self, game: str, args: Json, players: int, seed: int) -> None:
        import textarena

        self._state = random.Random(seed).getstate()
        with self.turn(), mock.patch("nltk.download"):  # word games call it whenever they start
            self.env = textarena.make(game, **args)
            self.env.reset(num_players=players, seed=seed)

    @contextmanager
    def turn(self) -> Iterator[None]:
        outside = random.getstate()
        random.setstate(self._state)
        try:
            yield
        finally:
            self._state = random.getstate()
            random.setstate(outside)


class Game(Task):
    game: str
    args: Json
    seed: int
    players: int
    seat: int
    result: float = 0
    ending: Json = {}

    async def run(self, agent: Agent) -> None:
        await self._play(agent, agent)

    @marks.reward(range=(-1, 1))
    @marks.versioned("textarena 1", reads=("result", "ending"))
    def reward(self) -> tuple[float, str | None]:
        return self.result, self.ending.get("reason")

    @marks.metric
    def invalid_move(self) -> bool:
        return bool(self.ending.get("invalid_move"))

    async def _play(self, agent: Agent, opponent: Agent) -> None:
        """Play the game. Each observation holds all of it so far, so each move is a new conversation."""
        board = _Board(self.game, self.args, self.players, self.seed)
        has_moved = False
        for _ in range(_MOST_MOVES):
            with board.turn():
                player, seen = board.env.get_observation()
            mover = agent if player == self.seat else opponent
            has_moved = has_moved or player == self.seat
            trace = await mover.run(seen, system_prompt=self.system_prompt)
            if player != self.seat and trace.truncated:
                raise Fault("task", "The opponent was cut short by a limit, so the game would not be fair.")
            with board.turn():
                if board.env.step(trace.last_reply)[0]:
                    rewards, endings = board.env.close()
                    break
        else:
            raise Fault("task", f"The game did not end in {_MOST_MOVES} moves.")
        if not has_moved:  # the opponent forfeited at once, and an episode needs a trace of its agent
            async with agent.chat():
                pass
        self.result = rewards[self.seat]
        self.ending = endings[self.seat]


class Match(Game):
    """A game of several players, in which the role `opponent` takes every other seat."""

    async def run(self, agent: Agent, opponent: Agent) -> None:  # type: ignore[override]
        await self._play(agent, opponent)


class TextArena(FrameworkFormat):
    size: Count = 100
    seed: int = 0
    players: Count | None = None
    """By default, the fewest that the game allows."""
    args: Arguments = {}

    def load(self) -> Iterator[Game]:
        require("textarena", "textarena")
        from textarena.agents.basic_agents import STANDARD_GAME_PROMPT

        refuse(self.target, self._unsupported())
        players = self._players()
        for seed in range(self.seed, self.seed + self.size):
            opening = _Board(self.target, self.args, players, seed).env.get_observation()[1]
            if not isinstance(opening, str):
                raise DataError(f"{self.target} does not give its observations as text. Leave out `-raw`.")
            kind = Game if players == 1 else Match
            seat = seed % players
            yield kind(
                id=str(seed),
                prompt=opening,
                system_prompt=STANDARD_GAME_PROMPT,
                tags=[f"seat {seat}"] if players > 1 else [],
                game=self.target,
                args=self.args,
                seed=seed,
                players=players,
                seat=seat,
            )

    def _unsupported(self) -> Iterator[str]:
        from textarena.envs.registration import ENV_REGISTRY

        if self.target not in ENV_REGISTRY:
            raise DataError(f"TextArena has no game {self.target!r}. {suggest(self.target, ENV_REGISTRY)}")
        entry = ENV_REGISTRY[self.target].entry_point
        with mock.patch("nltk.download"):
            module = import_module(entry.partition(":")[0] if isinstance(entry, str) else entry.__module__)
        if re.search(r"OpenRouter|\.agents\b", inspect.getsource(module)):
            yield "a model of its own as its game master"

    def _players(self) -> int:
        """Find the smallest number of players with which the game starts."""
        problem = None
        candidates = [self.players] if self.players else range(1, _MOST_PLAYERS + 1)
        for players in candidates:
            try:
                _Board(self.target, self.args, players, self.seed)
                return players
            except (AssertionError, ValueError) as error:
                problem = problem or error
            except LookupError as error:  # nltk's, which says what to download
                raise DataError(f"{self.target} needs word lists that are not installed: {error}") from None
        raise DataError(f"{self.target} does not start: {problem}")
