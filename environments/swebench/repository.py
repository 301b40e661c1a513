"""An instance's git repository: hiding its later history, and taking the agent's patch from it."""

import errno
import re

import pytest_vf as vf

_SECONDS = 900
_FILE = re.compile(rb"(?m)^(?=diff --git )")
# No config of the user's is read, since the agent may have changed it.
_PRELUDE = """
set -eu
ours=$1/swebench
export HOME="$ours" XDG_CONFIG_HOME="$ours" GIT_CONFIG_NOSYSTEM=1 GIT_DIR="$PWD/.git" GIT_WORK_TREE="$PWD"
"""
# Deleting refs would leave later commits in reflogs and packs. So a new .git gets only what may be seen.
_HIDE_HISTORY = """
base=$(git rev-parse --verify "$2^{commit}")
git add --update
tree=$(git write-tree)
head=$base
if [ "$tree" != "$(git rev-parse "$base^{tree}")" ]; then  # building the image changed tracked files
    head=$(git -c user.name=setup -c user.email=setup@localhost commit-tree -p "$base" -m Setup "$tree")
fi
mkdir -p "$ours/objects/pack" "$ours/refs/heads" "$ours/info"
git for-each-ref --merged "$base" --format='%(objectname) %(refname)' refs/tags > "$ours/packed-refs"
{ echo "$head"; cut -d' ' -f1 "$ours/packed-refs"; } | git pack-objects -q --revs "$ours/objects/pack/pack"
echo "$head" > "$ours/refs/heads/main"
echo "ref: refs/heads/main" > "$ours/HEAD"
for name in config shallow info/exclude; do
    [ ! -e ".git/$name" ] || cp ".git/$name" "$ours/$name"
done
cp -R "$ours" "$ours.git"
[ ! -d .git/modules ] || mv .git/modules "$ours.git"
rm -rf .git
mv "$ours.git" .git
git reset -q
"""
# `git add` exits with 1 if it left something out, such as an empty repository inside this one.
_ADD_ALL = "git add --all --ignore-errors || [ $? = 1 ]"
# The patch is taken with our own copy of .git, so nothing that the agent does to the other one matters.
_NOTE_START = f"""
export GIT_DIR="$ours"
echo '* -text -ident -filter -working-tree-encoding !diff' > "$ours/info/attributes"
git read-tree HEAD
{_ADD_ALL}
git ls-files -z --others --ignored --exclude-standard > "$ours/ignored"
git write-tree > "$ours/start"
"""
# An edit of .gitignore must not turn the image's build products into new files, which would not apply.
_DIFF = f"""
export GIT_DIR="$ours"
if [ "$2" = text ]; then
    {_ADD_ALL}
    git update-index -z --force-remove --stdin < "$ours/ignored"
else  # the same changes once more, in binary form
    echo '* -diff' >> "$ours/info/attributes"
fi
git diff-index --cached --binary --ignore-submodules "$(cat "$ours/start")" -- > "$ours/patch"
"""


class NoPatch(Exception):
    """The agent left its sandbox in a state from which no patch can be taken."""


async def prepare(runtime: vf.Runtime, base_commit: str) -> None:
    """Remove all history but that of the base commit, and note the files as the agent will find them."""
    if problem := await _run(runtime, _HIDE_HISTORY + _NOTE_START, base_commit):
        raise vf.Fault(
            "task", f"Cannot prepare the repository in {runtime.workdir} at {base_commit}: {problem}"
        )


async def take_patch(runtime: vf.Runtime) -> str:
    """Return all changes since `prepare`, committed or not, apart from those to files that git ignores."""
    patch = await _diff(runtime, "text")
    if _is_utf8(patch):
        return patch.decode()
    # A prediction is JSON, so a file in another encoding takes git's binary form, which is ASCII.
    forms = zip(_FILE.split(patch), _FILE.split(await _diff(runtime, "binary")), strict=True)
    return b"".join(text if _is_utf8(text) else binary for text, binary in forms).decode(errors="replace")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


async def _diff(runtime: vf.Runtime, form: str) -> bytes:
    if problem := await _run(runtime, _DIFF, form):
        raise NoPatch(problem)
    try:
        return await runtime.read(f"{runtime.scratch}/swebench/patch")
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise
        raise NoPatch("It is too large.") from None


async def _run(runtime: vf.Runtime, script: str, argument: str) -> str | None:
    """Run a script, and say what went wrong if it failed."""
    argv = ["bash", "-o", "pipefail", "-c", _PRELUDE + script, "bash", runtime.scratch, argument]
    result = await runtime.run(argv, timeout=_SECONDS, env={"BASH_ENV": ""})
    if result.exit_code:
        return result.stderr.strip()[-1000:] or f"exit code {result.exit_code}"
    return None
