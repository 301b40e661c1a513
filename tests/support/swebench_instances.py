"""An image and rows of our own, in the form of SWE-bench's."""

import io
import json
import tarfile

from support import sandboxes

IMAGE = "vf-test-swebench"
GOLD = """\
diff --git a/calc.py b/calc.py
--- a/calc.py
+++ b/calc.py
@@ -1,2 +1,2 @@
 def add(a, b):
-    return a - b
+    return a + b
"""
# As in the published images, HEAD is a commit of what the build changed. The fix is left in later history.
REPOSITORY = r"""
export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@localhost GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@localhost
git init -q
printf 'def add(a, b):\n    return a - b\n' > calc.py
printf 'def test_zero():\n    assert calc.add(1, 0) == 1\n' > checks.py
printf 'build/\n*.log\n__pycache__/\n' > .gitignore
echo '*.bat text' > .gitattributes
printf 'one\r\ntwo\r\n' > run.bat
echo old | tee tox.ini > tracked.log
git add -f . && git commit -qm first && git tag -am one v1
git commit -q --allow-empty -m base && git tag base
echo '# THE-FIX' >> calc.py && git commit -qam THE-FIX && git tag -am THE-FIX v2 && git branch later
git update-ref refs/remotes/origin/main HEAD && git gc -q
echo '# THE-FIX, loose' >> calc.py && git stash -q
git reset -q --hard base
echo new > tox.ini && git commit -qam SWE-bench
mkdir build && echo product > build/lib && echo untracked > notes.txt
"""
_RUNNER = """
import calc
names = {"calc": calc}
exec(open("checks.py").read(), names)
for name in [name for name in names if name.startswith("test_")]:
    try:
        names[name]()
        print("PASSED", name)
    except AssertionError:
        print("FAILED", name)
"""
SCRIPT = f"""#!/bin/bash
set -uxo pipefail
cd /testbed
git checkout base checks.py
printf 'def test_add():\\n    assert calc.add(1, 2) == 3\\n' >> checks.py
cat > /tmp/runner.py <<'END'
{_RUNNER}
END
: '>>>>> Start Test Output'
PYTHONPATH=. python3 /tmp/runner.py
: '>>>>> End Test Output'
git checkout base checks.py
"""


def row(name, **columns):
    return {
        "instance_id": name,
        "repo": "own/calc",
        "version": "1.0",
        "base_commit": "base",
        "problem_statement": name,
        "patch": GOLD,
        "image": IMAGE,
        "eval_script": SCRIPT,
        "log_parser": "parse_log_pytest",
        "eval_type": "pass_and_fail",
        "FAIL_TO_PASS": json.dumps(["test_add"]),
        "PASS_TO_PASS": ["test_zero"],
        **columns,
    }


def build_image():
    """Add this machine's git and the repository to the test image, which is of the same Debian."""
    dockerfile = f"FROM {sandboxes.PYTHON}\nCOPY git patch /usr/bin/\nCOPY make /\n"
    dockerfile += (
        "WORKDIR /testbed\nRUN sh -e /make && rm /make && echo 'export ACTIVE=yes' > /root/.bashrc\n"
    )
    # The official harness runs the program `kill` on tests that hang, and the test image has none.
    dockerfile += """RUN printf '#!/bin/sh\\nkill "$@"' > /usr/bin/kill && chmod +x /usr/bin/kill\n"""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name in ("git", "patch"):
            archive.add(sandboxes.program(name), name)
        for name, text in {"Dockerfile": dockerfile, "make": REPOSITORY}.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    context.seek(0)
    sandboxes.engine().images.build(
        fileobj=context, custom_context=True, tag=IMAGE, network_mode="none", rm=True
    )
