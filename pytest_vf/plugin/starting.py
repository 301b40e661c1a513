"""From the items that pytest has selected to a plan, and to the runners that will play it."""

from collections import defaultdict
from collections.abc import Mapping

import pytest

from pytest_vf.config.shard import Shard
from pytest_vf.episode.job import Job, ResolvedCell
from pytest_vf.errors import ConfigError
from pytest_vf.formats.format import Format
from pytest_vf.plugin import options
from pytest_vf.plugin.collect import scope
from pytest_vf.plugin.collect.eval_tests import EvalTests
from pytest_vf.plugin.collect.items import job_of
from pytest_vf.plugin.collect.uncollected import Uncollected
from pytest_vf.plugin.names import NO_EPISODES
from pytest_vf.plugin.output import commands
from pytest_vf.plugin.play.connection import WorkerConnection
from pytest_vf.plugin.play.overlap_rules import inline_tests
from pytest_vf.plugin.play.passes import FurtherPasses
from pytest_vf.plugin.play.runner import Runner
from pytest_vf.plugin.services import Services
from pytest_vf.plugin.xdist.bridge import channel_of, done_at_start
from pytest_vf.records.folder import RunFolder
from pytest_vf.records.ledger import BY_PATH, UNEXCUSED, Scope
from pytest_vf.records.summary import FORMAT
from pytest_vf.run.axes import Axes
from pytest_vf.run.outside_cases import OutsideCases
from pytest_vf.run.planning import Selection, in_order_of_play, make_plan
from pytest_vf.run.sharding import plays

_MARKS_OF_EVERY_ITEM = {"vf", "parametrize", "usefixtures"}
Jobs = Mapping[pytest.Item, Job]


def plan_and_start(
    session: pytest.Session,
    axes: Axes,
    episodes: list[pytest.Item],
    tests: EvalTests,
    uncollected: Uncollected,
) -> None:
    """Plan the run from the items that are selected, and register the plugins that play it.

    `episodes` has every item of a taskset that was collected, selected or not.
    """
    config = session.config
    option = config.option
    all_jobs = {item: job for item in episodes if (job := job_of(item))}
    all_jobs |= _jobs_of_tests(session, axes, tests)
    jobs = {}
    for item in session.items:
        if job := job_of(item) or all_jobs.get(item):
            jobs[item] = job
    # A taskset that failed to load may be the one that a key is meant for.
    notes = axes.stray_keys() if jobs and not session.testsfailed else []
    if option.collectonly or option.setuponly or option.setupplan or option.show_fixtures_per_test:
        _deselect_other_shards(session, axes, jobs)
        return
    selection = _selection(session, axes, all_jobs, jobs, uncollected)
    _deselect_other_shards(session, axes, jobs)
    plan, rescore = make_plan(axes, selection, commands.origin(config))
    plan.notes += notes
    if not axes.config.validating:
        uncollected.add_to(plan.unjudged, axes, selection.scope)
    for item in jobs:
        if reason := plan.skipped.get(item.nodeid):
            item.add_marker(pytest.mark.skip(reason=reason))
    # Its tests would be dropped from the baseline as gone, or a merge would pass without them.
    if (axes.config.accept or plan.shard) and session.testsfailed:
        plan.problems.append("A file could not be collected.")
    due = plan.items.keys() - set(plan.done)
    kept = due | plan.skipped.keys()
    _deselect(session, [item for item in session.items if item in jobs and item.nodeid not in kept])
    tests_to_play = [item for item in jobs if item.nodeid in plan.items and not job_of(item)]
    services = None
    if tests_to_play or axes.config.gateway:
        services = Services(config, axes.config, tests_to_play)
    if plan.cells:  # a shard with no task is stored too, or it would look missing
        jobs = {item: job for item, job in jobs.items() if item.nodeid in plan.items}
        to_play = [job for item, job in jobs.items() if item.nodeid in due]
        inline, reasons = inline_tests(tests_to_play, has_fixed_gateway=bool(axes.config.gateway))
        plan.warnings += reasons
        tasksets = {plan.items[item.nodeid].cell: job.resolved.taskset for item, job in jobs.items()}
        link = WorkerConnection(session, to_play, plan, axes.config, rescore, tasksets)
        Runner(session, jobs, inline, link)
        if services:
            services.attach(OutsideCases(link.settings, link.loop, link.worker.shared, link.worker.send))
        if plan.may_play_again:
            FurtherPasses(session, list(jobs), link)
    elif channel := channel_of(config):
        channel.send(("no episodes", plan.model_dump_json()))
    elif no_episodes := config.pluginmanager.getplugin(NO_EPISODES):
        no_episodes.plan = plan


