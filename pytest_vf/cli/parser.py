"""The subcommands of `vf`, with their arguments and help."""

from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable

_RUN = "a run's folder (default: the latest)"
_AddCommand = Callable[[str, str], ArgumentParser]


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="vf", description="Read, compare and export the runs of pytest-vf. To start a run, use pytest."
    )
    commands = parser.add_subparsers(dest="name", metavar="COMMAND", required=True)

    def command(name: str, text: str) -> ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    _commands_on_runs(command)
    _commands_on_evals(command)
    _commands_with_config(command)
    return parser


def _commands_on_runs(command: _AddCommand) -> None:
    view = command("view", "make an HTML report of a run, and open it")
    view.add_argument("run", nargs="?", metavar="RUN", help=_RUN)
    view.add_argument(
        "--baseline",
        metavar="RUN",
        help="compare with this baseline.json or run folder (default: the run's own baseline)",
    )
    view.add_argument("--out", metavar="FILE", help="write the report to this file, and open no browser")

    show = command("show", "print a run's table, or one task's transcripts")
    show.add_argument("run", nargs="?", metavar="RUN", help=_RUN)
    show.add_argument("task", nargs="?", metavar="TASK", help="a task's id, or the start of it")

    command("runs", "list the runs in this folder and under vf-runs/")

    history = command("history", "show each case's results over the stored runs, the least steady first")
    history.add_argument("case", nargs="?", metavar="CASE", help="a case's id, or the start of it")
    history.add_argument(
        "--runs",
        action="append",
        default=[],
        metavar="DIR",
        help="read the runs under this folder (default: those that `vf runs` lists); can be repeated",
    )
    history.add_argument(
        "--last", type=int, default=100, metavar="N", help="how many runs of each cell to read (default: 100)"
    )
    history.add_argument("--out", metavar="FILE", help="write an HTML page to this file")

    compare = command("compare", "compare a run with a baseline, and exit with 1 if the gate would fail")
    compare.add_argument(
        "baseline", metavar="BASELINE", help="a baseline.json, a run folder or its summary.json"
    )
    compare.add_argument("run", nargs="?", metavar="RUN", help=f"a summary.json, or {_RUN}")
    compare.add_argument(
        "--markdown",
        action="store_true",
        help="print a pull request's comment, with the run's other gates too",
    )
    compare.add_argument(
        "--since", metavar="REF", help="also list what the baseline's file has accepted since this git commit"
    )
    for judging in (view, compare):
        judging.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="gate.KEY=VALUE",
            help="change a setting of the gate, as in gate.margin=0.03; can be repeated",
        )

    merge = command("merge", "join the shards of a run, and exit with 1 if its gates fail")
    merge.add_argument("runs", nargs="+", metavar="RUN", help="the folder of a run with --vf-shard")
    merge.add_argument("--out", required=True, metavar="DIR", help="the folder to write the whole run to")
    merge.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="PATTERN",
        help="let these files of the project differ between the shards, as in '*.log'; can be repeated",
    )

    accept = command("accept", "put a finished run into the baseline as it is, and show what that changes")
    accept.add_argument("run", nargs="?", metavar="RUN", help=_RUN)
    accept.add_argument(
        "--to",
        metavar="FILE",
        help="the file to write (default: the configured baseline, or else baseline.json)",
    )
    accept.add_argument(
        "--task", action="append", default=[], metavar="ID", help="accept only this task; can be repeated"
    )

    cache = command("cache", "show what a cache holds, or remove the replies that a finished run did not use")
    cache.usage = "vf cache [DIR]\n       vf cache prune RUN [--cache DIR]"
    cache.add_argument("words", nargs="*", help=SUPPRESS)
    cache.add_argument(
        "--cache", metavar="DIR", help="the cache's folder (default: the one in your config, or the run's)"
    )

    profile = command(
        "profile", "print the spread of each reward and metric, and the tasks with mixed results"
    )
    profile.add_argument("run", nargs="?", metavar="RUN", help=_RUN)
    profile.add_argument(
        "--tasks",
        action="store_true",
        help="print a row for every task, not only for those with mixed results",
    )
    profile.add_argument("--json", action="store_true", help="print all of it as JSON")

    calibrate = command(
        "calibrate", "measure a judge against your labels, and correct the mean for its errors"
    )
    calibrate.add_argument("run", nargs="?", metavar="RUN", help=_RUN)
    calibrate.add_argument(
        "--labels", required=True, metavar="FILE", help="the run's CSV export, with a column of labels added"
    )
    calibrate.add_argument(
        "--column",
        metavar="NAME",
        help="the column with your labels (default: `label`, or the one that you added)",
    )
    calibrate.add_argument(
        "--reward", metavar="NAME", help="the reward to measure (default: the one that asks a judge)"
    )
    calibrate.add_argument(
        "--pass-at", type=float, metavar="X", help="the score that counts as a pass (default: the highest)"
    )
    calibrate.add_argument("--json", action="store_true", help="print all of it as JSON")

    export = command("export", "write a run as a table, a recording, fine-tuning data or traces")
    export.add_argument("run", nargs="?", metavar="RUN", help=_RUN)
    export.add_argument(
        "--as",
        dest="format",
        required=True,
        choices=("csv", "recording", "sft", "msgpack", "predictions", "atif", "otlp"),
        help="a table of scores, replies for replay:, chats for fine-tuning, token ids for a trainer, "
        "patches for SWE-bench's harness, a folder of trajectories, or OpenTelemetry's traces",
    )
    export.add_argument(
        "--out", metavar="FILE", help="the file to write (default: standard output), or a new folder for atif"
    )
    export.add_argument("--endpoint", metavar="URL", help="for otlp: send the traces to this receiver")
    export.add_argument(
        "--header",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a header for --endpoint, such as its key; can be repeated",
    )
    export.add_argument(
        "--cell",
        action="append",
        default=[],
        metavar="NAME",
        help="export only this model, harness, runtime, variant or taskset; can be repeated",
    )
    export.add_argument("--rollout", type=int, metavar="N", help="export only this rollout, counted from 0")
    export.add_argument(
        "--min-reward",
        type=float,
        metavar="X",
        help="export only episodes with at least this reward (default for sft: only solved ones)",
    )


