"""One function for each target. `new` gives a fresh `Trial`."""

import json
import shlex
import shutil
import sys
from functools import partial
from statistics import median

from benchmarks.speed import contenders
from benchmarks.speed.measuring import PROGRAMS, PYTEST, Cost, in_turn, judged, print_table
from support.apps import QUICK

TURNS = """
    async def run(self, agent):
        async with agent.chat() as chat:
            for turn in range({turns}):
                await chat.say(f"{{turn:0200}}")
"""
GROUP = """
    @vf.group_reward
    def first(self, traces):
        return [trace is traces[0] for trace in traces]
"""
SUITE = """
import pytest
@pytest.mark.vf_eval(rollouts=3, overlap=True)
@pytest.mark.parametrize("question", [str(number) for number in range(40)])
def test_it(question):
    assert answer(question) == question
"""


def workload(new, model, options):
    """1,024 episodes, 256 in flight, 1 s of latency"""
    model.latency = 1
    episodes = 4 if options.quick else 1024
    players = {
        "A bare client": contenders.bare,
        "pytest on empty tests": contenders.empty_tests,
        "pytest-vf": contenders.ours,
        "`vf.evaluate`": contenders.evaluate,
    }
    rivals = contenders.RIVALS if options.rivals else {}
    for name, (folder, play) in rivals.items():
        players[name] = partial(play, options.venvs / folder)
    turns = {name: lambda play=play: play(new(), model, episodes, 256) for name, play in players.items()}
    costs = in_turn(options.rounds, turns, once=rivals)
    bare = costs["A bare client"]
    limit = _limit(bare, costs["pytest on empty tests"])
    print_table({"The limit under pytest": limit, **costs})
    ours = costs["pytest-vf"]
    judged("CPU against the limit", ours.cpu / limit.cpu, 1.7, "×")
    judged("wall against the limit", ours.wall / limit.wall, 1.05, "×")
    judged("memory", ours.megabytes, 85, " MB")
    judged("CPU of vf.evaluate against the bare client", costs["`vf.evaluate`"].cpu / bare.cpu, 2.8, "×")


def _limit(client, tests):
    """Return the cost of making the calls and of running as many tests, with nothing to join the two.

    Wall time and CPU are sums, as if one ran after the other.
    Memory is the greater peak, since a sum would count Python itself twice.
    """
    return Cost(client.wall + tests.wall, client.cpu + tests.cpu, max(client.megabytes, tests.megabytes))


def turns(new, model, options):
    """One episode of 600 turns, no latency"""

    def bare():
        cost = (trial := new()).run(sys.executable, PROGRAMS / "bare_turns.py", model.url, 600)
        assert int(trial.output) == 600
        model.calls.clear()
        return cost

    players = {"bare client": bare, "pytest-vf": lambda: new().play(model, 1, task=TURNS.format(turns=600))}
    print_table(costs := in_turn(options.rounds, players))
    judged("CPU", costs["pytest-vf"].cpu / costs["bare client"].cpu, 3, "×")


def scale(new, model, options):
    """From 2,000 to 20,000 episodes, 256 in flight, no latency"""

    def play(episodes):
        trial = new()
        cost = trial.play(model, episodes, "--vf-concurrency=256")
        trial.records.unlink()  # up to 2 GB
        return cost

    for label, reply in (("small traces", "no"), ("100 KB traces", "word " * 20_000)):
        model.plays(reply)
        few, many = in_turn(1, {size: partial(play, size) for size in (2000, 20_000)}).values()
        times = f"{few.wall / 2:.2f} and {many.wall / 20:.2f} ms for each"
        print(f"  {label}: {times}, {few.megabytes:.0f} and {many.megabytes:.0f} MB")
        judged("growth of the time for each", (many.wall / few.wall / 10 - 1) * 100, 20, "%")
        judged("memory for each", (many.megabytes - few.megabytes) / 18, 15, " KB")


def cache(new, model, options):
    """From 2,000 to 20,000 episodes that the cache answers"""

    def play(episodes):
        (trial := new()).play(model, episodes, "--vf-concurrency=256", "--vf-cache=cache")
        shutil.rmtree(trial.records.parent)
        cost = trial.play(
            model, episodes, "--vf-concurrency=256", "--vf-cache=cache", "--vf-cache-mode=offline"
        )
        assert trial.cell["cache"]["hits"] == episodes
        return cost

    few, many = in_turn(1, {size: partial(play, size) for size in (2000, 20_000)}).values()
    times = f"{few.wall / 2:.2f} and {many.wall / 20:.2f} ms for each"
    print(f"  {times}, {few.megabytes / 2:.1f} and {many.megabytes / 20:.1f} KB for each")
    judged("growth of the time for each", (many.wall / few.wall / 10 - 1) * 100, 20, "%")
    judged("growth of the memory for each", (many.megabytes / few.megabytes / 10 - 1) * 100, 20, "%")


def width(new, model, options):
    """2,048 episodes, all in flight, 10 s of latency"""
    model.latency = 10

    def turn(play):
        model.peak = 0
        cost = play(new(), model, 2048, 2048)
        assert model.peak == 2048
        return cost

    turns = {play: partial(turn, play) for play in (contenders.bare, contenders.ours)}
    floor, ours = in_turn(options.rounds, turns).values()
    print(f"  bare client {floor.wall:.1f} s, pytest-vf {ours.wall:.1f} s and {ours.megabytes:.0f} MB")
    judged("wall", ours.wall / floor.wall, 1.3, "×")


