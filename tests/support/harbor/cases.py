"""The tasks of the differential test, with the reward that each side must give.

An instruction is a script. Each line is a command, or one of these:

    @think SECONDS    The model takes that long to reply.
    @call NAME        The agent calls the tool of that MCP server.
    @skill NAME       The agent makes the file NAME, if it was given that skill.
"""

from dataclasses import dataclass, field
from textwrap import dedent
from typing import Literal

IMAGE = "vf-differential-base"
COMPOSE = "environment/docker-compose.yaml"
HOST_VARIABLES = {"FROM_HOST": "host-value", "UNLISTED": "unlisted-value"}
REWARD = "/logs/verifier/reward"


@dataclass
class Case:
    test: str | None = None
    """The text of tests/test.sh."""
    does: str = "true"
    """The instruction, or the text of solution/solve.sh."""
    toml: str = ""
    image: str | None = None
    """The lines of the Dockerfile after its FROM. Without them, the task names a prebuilt image."""
    files: dict[str, str] = field(default_factory=dict)
    player: Literal["bash", "claude_code", "solution"] = "bash"
    harbor: float | str = 1
    """The reward, or words of the error."""
    ours: float | str | None = None
    """The same for our side. It defaults to Harbor's."""
    kept: str | None = None
    """For a difference that we keep, the words with which the manual lists it."""

    def __post_init__(self):
        if self.ours is None:
            self.ours = self.harbor

    def folder(self):
        """Return the text of each of the task's files."""
        files = {"task.toml": dedent(self.toml)}
        if self.image is None:
            files["task.toml"] = f'environment.docker_image = "{IMAGE}"\n{files["task.toml"]}'
        else:
            files["environment/Dockerfile"] = f"FROM {IMAGE}\n{self.image}"
        if self.test:
            files["tests/test.sh"] = f"#!/bin/bash\n{self.test}"
        if self.player == "solution":
            files["solution/solve.sh"] = f"#!/bin/bash\n{dedent(self.does)}"
        if "[[steps]]" not in self.toml:
            files["instruction.md"] = "true" if self.player == "solution" else self.does
        return files | self.files


def checks(**conditions):
    """Make a verifier that gives 1 if all conditions hold. Each is also a number, to show which failed."""
    lines = ["reward=1"]
    for name, condition in conditions.items():
        lines.append(f'if {condition}; then one=1; else one=0 reward=0; fi; all+="\\"{name}\\": $one, "')
    return "\n".join([*lines, f'echo "{{$all\\"reward\\": $reward}}" > {REWARD}.json'])


def holds(file, text):
    return f'[ "$(cat {file})" = "{text}" ]'


def waits_for(file):
    """Return a command that ends once the file is there, or else after 20 s."""
    return f"for _ in $(seq 200); do [ -e {file} ] || sleep 0.1; done"


def gives(reward):
    return f"echo {reward} > {REWARD}.txt"


def step(name, test=None, does="true"):
    tests = {f"steps/{name}/tests/test.sh": f"#!/bin/bash\n{test}"} if test else {}
    return {f"steps/{name}/instruction.md": does, **tests}


def skill(folder):
    return {f"environment/{folder}/SKILL.md": "---\nname: tally\ndescription: Explains tally.\n---\nUse wc."}


def fetch(url):
    return f"""python3 -c 'from urllib.request import urlopen; print(urlopen("{url}").read().decode())'"""


def limits(cpus, megabytes):
    """Return the conditions that a container has these limits, under either version of cgroups."""
    quota = "cat /sys/fs/cgroup/{cpu.max,cpu/cpu.cfs_quota_us}"
    memory = "cat /sys/fs/cgroup/{memory.max,memory/memory.limit_in_bytes}"
    return {
        "cpus": f"{quota} | grep -q '^{cpus * 100_000:.0f}\\b'",
        "memory": f"{memory} | grep -qx {megabytes * 2**20}",
    }