def _commands_on_evals(command: _AddCommand) -> None:
    command("list", "list the installed benchmarks")

    init = command("init", "write a starter eval that passes at once")
    init.add_argument("folder", metavar="NAME", help="the folder to make")
    init.add_argument(
        "--app", action="store_true", help="write a small app with eval tests, in place of a taskset"
    )
    init.add_argument("--tool", action="store_true", help="give the taskset a tool")
    init.add_argument("--harness", action="store_true", help="add an agent function as the harness")

    debug = command("debug", "set one task up in its runtime, and open a shell there")
    debug.usage = "vf debug NODE_ID [PYTEST_FLAGS] [-- COMMAND]"
    debug.add_argument(
        "nodeid", metavar="NODE_ID", help="the episode's id, as `pytest --collect-only -q` prints it"
    )

    review = command(
        "review", "check evals for known mistakes, without running them; exit with 1 on a serious one"
    )
    review.add_argument(
        "paths", nargs="*", default=["."], metavar="PATH", help="files or folders (default: .)"
    )
    review.add_argument("--json", action="store_true", help="print the findings as JSON")


def _commands_with_config(command: _AddCommand) -> None:
    doctor = command("doctor", "check the runtimes, harnesses and models, and say how to fix those that fail")

    clean = command(
        "clean", "remove the sandboxes that ended runs have left on Kubernetes and hosted platforms"
    )
    clean.add_argument(
        "--all",
        action="store_true",
        help="also remove those that may be in use, or that another machine started",
    )

    serve = command("serve", "play a taskset's episodes for a trainer, over HTTP")
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: 127.0.0.1); any other needs --token-env",
    )
    serve.add_argument(
        "--port", type=int, default=8700, help="the port to listen on (default: 8700); 0 takes a free one"
    )
    serve.add_argument(
        "--token-env", metavar="VAR", help="the variable that holds the token that clients must send"
    )
    serve.add_argument("--ray", metavar="ADDRESS", help="play on this Ray cluster; `local` starts one")
    serve.add_argument("--workers", type=int, metavar="N", help="the most Ray workers (default: its CPUs)")

    optimize = command("optimize", "improve the system prompt with GEPA, and measure the gain")
    optimize.add_argument(
        "--budget", type=int, required=True, metavar="EPISODES", help="the most episodes to play"
    )
    optimize.add_argument(
        "--held-out",
        type=int,
        metavar="N",
        help="how many tasks to keep from GEPA, to measure the gain on (default: up to a third)",
    )
    optimize.add_argument(
        "--reflection-model",
        metavar="M",
        help="the model that writes new prompts (default: the same as --model)",
    )
    optimize.add_argument(
        "--out", metavar="FILE", help="write the new prompt to this file, which --vf-config reads"
    )

    for playing in (serve, optimize):
        playing.add_argument("path", metavar="PATH", help="a taskset's file or folder")
    for calling in (doctor, serve, optimize):
        calling.add_argument(
            "--model",
            action="append",
            metavar="M",
            help="a model, such as openai:gpt-4o-mini; can be repeated",
        )
        calling.add_argument("--base-url", metavar="URL", help="the address of your own model server")
    for configured in (doctor, clean, serve, optimize):
        configured.add_argument("--config", metavar="FILE", help="read config keys from this TOML file")
        configured.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="set any config key; can be repeated",
        )