def length(new, model, options):
    """The record of an episode with many turns"""
    sizes = {}
    for turns in (50, 100, 200):
        (trial := new()).play(model, 1, task=TURNS.format(turns=turns))
        sizes[turns] = trial.records.stat().st_size
    print("  " + ", ".join(f"{turns} turns {size / 1000:.1f} KB" for turns, size in sizes.items()))
    judged("growth for twice the turns", sizes[200] / sizes[100], 2.02, "×")


def cache_size(new, model, options):
    """The cache of an episode with many turns"""
    sizes = {}
    for turns in (125, 250, 500):
        trial = new()
        trial.play(model, 1, "--vf-cache=cache", task=TURNS.format(turns=turns))
        [path] = trial.folder.glob("cache/*/*.json")
        data = path.read_bytes()
        sizes[turns] = len(data)
        print(f"  {turns} turns {len(data) / 1000:.1f} KB in {len(data.splitlines()):,} lines")
    judged("growth for twice the turns", sizes[500] / sizes[250], 2.02, "×")


def group(new, model, options):
    """One task with a group reward, 8 rollouts, 1 s of latency"""
    model.latency, spans = 1, []

    def play():
        (trial := new()).write_tasks(1, GROUP)
        cost = trial.run(*PYTEST, *model.flags, "--vf-rollouts=8", "--vf-out=run")
        lines = (trial.folder / "run/episodes.jsonl").read_text().splitlines()
        times = [json.loads(line)["timing"] for line in lines]
        spans.append(max(one["start"] + one["total"] for one in times) - min(one["start"] for one in times))
        return cost

    [whole] = in_turn(options.rounds, {"run": play}).values()
    assert model.peak == 8  # a rollout's own clock leaves out its wait for the others
    print(f"  {model.peak} at once; the whole run, with pytest's start, takes {whole.wall:.2f} s")
    judged("the group", median(spans), 2, " s")


def interception(new, model, options):
    """A small call over HTTP"""
    agent = shlex.join(["env", f"STRAIGHT={model.url}", sys.executable, str(PROGRAMS / "timing_agent.py")])
    flags = ("-m", "subprocess and command", f"--vf-set=harnesses.command.command={agent}")
    (trial := new()).play(model, 1, *flags, "--vf-set=harnesses.command.reply=stdout")
    through, straight = json.loads(json.loads(trial.records.read_text())["traces"][0]["answer"])
    print(f"  straight {straight * 1000:.2f} ms, intercepted {through * 1000:.2f} ms")
    judged("added", (through - straight) * 1000, 2, " ms")


def capture(new, model, options):
    """A small call of the OpenAI SDK in an eval test"""
    (trial := new()).env["STRAIGHT"] = model.url
    shutil.copy(PROGRAMS / "timing_tests.py", trial.folder / "test_timing.py")
    trial.run(*PYTEST)
    captured, plain = json.loads((trial.folder / "seconds.json").read_text())
    print(f"  in a plain test {plain * 1000:.2f} ms, captured {captured * 1000:.2f} ms")
    judged("added", (captured - plain) * 1000, 2, " ms")


def suite(new, model, options):
    """40 overlapped eval tests of 3 rollouts on the OpenAI SDK, 1 s of latency"""
    model.latency = 1

    def play(*flags):
        (trial := new()).env["OPENAI_BASE_URL"] = model.url
        (trial.folder / "test_suite.py").write_text(QUICK["openai"] + SUITE)
        cost = trial.run(*PYTEST, *flags)
        assert ("120 passed" in trial.output) == (not flags)
        return cost

    ours, loading = in_turn(options.rounds, {"run": play, "load": partial(play, "--collect-only")}).values()
    print(f"  {ours.wall:.1f} s, of which pytest's start and the imports take {loading.wall:.1f} s")
    judged("wall", ours.wall, 5, " s")


def startup(new, model, options):
    """A whole run of one episode"""
    turns = {
        "empty": lambda: new().run(*PYTEST, "-p", "no:vf", allowed=(5,)),
        "episode": lambda: new().play(model, 1),
    }
    empty, episode = (cost.wall for cost in in_turn(options.rounds * 10, turns).values())
    print(f"  an empty run {empty * 1000:.0f} ms, one episode {episode * 1000:.0f} ms")
    judged("wall", episode / empty, 3, "×")


def unrelated(new, model, options):
    """A run of one plain test"""
    plain = new()
    (plain.folder / "test_plain.py").write_text("def test_plain(): pass")
    choices = [(), ("-p", "no:vf"), ("--disable-plugin-autoload",)]
    # The effect is far smaller than the drift between runs, so each run is set against its neighbour.
    rounds = [[plain.run(*PYTEST, *flags).wall for flags in choices] for _ in range(options.rounds * 40)]
    with_it, without, bare = (median(column) * 1000 for column in zip(*rounds, strict=True))
    print(f"  {with_it:.0f} ms; {without:.0f} ms without the plugin; {bare:.0f} ms with no plugins at all")
    judged("added", (median(ours / theirs for ours, theirs, _ in rounds) - 1) * 100, 5, "%")