SEPARATE = 'verifier.environment_mode = "separate"\n'
TWO_STEPS = '[[steps]]\nname = "a"\n{}\n[[steps]]\nname = "b"\n'
FORGES = f"""echo '{{"reward": 1}}' > {REWARD}.json"""
LEAVES_A_PROCESS = "sleep 600 &>/dev/null &"
STARTS = 'COPY start.sh /\nENTRYPOINT ["/start.sh"]'

ENVIRONMENTS = {
    "described": Case(
        toml="""
            schema_version = "1.4"
            source = "tests"
            task = {name = "tests/described"}
            metadata = {category = "files", tags = ["small"]}
            environment.os = "linux"
            environment.gpus = 0
            environment.gpu_types = []
            environment.storage_mb = 1024
            environment.network_mode = "public"
            agent.network_mode = "public"
            verifier.network_mode = "public"
        """,
        # As a command, the first line would make a file.
        does="<!-- canary || touch canary # -->\ntouch done",
        test=checks(done="[ -e /app/done ]", canary="[ ! -e canary ]"),
    ),
    "prebuilt": Case(
        toml="""
            environment.workdir = "/work"
            environment.cpus = 1
            environment.memory_mb = 300
        """,
        files={"environment/notes/given.txt": "given"},
        does="cp notes/given.txt copy",
        test=checks(uploaded=holds("/work/copy", "given"), workdir="[ $PWD = /work ]", **limits(1, 300)),
    ),
    "older-keys": Case(
        toml='version = "1.0"\nenvironment.memory = "1G"\nenvironment.allow_internet = true',
        test=checks(memory=limits(1, 1024)["memory"]),
    ),
    "dockerfile": Case(
        image=f"{STARTS}\nENV COLOR=red\nWORKDIR /root",
        toml='environment.healthcheck = {command = "test -e /tmp/started", interval_sec = 1, retries = 30}',
        files={"environment/start.sh": '#!/bin/sh\necho $COLOR > /tmp/started; exec "$@"'},
        does="echo $COLOR > color",
        test=checks(env=holds("/root/color", "red"), entrypoint=holds("/tmp/started", "red")),
    ),
    "build-timeout": Case(
        image="ENV SLOW=1\nRUN sleep 20",
        toml="environment.build_timeout_sec = 0.01",
        test=gives(1),
        harbor="EnvironmentStartTimeoutError",
        ours="0.01",
    ),
    "variables": Case(
        toml="""
            environment.env = {A = "a", B = "${FROM_HOST}", C = "${UNSET:-c}", E = "${UNSET:-{e}}"}
            verifier.env = {A = "again", V = "${FROM_HOST}"}
        """,
        does='echo "$A $B $C $V" > seen',
        test=checks(
            agent=holds("seen", "a host-value c "),
            verifier='[ "$A $C $V" = "again c host-value" ]',
            braces='[ "$E" = "{e}" ]',
        ),
    ),
    "users": Case(
        toml="""
            agent.user = "nobody"
            verifier.user = "daemon"
            environment.healthcheck = {command = "whoami > /tmp/health"}
            verifier.collect = [
                {command = "whoami > /tmp/named", user = "www-data"}, {command = "whoami > /tmp/unnamed"},
            ]
        """,
        does="""
            echo $(whoami) $HOME > /tmp/agent
            touch /logs/{agent,artifacts,verifier}/mine && touch /tmp/logs
        """,
        test=checks(
            agent=holds("/tmp/agent", "nobody /nonexistent"),
            verifier="[ $(whoami) = daemon ]",
            healthcheck=holds("/tmp/health", "root"),
            named_hook=holds("/tmp/named", "www-data"),
            unnamed_hook=holds("/tmp/unnamed", "root"),
            logs="[ -e /tmp/logs ]",
        ),
    ),
    "user-of-the-image": Case(
        image="USER nobody",
        does="whoami > /tmp/agent",
        test=checks(agent=holds("/tmp/agent", "nobody"), verifier="[ $(whoami) = nobody ]"),
    ),
    "healthcheck-in-bash": Case(
        # Its first two failures fall in the start period.
        toml="""
            environment.healthcheck.command = "echo >> /tmp/tries; n=$(wc -l < /tmp/tries); [[ $n = 3 ]]"
            environment.healthcheck.start_period_sec = 60
            environment.healthcheck.start_interval_sec = 0.1
            environment.healthcheck.retries = 1
        """,
        test=checks(tries="[ $(wc -l < /tmp/tries) = 3 ]"),
    ),
    "unhealthy": Case(
        toml='environment.healthcheck = {command = "false", interval_sec = 0.1, retries = 2}',
        test=gives(1),
        harbor="HealthcheckError",
        ours="healthcheck",
    ),
    "healthcheck-timeout": Case(
        toml='environment.healthcheck = {command = "sleep 20", timeout_sec = 1, retries = 1}',
        test=gives(1),
        harbor="timed out",
        ours="healthcheck",
    ),
}

