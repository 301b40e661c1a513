"""What the runtimes have in common: the default image, its folders, and how commands start and are killed."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

DEFAULT_IMAGE = "python:3.12-slim"
DEFAULT_WORKDIR = "/workspace"
PROGRAMS = "/opt/vf"
"""The folder in which a sandbox has the agents' programs."""
IN_FOLDER = 'cd "$0" && exec "$@"'
"""A script that runs a command in a folder. If either is missing, that is an exit code and no fault."""
KILL_SECONDS = 60
# This uses nothing but the shell. Processes are stopped first, so that none can fork its way out.
_KILL_TAGGED = r"""
tag=$1 found=' ' sessions=' ' grew=1
while [ "$grew" ]; do
    grew=
    for folder in /proc/[0-9]*; do
        pid=${folder#/proc/} ours=
        case " 1 $$$found" in *" $pid "*) continue ;; esac
        read -r stat <"$folder/stat" || continue
        set -- ${stat##*) }
        case $found in *" $2 "*) ours=1 ;; esac
        case $sessions in *" $4 "*) ours=1 ;; esac
        [ "$ours" ] || while read -r line || [ "$line" ]; do
            case $line in *"$tag"*) ours=1 && break ;; esac
        done <"$folder/environ"
        [ "$ours" ] || continue
        kill -STOP "$pid"
        found="$found$pid " grew=1
        [ "$4" -gt 1 ] && sessions="$sessions$4 "
    done
done 2>/dev/null
kill -KILL $found 2>/dev/null
exit 0
"""


def kill_command(tag: str) -> list[str]:
    """Return a command that kills the processes which carry this tag, with their sessions and descendants."""
    return ["sh", "-c", _KILL_TAGGED, "sh", tag]


def program_paths(programs: Sequence[Path]) -> dict[str, Path]:
    """Return the host's programs by their paths in a sandbox. Each has a folder, since names may repeat."""
    return {f"{PROGRAMS}/{number}/{program.name}": program for number, program in enumerate(programs)}


def short_hash(text: str) -> str:
    """Return a digest for the name of an image, a volume or an archive."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]
