"""Runs a Harbor verifier, and reads the reward that it, and no one else, wrote.

Processes that the agent left must stay up, since the tests may need its server. They can write where the
verifier can, so the reward's path is made to mean something else for them. The verifier gets a new folder
as an open descriptor, which its children inherit, and

    /logs/verifier/reward.txt -> /proc/self/fd/87/reward.txt

leads into that folder for them alone. If the link is replaced, by a forger or by the verifier's own `mv`,
the verifier runs once more with all of `/logs/verifier` as the link. That is not done from the start, since
it also keeps other processes from writing their logs there.
"""

import asyncio
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from secrets import token_hex

from pytest_vf.config.secrets import redact
from pytest_vf.errors import Fault
from pytest_vf.formats.harbor.task_commands import as_root, in_bash
from pytest_vf.sandbox.runtime import Runtime

Rewards = dict[str, float]
USE_A_SEPARATE_VERIFIER = 'Grade this task with verifier.environment_mode = "separate".'
_PRIVATE = "/proc/self/fd/87"
_NEEDS_DESCRIPTOR = "While other processes run, a reward's writer must inherit descriptor 87 from test.sh."
# Python's subprocess closes descriptors. If such a child was to replace a first 0, that 0 is no score.
_REFUSED_WRITE = re.compile(r"^(?=.*reward\.(txt|json)).*(No such file|Directory nonexistent)", re.MULTILINE)
_OUTPUT_LENGTH = 2000
_SETTLE_SECONDS = 1.5

# Each script gets the private folder as $1, and what is linked to it as $2.
_NAMES = f"logs=/logs/verifier private=$1 linked=$2 target={_PRIVATE}\n"
_BEGIN = f"""{_NAMES}
chmod +x /tests/test.sh || exit
[ -L $logs ] || [ ! -d $logs ] && rm -f $logs
mkdir -p $logs && chmod 777 $logs || exit
rm -rf $logs/reward.json $logs/reward.txt $logs/test-stdout.txt
others=
for process in /proc/[0-9]*; do
    case ${{process#/proc/}} in 1 | $$ | $PPID) ;; *) others=yes ;; esac
done
[ $linked = files ] && [ -z "$others" ] && linked=nothing
echo $linked
if [ $linked = nothing ]; then [ ! -e $logs/reward.json ] && [ ! -e $logs/reward.txt ]; exit; fi
mkdir -p ${{private%/*}} && chmod 711 ${{private%/*}} && rm -rf $private || exit
mkdir -m 777 $private || exit
if [ $linked = folder ]; then
    mv $logs $private.old && ln -s $target $logs
    cp -a $private.old/. $private; rm -rf $private.old $private/reward.json $private/reward.txt
else
    for name in reward.json reward.txt; do
        ln -s $target/$name $logs/.$name && mv -f $logs/.$name $logs/$name
    done
fi
exit 0
"""
# It prints the fields of `_Written`, and leaves the folder as Harbor would have it.
_END = rf"""{_NAMES}
from=$private intact=yes
case $linked in
nothing) from=$logs ;;
folder) [ "$(readlink $logs)" = $target ] || intact= ;;
files) for name in reward.json reward.txt; do
    [ "$(readlink $logs/$name)" = $target/$name ] || intact=
done ;;
esac
printf '%s\0' $intact
for name in reward.json reward.txt; do
    if [ -f $from/$name ]; then printf =; head -c 1000000 $from/$name | tr -d '\0'; fi; printf '\0'
done
if [ -f $from/reward.json ] && [ -f $from/reward.txt ] && [ ! $from/reward.json -nt $from/reward.txt ]; then
    grep -rqsF reward.json /tests || printf yes
fi
printf '\0'
case $linked in
folder) rm -rf $logs; mkdir -p $logs; cp -a $private/. $logs ;;
files) rm -rf $logs/reward.json $logs/reward.txt; cp -a $private/. $logs ;;
esac
[ -f $logs/test-stdout.txt ] && tail -c 20000 $logs/test-stdout.txt
exit 0
"""
_ANY_REWARD = "cd /logs/verifier && cat reward.json reward.txt 2>/dev/null; rm -f reward.json reward.txt; :"