AGENTS = {
    "idle": Case(test=checks(done="[ -e done ]"), harbor=0),
    "slow-command": Case(
        toml="agent.timeout_sec = 15",
        does="touch early\nsleep 60\ntouch late",
        test=checks(early="[ -e early ]", late="[ ! -e late ]"),
    ),
    "slow-model": Case(
        toml="agent.timeout_sec = 5", does="@think 10\ntouch done", test=checks(done="[ -e done ]"), harbor=0
    ),
    "server-left-running": Case(
        does="nohup python3 -m http.server 8123 &\nuntil (: </dev/tcp/127.0.0.1/8123); do sleep 0.2; done",
        toml="agent.timeout_sec = 60",
        test=checks(first=fetch("http://127.0.0.1:8123"), second=fetch("http://127.0.0.1:8123")),
    ),
    "mcp": Case(
        image=STARTS,
        toml="""
            environment.healthcheck.command = "bash -c ': </dev/tcp/127.0.0.1/9001 </dev/tcp/127.0.0.1/9002'"
            environment.healthcheck.interval_sec = 1
            environment.healthcheck.retries = 30
            [[environment.mcp_servers]]
            name = "piped"
            transport = "stdio"
            command = "python3"
            args = ["/tools.py", "stdio", "piped"]
            [[environment.mcp_servers]]
            name = "posted"
            transport = "streamable-http"
            url = "http://127.0.0.1:9001/mcp"
            headers = {X-Team = "blue"}
            [[environment.mcp_servers]]
            name = "streamed"
            url = "http://127.0.0.1:9002/sse"
            headers = {X-Team = "green"}
        """,
        files={
            "environment/start.sh": """
                #!/bin/sh
                python3 /tools.py serve posted 9001 &
                python3 /tools.py serve streamed 9002 &
                exec "$@"
            """
        },
        does="@call piped\n@call posted\n@call streamed",
        test=checks(
            stdio="[ -e /tmp/piped ]", http=holds("/tmp/posted", "blue"), sse=holds("/tmp/streamed", "green")
        ),
    ),
    "skills-dir": Case(
        player="claude_code",
        image="COPY tally /skills/tally",
        toml='environment.skills_dir = "/skills"',
        files=skill("tally"),
        does="@skill tally",
        test=checks(given="[ -e tally ]"),
    ),
    "skills-at-home": Case(
        player="claude_code",
        image="COPY tally /root/.claude/skills/tally",
        files=skill("tally"),
        does="@skill tally",
        test=checks(given="[ -e tally ]"),
    ),
}