def _jobs_of_tests(session: pytest.Session, axes: Axes, tests: EvalTests) -> dict[pytest.Item, Job]:
    """Give the job of every eval test, and put those that are selected in the order of play."""
    selected = [item for item in session.items if item.nodeid in tests.items]
    if axes.config.validating:
        for item in selected:
            item.add_marker(pytest.mark.skip(reason="--vf-validate checks tasksets, and not eval tests"))
        return {}
    if selected and axes.config.rescore:
        raise ConfigError(
            "An eval test cannot be rescored, since its checks run with the app. "
            f"Run it on the recorded replies with --vf-model=replay:{axes.config.rescore}, "
            "or leave it out with -m 'not vf_eval'."
        )
    jobs = tests.jobs(axes, _hash_format(session.config, axes))
    if not jobs:
        return {}
    _deselect(session, [item for item in selected if item not in jobs])
    by_name = {item.nodeid: item for item in selected if item in jobs}
    order = iter(in_order_of_play({name: jobs[item] for name, item in by_name.items()}, axes))
    session.items[:] = [by_name[next(order)] if item in jobs else item for item in session.items]
    return jobs


def _hash_format(config: pytest.Config, axes: Axes) -> int:
    """A resume knows its eval tests as its run did."""
    resume = axes.config.resume
    cells = RunFolder(options.path_of(config, resume)).cells().values() if resume else ()
    return min((cell.hash_format for cell in cells), default=FORMAT)


def _selection(
    session: pytest.Session, axes: Axes, all_jobs: Jobs, jobs: Jobs, others: Uncollected
) -> Selection:
    """Describe what pytest has selected, and why it left out the rest."""
    config = session.config
    # With no taskset under them, `testpaths` are how a project runs its ordinary tests.
    selected = Scope(paths=scope.paths_of(config, with_testpaths=not axes.cells))
    reasons: dict[Job, str] = {}
    marks: dict[ResolvedCell, set[str]] = defaultdict(set)
    strict: dict[ResolvedCell, set[str]] = defaultdict(set)
    for item, job in all_jobs.items():
        if item.get_closest_marker("vf_strict"):
            strict[job.resolved].add(job.task.id)
        if item not in jobs:
            reasons.setdefault(job, scope.why_left_out(item, selected))
        if item in jobs or reasons[job] == UNEXCUSED:
            marks[job.resolved].update(mark.name for mark in item.iter_markers())

    def why_left_out(job: Job) -> str:
        taskset = job.resolved.taskset
        if job in reasons or not isinstance(taskset, Format):
            return reasons.get(job, UNEXCUSED)
        return UNEXCUSED if selected.holds(scope.place_of(config, taskset.location)) else BY_PATH

    return Selection(
        {item.nodeid: job for item, job in jobs.items()},
        strict=strict,
        scope=selected,
        why_left_out=why_left_out,
        excuse_for=lambda name: others.excuse_for(name, selected),
        marks={resolved: names - _MARKS_OF_EVERY_ITEM for resolved, names in marks.items()},
        has_other_tests=not all(map(job_of, session.items)),
        done=done_at_start(config),
    )


def _deselect_other_shards(session: pytest.Session, axes: Axes, jobs: Jobs) -> None:
    """Keep the items of this shard. Ordinary tests go by their file, since they may depend on each other."""
    if not axes.config.shard:
        return
    shard = Shard.parse(axes.config.shard)

    def is_ours(item: pytest.Item) -> bool:
        if item in jobs:
            return plays(shard, jobs[item])
        return shard.holds(item.nodeid.partition("::")[0])

    _deselect(session, [item for item in session.items if not is_ours(item)])


def _deselect(session: pytest.Session, items: list[pytest.Item]) -> None:
    if left_out := set(items):
        session.config.hook.pytest_deselected(items=items)
        session.items[:] = [item for item in session.items if item not in left_out]
