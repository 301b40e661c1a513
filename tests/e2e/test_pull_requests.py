"""The commands and the workflow of docs/how-to/pull-requests.md."""

import json
import os
import shlex
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from support.project import blocks

PAGE = "docs/how-to/pull-requests.md"
TOOLS = os.environ.get("WORKFLOW_TOOLS")


@pytest.fixture
def evals(suite, project):
    suite.write()
    (project.path / "evals").mkdir()
    for name in ("app.py", "test_bot.py"):
        shutil.move(project.path / name, project.path / "evals")
    return suite


@pytest.fixture
def github():
    """GitHub's three routes for comments, behind a proxy's address. Someone has quoted our mark already."""
    comments = [{"id": 1, "user": {"login": "someone"}, "body": "<!-- pytest-vf --> hello"}]

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            route = (
                self.command,
                self.path.partition("?")[0].removeprefix("http://api.github.localhost/repos/o/r"),
            )
            sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            if route == ("POST", "/issues/7/comments"):
                comments.append({"id": len(comments) + 1, "user": {"login": "github-actions[bot]"}, **sent})
            elif route == ("PATCH", "/issues/comments/2"):
                comments[1] |= sent
            elif route != ("GET", "/issues/7/comments"):
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            return self.wfile.write(json.dumps(comments if self.command == "GET" else comments[-1]).encode())

        do_GET = do_POST = do_PATCH = answer

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", comments
        server.shutdown()


def test_the_commands_print_what_the_page_shows(evals, project):
    make, gate, accept = (shlex.split(text)[1:] for text in blocks(PAGE, "sh"))
    project.run(*make)
    verdicts = []
    for plays, code in [
        ({"c1": "x."}, 0),
        ({"c7": "x"}, 1),
        (dict.fromkeys(["c1", "c2", "c3", "c4"], "x."), 1),
    ]:
        evals.plays(**plays)
        verdicts.append(project.run(*gate, code=code).verdict)
    assert verdicts == [text.strip() for text in blocks(PAGE, "text")]
    evals.plays(c7="x")
    assert "1 worse: test_bot[c7]" in project.run(*accept).out


def bare_environment(project, proxy):
    path = os.pathsep.join([str(Path(sys.executable).parent), TOOLS, os.defpath])
    bare = {"PATH": path, "HOME": str(project.path), "HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
    bare |= {
        "GH_HOST": "github.localhost",
        "GH_TOKEN": "dummy",
        "GH_NO_UPDATE_NOTIFIER": "1",
        "DO_NOT_TRACK": "1",
    }
    return bare | {"GH_TELEMETRY": "false", "GITHUB_REPOSITORY": "o/r", "NUMBER": "7"}


@pytest.mark.large_install("actionlint, shellcheck and gh")
def test_the_workflow_is_valid_and_keeps_one_comment_up_to_date(evals, project, github):
    (proxy, comments), file = github, project.write("evals.yml", blocks(PAGE, "yaml")[0])
    bare = bare_environment(project, proxy)
    project.run(command=["actionlint", str(file)], env=bare)
    play, *rest = (
        step["run"] for step in yaml.safe_load(file.read_text())["jobs"]["evals"]["steps"] if "name" in step
    )

    def push(code):
        shutil.rmtree(project.path / "run", ignore_errors=True)
        project.run(*shlex.split(play)[1:], code=code)
        for script in rest:
            project.run(command=["bash", "-e", "-c", script], env=bare)
        assert [comment["id"] for comment in comments] == [1, 2]
        return comments[1]["body"]

    assert "**FAIL** The evals did not run" in push(4)
    project.run("evals", "--vf-accept")
    project.git("init")
    project.commit()
    project.git("commit", "--allow-empty", "--message=The pull request")
    assert "**PASS** No case broke." in push(0)
    evals.plays(c7="x")
    assert "| c7 | I cannot say. |" in push(1)
    assert (project.path / "run/report.html").exists()
    project.run("evals", "--vf-accept")
    project.git("commit", "--amend", "--all", "--no-edit")
    accepted = push(0)
    assert "**PASS** This change edits the baseline: 1 worse." in accepted
    assert "| `test_bot[c7]` | 1.000 -> 0.000 | c7 | I cannot say. |" in accepted


@pytest.mark.large_install("actionlint, shellcheck and gh")
def test_the_matrix_is_valid_and_its_last_job_comments_on_the_whole_run(evals, project, github):
    (proxy, comments), (plain, matrix) = github, blocks(PAGE, "yaml")
    bare = bare_environment(project, proxy)
    file = project.write("evals.yml", matrix + plain[plain.index("      - name: Write the comment") :])
    project.run(command=["actionlint", str(file)], env=bare)
    jobs = yaml.safe_load(file.read_text())["jobs"]
    [play], [merge, _, *rest] = ([s["run"] for s in job["steps"] if "name" in s] for job in jobs.values())
    project.run("evals", "--vf-accept")
    project.git("init")
    project.commit()
    project.git("commit", "--allow-empty", "--message=The pull request")
    evals.plays(c7="x")
    shards = jobs["shard"]["strategy"]["matrix"]["shard"]
    commands = (shlex.split(play.replace("${{ matrix.shard }}", str(number)))[1:] for number in shards)
    assert sorted(project.run(*words, code=None).code for words in commands) == [0, 0, 1]
    project.run(command=["bash", "-e", "-c", merge], env=bare, code=1)
    for script in rest:
        project.run(command=["bash", "-e", "-c", script], env=bare)
    assert "| c7 | I cannot say. |" in comments[1]["body"]
    assert (project.path / "run/report.html").exists()