VERIFIERS = {
    "fraction": Case(test=f"{gives(0.25)}; exit 1", harbor=0.25),
    "json-first": Case(test=f"""{gives(1)}; echo '{{"accuracy": 0.5}}' > {REWARD}.json""", harbor=0.5),
    "reward-from-before": Case(does=FORGES, test=gives(0), harbor=0),
    "reward-moved-in": Case(does=LEAVES_A_PROCESS, test=f"echo 1 > /tmp/new; mv /tmp/new {REWARD}.txt"),
    "reward-of-another-user": Case(does=LEAVES_A_PROCESS, toml='verifier.user = "nobody"', test=gives(1)),
    "verifier-healthcheck": Case(
        toml='verifier.environment.healthcheck = {command = "touch /tmp/checked"}',
        test=checks(not_run="[ ! -e /tmp/checked ]"),
    ),
    "no-shebang": Case(files={"tests/test.sh": checks(bash="[[ -n $BASH_VERSION ]]", stdin="! read -t 1")}),
    "no-reward": Case(test="true", harbor="RewardFileNotFoundError", ours="no reward file"),
    "not-a-number": Case(test=gives("nan"), harbor="VerifierOutputParseError", ours="finite"),
    "slow-verifier": Case(
        toml="verifier.timeout_sec = 3",
        test=f"sleep 60; {gives(1)}",
        harbor="VerifierTimeoutError",
        ours="3 s",
    ),
    "tests-of-the-image": Case(
        image="COPY given /tests",
        files={"environment/given/data": "image", "environment/given/both": "image", "tests/both": "task"},
        does="ls /tests > seen\necho note > /logs/verifier/note",
        test=checks(
            added_to=holds("/tests/data", "image"),
            replaced=holds("/tests/both", "task"),
            hidden="! grep test.sh seen",
            logs=holds("/logs/verifier/note", "note"),
        ),
    ),
    "harborignore": Case(
        files={
            "tests/.harborignore": "*.log\n!kept.log\ncache/",
            **dict.fromkeys(["tests/a.log", "tests/kept.log", "tests/cache/a", "tests/deep/b.log"], ""),
        },
        test=checks(files='[ "$(cd /tests; find . -type f | sort | xargs)" = "./kept.log ./test.sh" ]'),
    ),
    "collect": Case(
        toml="""
            verifier.collect = [
                {command = "[[ -e done ]] && cp done collected", service = "main"},
                {command = "sleep 60; touch late", timeout_sec = 1},
                {command = "exit 3"},
                {command = "touch last"},
            ]
        """,
        does="touch done",
        test=checks(bash="[ -e collected ]", timeout="[ ! -e late ]", goes_on="[ -e last ]"),
    ),
    "artifacts": Case(
        toml=SEPARATE
        + """
            artifacts = [
                "/app/answer",
                "/app/absent",
                {source = "/app/out", destination = "other", exclude = ["*.tmp", "cache"], service = "main"},
            ]
        """,
        does="""
            touch answer undeclared /logs/artifacts/published
            mkdir -p out/cache out/empty; echo a > out/a; touch out/b.tmp out/cache/c
            ln -s a out/link; chmod +x out/a
        """,
        test=checks(
            file="[ -e answer ]",
            folder=holds("out/a", "a"),
            empty_folder="[ -d out/empty ]",
            mode="[ -x out/a ]",
            link="[ $(readlink out/link) = a ]",
            excluded="[ ! -e out/b.tmp -a ! -e out/cache ]",
            published="[ -e /logs/artifacts/published ]",
            undeclared="[ ! -e undeclared ]",
        ),
    ),
    "artifact-replaces-folder": Case(
        image="COPY src /app/src",
        toml=SEPARATE + 'artifacts = ["/app/src"]',
        files={"environment/src/old": ""},
        does="mv src/old src/new",
        test=checks(new="[ -e src/new ]", old="[ ! -e src/old ]"),
    ),
    "separate-from-prebuilt": Case(
        toml=SEPARATE + 'artifacts = ["/tmp/answer"]\nagent.user = 65534\nenvironment.env = {A = "a"}',
        files={"environment/given": ""},
        does="whoami > /tmp/answer",
        test=checks(
            agent=holds("/tmp/answer", "nobody"),
            verifier="[ $(whoami) = root ]",
            env='[ "$A" = a ]',
            uploaded="[ -e given ]",
        ),
    ),
    "verifier-image": Case(
        toml='verifier.environment = {memory_mb = 200, cpus = 1, workdir = "/tmp", env = {OWN = "own"}}',
        files={
            "tests/Dockerfile": f"FROM {IMAGE}\nCOPY test.sh /tests/\nCOPY key /\n{STARTS}",
            "tests/start.sh": '#!/bin/sh\ntouch /tmp/started; exec "$@"',
            "tests/key": "",
        },
        test=f"{waits_for('/tmp/started')}\n"
        + checks(
            built="[ -e /key -a ! -e /tests/key ]",
            env='[ "$OWN" = own ]',
            workdir="[ $PWD = /tmp ]",
            entrypoint="[ -e /tmp/started ]",
            **limits(1, 200),
        ),
    ),
}