@dataclass(frozen=True)
class _Written:
    """What one run of the verifier left."""

    is_intact: bool
    """Whether the links were still in place."""
    json: str | None
    text: str | None
    json_is_stray: bool
    """Whether reward.txt was written after a reward.json that no file of the tests names."""


class Verification:
    """One step's verifier. Its `output` is known also when `rewards` has raised."""

    def __init__(self, runtime: Runtime, user: str | None, env: Mapping[str, str], timeout: float) -> None:
        self.output = ""
        """The end of what it printed."""
        self.ran_twice = False
        self.had_company = False
        """Whether other processes ran in its sandbox."""
        self._runtime = runtime
        self._user = user
        self._env = env
        self._timeout = timeout
        self._private = f"/.vf-rewards/{token_hex(8)}"
        self._exit_code = 0

    async def rewards(self, is_shared: bool) -> Rewards | None:
        """Run the tests and return their rewards, or None if a process of the agent keeps writing some."""
        written = await self._run("files" if is_shared else "nothing")
        if self.had_company and not (written.is_intact and (written.json or written.text)):
            self.ran_twice = True
            written = await self._run("folder")
        if not written.is_intact:
            await as_root(self._runtime, _ANY_REWARD)
            await asyncio.sleep(_SETTLE_SECONDS)
            if await as_root(self._runtime, _ANY_REWARD):
                return None
            raise self._fault(
                f"/logs/verifier was replaced while the verifier ran. {USE_A_SEPARATE_VERIFIER}"
            )
        rewards = self._read(written)
        if self.had_company and not any(rewards.values()) and _REFUSED_WRITE.search(self.output):
            raise self._fault(f"A reward file could not be opened. {_NEEDS_DESCRIPTOR}")
        return rewards

    def _read(self, written: _Written) -> Rewards:
        if written.json is None:
            if written.text is not None:
                return _parsed("reward.txt", written.text)
            problem = f"The verifier wrote no reward file. It exited with {self._exit_code}."
            raise self._fault(f"{problem} {_NEEDS_DESCRIPTOR}" if self.had_company else problem)
        rewards = _parsed("reward.json", written.json)
        if not (written.json_is_stray and written.text):
            return rewards
        if max(rewards.values()) > _parsed("reward.txt", written.text)["reward"]:
            raise self._fault(
                "A reward.json that the tests never name is higher than their reward.txt, so code of the"
                " agent that they ran may have written it."
            )
        return rewards

    async def _run(self, linked: str) -> _Written:
        runtime = self._runtime
        linked = (await as_root(runtime, _BEGIN, self._private, linked)).strip()
        self.had_company = linked != "nothing"
        command = "/tests/test.sh >/logs/verifier/test-stdout.txt 2>&1"
        if self.had_company:
            command = f"exec 87<{self._private}; {command}"
        result = await runtime.as_user(self._user).run(in_bash(command), env=self._env, timeout=self._timeout)
        self._exit_code = result.exit_code
        report = await as_root(runtime, _END, self._private, linked)
        intact, as_json, as_text, stray, output = report.split("\0", 4)
        # A secret is hidden before the cut, which could leave half of it.
        self.output = redact(output + result.stderr)[-_OUTPUT_LENGTH:].strip()
        if result.timed_out:
            raise self._fault(f"The verifier took over its {self._timeout:g} s.")
        return _Written(
            is_intact=bool(intact),
            json=as_json[1:] if as_json else None,
            text=as_text[1:] if as_text else None,
            json_is_stray=bool(stray),
        )

    def _fault(self, problem: str) -> Fault:
        return Fault("task", f"{problem}\n{self.output}".strip())


def _parsed(name: str, text: str) -> Rewards:
    with suppress(ValueError, RecursionError, OverflowError):
        found = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        values = found.values() if isinstance(found, dict) and found else [None]
        if all(isinstance(value, int | float) and math.isfinite(value) for value in values):
            return {key: float(value) for key, value in found.items()}
    raise Fault("task", f"The verifier's {name} does not hold finite numbers: {text[:200]!r}")
