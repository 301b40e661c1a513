"""From the phases of an eval test to the ending of its episode, and back to what pytest reports."""

import json
from typing import Any

import pytest
from pydantic import ValidationError

from pytest_vf.config.secrets import redact
from pytest_vf.episode.eval_episode import Ending, EvalEpisode
from pytest_vf.errors import Fault, Stopped, describe
from pytest_vf.interception.meter import Abandoned
from pytest_vf.plugin import private
from pytest_vf.report.transcript import file_paths, model_calls
from pytest_vf.text import clip, printable

_WRONG: tuple[type[BaseException], ...] = (
    AssertionError,
    pytest.fail.Exception,
    json.JSONDecodeError,
    ValidationError,
    Stopped,
)
_REASON_LENGTH = 2000


class EvalOutcome:
    """Works out how one attempt ended, from the reports of its phases."""

    def __init__(
        self, episode: EvalEpisode, wrong: tuple[type[BaseException], ...], is_measured: bool
    ) -> None:
        """`is_measured` if a gate answers for the test, so that a wrong answer does not fail it."""
        self.ending: Ending | None = None
        """It is None while the test has not run, and if it is skipped."""
        self._episode = episode
        self._wrong = (*_WRONG, *wrong)
        self._is_measured = is_measured
        self._has_shown_a_fault = False
        self._hidden: Any = None
        """The failure that became a measurement."""

    def take_in(self, item: pytest.Item, report: Any, call: pytest.CallInfo[None]) -> None:
        """Note how a phase ended, and change its report to match.

        With subtests there are several calls, and the first failure stands.
        """
        if call.when == "call" and not self._episode.seconds:
            self._episode.seconds = call.duration
        if call.when == "teardown":
            self._episode.capture.check_callers()
            self._episode.capture.close()
        error = call.excinfo.value if call.excinfo else None
        trouble = self._episode.trouble()
        is_xfail = hasattr(report, "wasxfail")
        self._episode.is_xfail |= is_xfail
        if isinstance(trouble, Abandoned):
            if call.when != "teardown" or error:
                report.outcome = "skipped"
                report.longrepr = (str(item.path), 0, "the run's budget is spent")
            vars(report).pop("wasxfail", None)
            report.vf_status = "unplayed"
            return
        if call.when == "call" and (report.passed or report.failed or is_xfail):
            self.ending = self.ending or Ending()
        if error and (report.failed or (is_xfail and call.when == "call")):
            self._note(error, call.when, is_xfail)
        if trouble and not self._has_shown_a_fault and (call.when != "setup" or error):
            self._fail_for(trouble, report)
        elif report.failed and error and self.ending and self.ending.fault:
            report.vf_status = "error"
        elif report.failed and error:
            report.vf_status = "unsolved"
            if self._is_measured:
                private.forbid_reruns(item)
                self._hidden = self._hidden or report.longrepr
                report.outcome = "passed"
                report.longrepr = None
        if report.failed:
            self._add_the_calls(report)

    def fail_after_all(self, report: Any, why: str) -> None:
        """Fail a report that passed as a measurement, since the gate cannot answer for it after all."""
        if report.passed and not hasattr(report, "wasxfail"):
            report.outcome = "failed"
            report.longrepr = self._hidden
            report.vf_status = "unsolved"
            _add_section(report, "not confirmed", why)
            self._add_the_calls(report)

    def show_late_fault(self, fault: Fault | None, report: Any) -> None:
        """Fail a report for a fault that came after the test, as when the cache cannot be written."""
        is_known = self._has_shown_a_fault or (self.ending and self.ending.fault)
        if fault and not is_known:
            self._fail_for(fault, report)
            self._add_the_calls(report)

    def _note(self, error: BaseException, when: str, is_xfail: bool) -> None:
        ending = self.ending or Ending()
        if when == "call" and (is_xfail or self._is_wrong(error)):
            message = f"the limit {error} was reached" if isinstance(error, Stopped) else str(error)
            reason = clip(redact(message) or type(error).__name__, _REASON_LENGTH)
            self.ending = ending._replace(wrong=ending.wrong or reason)
        elif ending.fault is None:
            fault = Fault("task", describe(error)) if not isinstance(error, Fault) else error
            self.ending = Ending(fault=fault, phase="setup" if when == "setup" else "run")

    def _is_wrong(self, error: BaseException) -> bool:
        if isinstance(error, BaseExceptionGroup) and not isinstance(error, self._wrong):
            return all(map(self._is_wrong, error.exceptions))
        return isinstance(error, self._wrong) and not private.is_from_a_time_limit(error)

    def _fail_for(self, fault: Fault, report: Any) -> None:
        self._has_shown_a_fault = True
        text = f"{fault.kind} error: {fault}"
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("no score", printable(redact(text)))
        else:
            report.longrepr = f"{text}\nThe test has no score, even if the app carried on."
        report.outcome = "failed"
        report.vf_status = "error"
        vars(report).pop("wasxfail", None)

    def _add_the_calls(self, report: Any) -> None:
        if calls := model_calls(self._episode.episode):
            _add_section(report, "model calls", calls)
        if files := file_paths(self._episode.episode, self._episode.run_folder):
            _add_section(report, "files", files)
        text = report.longreprtext
        if printable(text) != text:
            report.longrepr = printable(redact(text))


def _add_section(report: Any, title: str, text: str) -> None:
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection(title, text)
    else:
        report.longrepr = f"{report.longreprtext}\n\n{text}".lstrip("\n")