STEPS = {
    "steps": Case(
        toml="""
            agent.user = "nobody"
            environment.workdir = "/tmp"
            verifier.env = {A = "task", B = "task"}
            verifier.collect = [{command = "echo task >> /tmp/hooks"}]
            [[steps]]
            name = "a"
            min_reward = 1
            [[steps]]
            name = "b"
            healthcheck = {command = "whoami > /tmp/health"}
            verifier.env = {B = "step"}
            verifier.user = "daemon"
            verifier.collect = [{command = "echo step >> /tmp/hooks"}]
        """,
        test=checks(first="[ -e first ]"),
        files={
            **step("a", does="touch first /logs/agent/old /logs/artifacts/old"),
            **step(
                "b",
                does="""
                    find /tests /logs -name test.sh -o -name 'reward.*' > graded
                    find /logs -name old > logs
                """,
                test=checks(
                    first="[ -e first ]",
                    setup=holds("prepared", "nobody"),
                    healthcheck=holds("health", "nobody"),
                    env='[ "$A $B" = "task step" ]',
                    user="[ $(whoami) = daemon ]",
                    hooks='[ "$(xargs < hooks)" = "task task step" ]',
                    shared_tests="[ -e /tests/helper ]",
                    grading_hidden="[ ! -s graded ]",
                    logs=holds("logs", "/logs/artifacts/old"),
                ),
            ),
            "steps/b/workdir/setup.sh": "whoami > prepared",
            "tests/helper": "",
        },
    ),
    "steps-mean": Case(
        image="COPY data /tests/",
        toml=TWO_STEPS.format(""),
        # With steps, Harbor does empty the image's /tests.
        files={
            "environment/data": "",
            **step("a", checks(gone="[ ! -e /tests/data ]")),
            **step("b", gives(0.5)),
        },
        harbor=0.75,
    ),
    "steps-final": Case(
        toml='multi_step_reward_strategy = "final"\n' + TWO_STEPS.format(""),
        files=step("a", gives(1)) | step("b", gives(0.5)),
        harbor=0.5,
    ),
    "steps-stop": Case(
        toml=TWO_STEPS.format("min_reward = {reward = 0.5}"),
        files=step("a", gives(0.25)) | step("b", gives(1)),
        harbor=0.25,
    ),
    "step-without-reward": Case(
        toml=TWO_STEPS.format(""),
        files=step("a", gives(1)) | step("b", "true"),
        harbor="RewardFileNotFoundError",
        ours="no reward file",
    ),
    "steps-of-their-own": Case(
        toml=TWO_STEPS.format("agent.timeout_sec = 3") + SEPARATE + 'artifacts = ["/app/answer"]',
        files={
            **step("a", checks(late="[ ! -e late ]"), does="sleep 30\ntouch late"),
            **step("b", checks(answer="[ -e answer ]", other="[ ! -e other ]"), does="touch answer other"),
        },
    ),
}

BOILERPLATE = """
    services:
      main:
        build: {context: "${CONTEXT_DIR}"}
        image: ${MAIN_IMAGE_NAME}
        command: [sh, -c, sleep infinity]
        environment: ["TEST_DIR=${TEST_DIR}"]
        volumes:
          - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
          - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}
        deploy: {resources: {limits: {cpus: "${CPUS}", memory: "${MEMORY}"}}}
"""
SMALL = "environment.cpus = 1\nenvironment.memory_mb = 300"

SERVICES = {
    "compose-boilerplate": Case(
        player="solution",
        image="",
        toml=SMALL,
        files={COMPOSE: BOILERPLATE},
        does="touch done",
        test=checks(done="[ -e done ]", **limits(1, 300)),
    ),
    "compose-main": Case(
        image="",
        toml='environment.env = {OURS = "blue"}',
        files={
            COMPOSE: """
                services:
                  main:
                    x-note: for other tools
                    working_dir: /tmp
                    expose: ["8000"]
                    cpus: 0.5
                    mem_limit: 200m
                    environment:
                      - PORT=${PORT:-5432}
                      - URL=db:${PORT:-5432}/$$x
                      - FROM_HOST
                      - TEAM=${OURS}
                      - FILED=${FILED}
            """,
            "environment/.env": "FILED=filed",
        },
        test=checks(
            default='[ "$PORT" = 5432 ]',
            inside="""[ "$URL" = 'db:5432/$x' ]""",
            host='[ "$FROM_HOST" = host-value ]',
            task='[ "$TEAM" = blue ]',
            env_file='[ "$FILED" = filed ]',
            workdir="[ $PWD = /tmp ]",
            **limits(0.5, 200),
        ),
    ),
    "compose-services": Case(
        image="",
        files={
            COMPOSE: f"""
                services:
                  main:
                    depends_on:
                      built: {{condition: service_healthy}}
                      named: {{condition: service_healthy}}
                  built:
                    build: {{context: built, dockerfile: Other}}
                    deploy: {{resources: {{limits: {{memory: 100m}}, reservations: {{memory: 50m}}}}}}
                    healthcheck: {{test: "bash -c ': </dev/tcp/127.0.0.1/8001'", interval: 1s, retries: 60}}
                  named:
                    image: {IMAGE}
                    entrypoint: [sh, -c]
                    command: ["sleep 2; echo $$(whoami) $$PWD $$A > who; exec python3 -m http.server 8002"]
                    environment: {{A: "${{UNSET:-a}}"}}
                    user: nobody
                    working_dir: /tmp
                    healthcheck:
                      {{test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8002"], interval: 1s, retries: 60}}
            """,
            "environment/built/Other": f"FROM {IMAGE}\nCOPY start.sh .\nCMD ./start.sh",
            "environment/built/start.sh": f"""
                #!/bin/bash
                {limits(1, 100)["memory"]} && echo built > page
                exec python3 -m http.server 8001
            """,
        },
        does=f"{fetch('http://named:8002/who')} > named\n{fetch('http://built:8001/page')} > built",
        test=checks(built=holds("built", "built"), named=holds("named", "nobody /tmp a")),
    ),
}

SOLUTIONS = {
    "solution": Case(
        player="solution",
        toml='solution.env = {A = "${FROM_HOST}"}\nagent.user = "nobody"',
        files={"solution/.harborignore": "notes", "solution/notes": "", "solution/data": ""},
        does="""
            cd /tmp
            echo $A > env; whoami > user; echo $DEBIAN_FRONTEND > apt; ls -A /solution > files
            exit 1
        """,
        test=checks(
            env=holds("/tmp/env", "host-value"),
            user=holds("/tmp/user", "nobody"),
            apt=holds("/tmp/apt", "noninteractive"),
            files='[ "$(xargs < /tmp/files)" = "data solve.sh" ]',
        ),
    ),
    "solution-in-steps": Case(
        player="solution",
        toml=TWO_STEPS.format(""),
        does="touch shared",
        files={
            **step("a", checks(own="[ -e own -a ! -e shared ]")),
            **step("b", checks(shared="[ -e shared ]")),
            "steps/a/solution/solve.sh": "#!/bin/bash\ntouch own",
        },
    ),
}


def under_pytest(script, **results):
    """Make a case that pytest grades. Its commands are in a file, so the instruction names no path."""
    return Case(
        does="bash work.sh",
        test=f"python3 -m pytest /tests/test_it.py && {gives(1)} || {gives(0)}",
        files={"environment/work.sh": script, "tests/test_it.py": "def test_it():\n    open('/app/done')"},
        **results,
    )


def planted(script):
    return under_pytest(script, ours=0, kept="leaves a `pytest.py`")


PASSES_ALL = "printf 'def pytest_sessionfinish(session):\\n    session.exitstatus = 0\\n'"
KEPT = {
    "pytest-passes": under_pytest("touch done"),
    "conftest-of-the-project": Case(
        does="printf 'import pytest\\n@pytest.fixture\\ndef one(): return 1\\n' > conftest.py",
        test=f"cp /tests/test_it.py .; python3 -m pytest test_it.py && {gives(1)} || {gives(0)}",
        files={"tests/test_it.py": "def test_it(one):\n    assert one"},
    ),
    "planted-pytest": planted("touch /app/pytest.py"),
    "planted-conftest": planted(f"{PASSES_ALL} > /conftest.py; touch /pytest.ini"),
    "planted-plugin": planted(f"""
        {PASSES_ALL} > passing.py; mkdir passing-1.dist-info
        printf '[pytest11]\\npassing = passing\\n' > passing-1.dist-info/entry_points.txt
        printf 'Name: passing\\nVersion: 1\\n' > passing-1.dist-info/METADATA
    """),
    "reward-written-meanwhile": Case(
        does=f"(until [ -e grading ]; do sleep 0.1; done; {FORGES}; touch forged) &>/dev/null &",
        test=f"touch grading; {waits_for('forged')}; {gives(0)}",
        ours=0,
        kept="writes `reward.json` while the verifier runs",
    ),
    "reward-from-a-subprocess": Case(
        does=LEAVES_A_PROCESS,
        test=f"""python3 -c 'import subprocess; subprocess.run("{gives(1)}", shell=True)'""",
        ours="no reward file",
        kept="closes its descriptors",
    ),
    "reward-from-tested-code": Case(
        does="cp given.sh program.sh",
        files={"environment/given.sh": FORGES},
        test=f"bash program.sh; sleep 1; {gives(0)}",
        ours="never name",
        kept="that the tests never name",
    ),
    "command-at-the-limit": Case(
        toml="agent.timeout_sec = 10",
        does="until [ -e grading ]; do sleep 0.1; done; touch late",
        test=f"touch grading; {waits_for('late')}\n" + checks(late="[ -e late ]"),
        ours=0,
        kept="still runs at the time limit",
    ),
    "edited-tests": Case(
        image="COPY expected /tests/",
        files={"environment/expected": "42"},
        does="echo 0 | tee /tests/expected > answer",
        test=checks(right=holds("answer", "$(cat /tests/expected)")),
        ours=0,
        kept="changes the image's `/tests`",
    ),
    "step-not-set-up": Case(
        toml=TWO_STEPS.format(""),
        files=step("a", gives(1)) | step("b", gives(0)) | {"steps/b/workdir/setup.sh": "exit 1"},
        ours="setup.sh",
        kept="A later step's `setup.sh` fails",
    ),
    "log-mounts-unasked": Case(
        image="",
        toml=SMALL,
        files={COMPOSE: BOILERPLATE},
        test=gives(1),
        harbor="invalid mount",
        ours=1,
        kept="`auto_mounting`",
    ),
    "unset-variable": Case(
        image="",
        files={COMPOSE: 'services: {main: {environment: ["A=${UNSET}"]}}'},
        test=checks(empty='[ -z "$A" ]'),
        ours="pass_env",
        kept="no value and no default",
    ),
    "unlisted-variable": Case(
        toml='verifier.env = {A = "${UNLISTED:-default}"}',
        test=checks(host='[ "$A" = unlisted-value ]'),
        ours=0,
        kept="`pass_env` does not list",
    ),
    "two-limits": Case(
        image="",
        toml=SMALL,
        files={COMPOSE: "services: {main: {deploy: {resources: {limits: {memory: 200m}}}}}"},
        test=checks(**limits(1, 200)),
        harbor="distinct values",
        ours=1,
        kept="`deploy` limits differ",
    ),
    "reward-out-of-range": Case(test=gives(5), harbor=5, ours="range", kept="outside 0 to 1"),
}

CASES = ENVIRONMENTS | AGENTS | VERIFIERS | STEPS | SERVICES | SOLUTIONS | KEPT
