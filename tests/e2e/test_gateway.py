"""The model calls of other processes go through the gateway."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import sys

import pytest
from aiohttp import web

from pytest_vf.interception.gateway.provider_routes import routes_of
from support import services
from support.apps import QUICK
from support.model_server import ModelServer, Reply, error, never
from support.project import REPO, blocks, wait_until
from support.sandboxes import PYTHON, engine
from support.servers import listening

SECRET = "Zk3vQ9xT7mWb2LpR8dYc"
UVICORN = '[sys.executable, "-m", "uvicorn", "service:app", '
ASK = """
import json, os, sys, urllib.error, urllib.request

def ask(text, base=None, key=None):
    body = json.dumps({"model": "small", "messages": [{"role": "user", "content": text}]}).encode()
    headers = {"authorization": f"Bearer {key or os.environ['OPENAI_API_KEY']}"}
    url = (base or os.environ["OPENAI_BASE_URL"]) + "/chat/completions"
    try:
        reply = urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=60)
        return json.load(reply)["choices"][0]["message"]["content"]
    except OSError as error:
        return f"swallowed {error}"

if __name__ == "__main__":
    print(ask(sys.argv[1]))
"""
HEAD = """
import asyncio, multiprocessing, os, subprocess, sys
import pytest
from ask import ask

def command(text):
    return [sys.executable, "-S", "ask.py", text]

def child(text, **options):
    return subprocess.check_output(command(text), text=True, **options).strip()

def address_of_a_child(**options):
    return subprocess.check_output(["sh", "-c", "echo $OPENAI_BASE_URL"], text=True, **options).strip()
"""


@pytest.fixture
def write(project, provider):
    """Writes tests that can start a small program, which swallows every error of its model call."""
    project.write("ask.py", ASK)
    project.write("head.py", HEAD)

    def write(tests):
        path = project.write("test_it.py", tests)
        path.write_text(f"from head import *\n{path.read_text()}")

    return write


@pytest.fixture
def shop(project, provider):
    shutil.copytree(REPO / "environments/web_service", project.path, dirs_exist_ok=True)
    provider.script = services.shop_agent
    return project


def in_node(shop):
    shop.write("service.mjs", services.NODE_SERVICE)
    (shop.path / "node_modules").symlink_to(services.node_modules())
    shop.edit("test_service.py", UVICORN, '["node", "service.mjs", ')
    return "service.mjs"


def calls_of(run):
    return sorted(len(episode["traces"][0]["calls"]) for episode in run.episodes)


def errors_of(run):
    return [episode["error"]["message"] for episode in run.episodes if episode["error"]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def follow_the_life_of_a_suite(shop, provider, *flags):
    """It is recorded, cached, run offline, given another model and gated."""
    flags = ("--vf-cache=cache", *flags)
    assert calls_of(shop.run(*flags)) == [1, 2, 3]
    assert len(provider.calls) == 6
    assert {call.http.headers["authorization"] for call in provider.calls} == {"Bearer dummy"}

    offline = shop.run(*flags, "--vf-cache-mode=offline")
    assert (calls_of(offline), offline.cell["solved"], len(provider.calls)) == ([1, 2, 3], 3, 6)

    weak = shop.run(*flags, "--vf-model=openai:weak", "--vf-min-reward=1", code=1)
    assert (weak.cell["solved"], "refund_order must not be called" in str(weak.episodes)) == (2, True)
    assert {call.body["model"] for call in provider.calls[6:]} == {"weak"}

    shop.run(*flags, "--vf-accept")
    assert shop.run(*flags, "--vf-baseline=baseline.json", "--vf-cache-mode=offline").verdict.startswith(
        "PASS"
    )


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("language", ["python", "node"])
def test_a_service_that_a_fixture_starts(shop, provider, language, workers):
    source = in_node(shop) if language == "node" else "service.py"
    flags = (f"-n{workers}", "--vf-cache=cache", "--vf-baseline=baseline.json")
    follow_the_life_of_a_suite(shop, provider, flags[0])

    shop.edit(source, "only if it is lost", "whenever you are asked")
    sent = len(provider.calls)
    assert len(errors_of(shop.run(*flags, "--vf-cache-mode=offline", code=1))) == 3
    assert len(provider.calls) == sent
    assert "1 case broke" in shop.run(*flags, code=1).verdict


def test_a_service_that_was_started_before_pytest(shop, provider):
    gateway = f"http://127.0.0.1:{free_port()}/{SECRET}"
    env = {**os.environ, "OPENAI_BASE_URL": f"{gateway}/openai"}
    command = (sys.executable, "-m", "uvicorn", "service:app", "--port")
    with listening(*command, cwd=shop.path, env=env) as (address, _):
        with (shop.path / "test_service.py").open("a") as tests:
            tests.write(f"\n@pytest.fixture\ndef service(): return {address!r}\n")
        shop.edit("test_service.py", '"web_service"', '"web_service", overlap=True')
        follow_the_life_of_a_suite(shop, provider, f"--vf-set=gateway={gateway}")
        run = shop.run(f"--vf-set=gateway={gateway}", "--junitxml=junit.xml")
    assert "one case at a time, since a call through the gateway belongs to" in run.out
    stored = [
        file for file in shop.path.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()
    ]
    assert (stored, SECRET in run.out) == ([], False)
    assert "only one process can listen" in shop.run(f"--vf-set=gateway={gateway}", "-n2", code=4).out


@pytest.mark.parametrize("language", ["python", "node"])
def test_a_stream_arrives_as_it_is_sent(shop, provider, language):
    if language == "node":
        in_node(shop)

    async def waiting_for_the_reader(call):
        def event(delta, finish=None):
            chunk = {
                "id": "c",
                "model": "m",
                "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
            }
            return f"data: {json.dumps(chunk)}\n\n".encode()

        stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await stream.prepare(call.http)
        await stream.write(event({"role": "assistant", "content": "first"}))
        await asyncio.to_thread(wait_until, (shop.path / "read").exists)
        await stream.write(event({"content": " last"}, "stop") + b"data: [DONE]\n\n")
        return stream

    provider.script = waiting_for_the_reader
    test = """
def test_pieces(service, trace):
    response = requests.post(f"{service}/stream", json={"text": "hi"}, stream=True, timeout=30)
    pieces = response.iter_content(None)
    assert next(pieces) == b"first"
    Path("read").touch()
    assert (b"".join(pieces), trace.last_reply) == (b" last", "first last")
"""
    with (shop.path / "test_service.py").open("a") as tests:
        tests.write(test)
    assert shop.run("-k", "test_pieces").cell["solved"] == 1


async def outlasting_the_program(call):
    """Make the program time out, now that its call has arrived. The prompt is its process id."""
    os.kill(int(call.prompt), signal.SIGALRM)
    await never(call)


async def cut_off(call):
    stream = web.StreamResponse(headers={"content-type": "application/json"})
    await stream.prepare(call.http)
    await stream.write(b'{"choices": [')
    call.http.transport.close()
    return stream


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (lambda call: error(503), "HTTP 503"),
        (outlasting_the_program, "the connection failed"),
        (cut_off, "the connection failed"),
        (lambda call: web.Response(status=307, headers={"location": "/v1/other/x"}), "redirect"),
    ],
    ids=["an error", "no answer", "half an answer", "a redirect"],
)
def test_an_outage_is_an_error_though_the_program_swallows_it(project, provider, write, script, said):
    write("""
        @pytest.mark.vf_eval
        def test_it():
            subprocess.run([sys.executable, "-S", "impatient.py"], check=True)
    """)
    program = """
        import os, signal
        from ask import ask

        def time_out(*_):
            raise TimeoutError

        signal.signal(signal.SIGALRM, time_out)
        ask(str(os.getpid()))
    """
    project.write("impatient.py", program)
    provider.script = script
    [episode] = project.run(code=1).episodes
    assert (episode["error"]["kind"], said in episode["error"]["message"]) == ("provider", True)


def test_each_way_to_start_a_process_and_a_call_in_this_one(project, provider, write):
    write("""
        import openai, shlex

        async def with_asyncio(text):
            await (await asyncio.create_subprocess_exec(*command(text))).wait()

        def in_a_pool(text):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(ask, [text])

        def here(text):
            client = openai.OpenAI()
            assert str(client.base_url).rstrip("/") == os.environ["REAL"]
            client.chat.completions.create(model="small", messages=[{"role": "user", "content": text}])

        WAYS = {
            "inherited": child,
            "copied": lambda text: child(text, env=os.environ.copy()),
            "bytes": lambda text: child(text, env=os.environb),
            "bare": lambda text: child(text, env={"OPENAI_API_KEY": "other"}),
            "proxied": lambda text: child(text, env={**os.environ, "http_proxy": os.environ["REAL"]}),
            "positional": lambda text: subprocess.Popen(
                command(text), -1, None, None, None, None, None, True, False, None, dict(os.environ)
            ).wait(),
            "system": lambda text: os.system(shlex.join(command(text))),
            "asyncio": lambda text: asyncio.run(with_asyncio(text)),
            "spawn": in_a_pool,
            "here": here,
        }

        @pytest.mark.vf_eval
        @pytest.mark.parametrize("way", WAYS)
        def test_it(way, trace):
            WAYS[way](way)
            assert (len(trace.calls), trace.last_reply) == (1, way)

        @pytest.mark.vf_eval
        def test_an_address_of_its_own_is_kept():
            assert address_of_a_child(env={**os.environ, "OPENAI_BASE_URL": "mine"}) == "mine"

        def test_an_ordinary_test_is_left_alone():
            assert address_of_a_child() == os.environ["REAL"]
            assert os.system('test "$OPENAI_BASE_URL" = "$REAL"') == 0
    """)
    run = project.run(env={**os.environ, "REAL": provider.url})
    assert (run.cell["solved"], len(provider.calls)) == (11, 10)


def test_an_ordinary_test_may_start_the_service_and_its_calls_pass_untouched(project, provider, write):
    write("""
        @pytest.fixture(scope="module")
        def shared():
            return address_of_a_child()

        @pytest.fixture(scope="module")
        def not_shared():
            return address_of_a_child()

        def test_before(shared, not_shared):
            assert shared != not_shared == os.environ["OPENAI_BASE_URL"]
            assert ask("before", shared) == "before"

        @pytest.mark.vf_eval
        def test_eval(shared, trace):
            assert ask("eval", shared) == trace.last_reply == "eval"

        def test_after(shared):
            assert ask("after", shared) == "after"
    """)
    assert calls_of(project.run("--vf-model=openai:other")) == [1]
    assert [call.body["model"] for call in provider.calls] == ["small", "other", "small"]


def test_a_call_among_overlapped_tests_is_an_error(project, provider, write):
    write("""
        @pytest.mark.vf_eval(overlap=True)
        @pytest.mark.parametrize("text", "abc")
        def test_it(text):
            child(text)
    """)
    errors = errors_of(project.run(code=1))
    assert (["overlap=False" in message for message in errors], provider.calls) == ([True] * 3, [])


def test_only_the_secret_path_is_answered_and_only_providers_are_reached(project, provider, write):
    write("""
        from http.client import HTTPConnection
        from urllib.parse import urlsplit

        def status(path, **headers):
            connection = HTTPConnection(urlsplit(address_of_a_child()).netloc)
            connection.request("POST", path, b"{}", headers)
            return connection.getresponse().status

        def secret():
            return urlsplit(address_of_a_child()).path.split("/")[1]

        @pytest.mark.vf_eval
        def test_without_the_secret():
            assert urlsplit(address_of_a_child()).hostname == "127.0.0.1"
            for start in ("", "/", f"/{secret()[:-1]}", f"/{secret()}x", f"/x/{secret()}", "/%C3%A9"):
                assert status(f"{start}/openai/chat/completions") == 404
            assert status(os.environ["OTHER"] + "/chat/completions") == 404

        @pytest.mark.vf_eval
        def test_another_host_is_ignored():
            other = urlsplit(os.environ["OTHER"]).netloc
            assert status(f"/{secret()}/openai/other/x", host=other) == 200
            assert status(f"http://{other}/{secret()}/openai/other/x") == 200

        @pytest.mark.vf_eval
        @pytest.mark.parametrize("path", ["nobody/x", "azure/x", "openai/../x", "openai/%2e%2e/x"])
        def test_refused(path):
            assert status(f"/{secret()}/{path}") == 402
    """)
    with ModelServer() as other:
        run = project.run(code=1, env={**os.environ, "OTHER": other.url})
    assert (run.cell["solved"], len(errors_of(run)), provider.calls, other.calls) == (2, 4, [], [])


def test_the_default_host_gets_only_a_key_of_pytests_environment(project, provider, write, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    project.write(
        "conftest.py",
        f"""
        from pytest_vf.config.providers import PROVIDERS
        PROVIDERS["openai"] = PROVIDERS["openai"]._replace(origin={provider.url!r})
        """,
    )
    write("""
        @pytest.mark.vf_eval
        def test_it():
            assert child("hi", env={"OPENAI_API_KEY": os.environ["CHILDS"].upper()}) == "hi"
    """)

    def run(*flags, key, code=0):
        return project.run(*flags, code=code, env={**os.environ, "OPENAI_API_KEY": "OURS", "CHILDS": key})

    [refusal] = errors_of(run(key="private", code=1))
    assert ("may be meant for a private proxy" in refusal, provider.calls) == (True, [])
    run("--vf-cache=cache", key="ours")
    run("--vf-cache=cache", "--vf-cache-mode=offline", key="private")
    run("--vf-model=openai:other", key="private")
    assert [call.http.headers["authorization"] for call in provider.calls] == ["Bearer OURS"] * 2


def test_the_sdks_of_anthropic_and_google_and_an_address_under_providers(
    project, provider, write, monkeypatch
):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    project.write("pyproject.toml", f"[tool.vf.providers.anthropic]\nbase_url = {provider.url!r}")
    project.write("claude.py", QUICK["anthropic stream in a thread"] + "print(answer('a'))")
    project.write("gemini.py", QUICK["gemini"] + "print(answer('a'))")
    write("""
        @pytest.mark.vf_eval
        @pytest.mark.parametrize("program", ["claude.py", "gemini.py"])
        def test_it(program, trace):
            # Without the variable, the program would call Anthropic itself.
            assert "127.0.0.1" in subprocess.check_output("echo $ANTHROPIC_BASE_URL", shell=True, text=True)
            assert subprocess.check_output([sys.executable, program], text=True).strip() == "a"
            assert trace.last_reply == "a"
    """)
    assert calls_of(project.run()) == [1, 1]


def test_a_run_whose_children_call_no_model_loads_no_server(project, write):
    project.may_fork = False
    write("""
        @pytest.mark.vf_eval
        def test_it():
            assert address_of_a_child() != os.environ["OPENAI_BASE_URL"]
            assert "aiohttp.web" not in sys.modules
    """)
    project.run()


@pytest.mark.parametrize(("named", "answering"), [("app", "small"), ("openai:other", "other")])
def test_the_calls_of_forks_are_recorded_and_replaced(project, provider, write, named, answering):
    project.write("bot.py", QUICK["openai"])
    write("""
        import bot

        @pytest.mark.vf_eval
        def test_a_pool():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map_async(bot.answer, "ab").get(60) == ["a", "b"]

        @pytest.mark.vf_eval
        def test_a_fork_that_becomes_a_program():
            assert os.spawnv(os.P_WAIT, sys.executable, command("c")) == 0
    """)
    assert calls_of(project.run(f"--vf-model={named}")) == [1, 2]
    assert [call.body["model"] for call in provider.calls] == [answering] * 3


def test_a_websocket_is_passed_on_and_counted_but_not_in_an_offline_run(project, write, model, monkeypatch):
    heard = []

    async def echo(http):
        await (connection := web.WebSocketResponse()).prepare(http)
        async for message in connection:
            heard.append((http.path, http.headers["authorization"]))
            await connection.send_str(message.data)
        return connection

    async def start():
        await (runner := web.ServerRunner(web.Server(echo))).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    runner = model.call(start())
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{runner.addresses[0][1]}/v1")
    project.write(
        "talk.py",
        """
        import asyncio, os, aiohttp
        async def talk():
            async with aiohttp.ClientSession(headers={"authorization": "Bearer own"}) as http:
                async with http.ws_connect(os.environ["OPENAI_BASE_URL"] + "/realtime") as connection:
                    await connection.send_str("hi")
                    print(await connection.receive_str())
        asyncio.run(talk())
        """,
    )
    write("""
        @pytest.mark.vf_eval
        def test_it(trace):
            assert subprocess.check_output([sys.executable, "talk.py"]) == b"hi\\n"
            assert trace.unrecorded_calls
    """)
    try:
        project.run()
        [refusal] = errors_of(project.run("--vf-cache=cache", "--vf-cache-mode=offline", code=1))
    finally:
        model.call(runner.cleanup())
    assert ("the run is offline" in refusal, heard) == (True, [("/v1/realtime", "Bearer own")])


def test_the_guides_example_and_its_table_of_variables(project, provider):
    project.write("test_agent.py", blocks("docs/how-to/services.md", "python")[0])
    project.write("agent.mjs", services.NODE_PROGRAM)
    (project.path / "node_modules").symlink_to(services.node_modules())
    provider.plays(Reply(calls=[("lookup_order", {})]), Reply(calls=[("refund_order", {})]))
    assert (project.run().cell["solved"], project.run(code=1).cell["solved"]) == (1, 0)

    rows = re.findall(r"^\| `(\w+)`.* \| `/(\w+)` \|$", (REPO / "docs/how-to/services.md").read_text(), re.M)
    assert dict(rows) == {
        route.variables[0]: name for name, route in routes_of({}).items() if route.variables
    }


def test_an_async_fixture_starts_a_process(project, write, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:anyio -o asyncio_mode=auto")
    write("""
        @pytest.fixture
        async def address():
            return await asyncio.to_thread(address_of_a_child)

        @pytest.mark.vf_eval
        async def test_inline(address):
            assert address == address_of_a_child() != os.environ["OPENAI_BASE_URL"]

        @pytest.mark.vf_eval(overlap=True)
        async def test_overlapped(address):
            assert address == address_of_a_child() != os.environ["OPENAI_BASE_URL"]
    """)
    assert project.run().cell["solved"] == 2


def test_the_calls_of_a_services_start_and_end_belong_to_the_run(project, provider, write):
    write("""
        @pytest.fixture(scope="session")
        def service():
            assert child("start") == "start"
            yield
            assert child("end") == "end"

        @pytest.mark.vf_eval
        @pytest.mark.parametrize("text", "ab")
        def test_it(service, text):
            assert child(text) == text
    """)
    assert calls_of(project.run("--vf-cache=cache")) == [1, 1]
    assert calls_of(project.run("--vf-cache=cache", "--vf-cache-mode=offline", "-k", "b]")) == [1]
    assert len(provider.calls) == 4


def test_a_call_between_two_tests_fails_the_run(project, provider, write):
    project.write(
        "conftest.py", "import head\ndef pytest_runtest_logfinish(): head.ask('late', head.address)"
    )
    write("""
        import head

        @pytest.mark.vf_eval
        def test_it():
            head.address = address_of_a_child()
            child("in time")
    """)
    assert "No test was running" in project.run(code=1).out
    assert [call.prompt for call in provider.calls] == ["in time"]


def test_a_service_that_goes_around_the_gateway_cannot_pass_for_a_named_model(project, provider, write):
    write("""
        @pytest.mark.vf_eval(min_reward=1)
        def test_it():
            own = os.environ["OPENAI_BASE_URL"].replace("127.0.0.1", "localhost")
            assert child("hi", env={**os.environ, "OPENAI_BASE_URL": own}) == "hi"
    """)
    assert project.run("--vf-model=openai:other", code=1).verdict.startswith("FAIL")
    assert [call.body["model"] for call in provider.calls] == ["small"]


def test_a_service_in_a_container(shop, provider):
    engine()
    example = blocks("docs/how-to/services.md", "python")[1]
    program = f"{PYTHON!r}, ['python3', '-c', {services.PLAIN_SERVICE!r}]"
    shop.write("conftest.py", example.replace('"my-app"', program))
    fixture = """
@pytest.fixture(scope="session")
def service(container, model_env):
    assert model_env["OPENAI_BASE_URL"].startswith("http://127.0.0.2:")
    return f"http://127.0.0.1:{int(next(container.logs(stream=True)))}"
"""
    with (shop.path / "test_service.py").open("a") as tests:
        tests.write(fixture)
    follow_the_life_of_a_suite(shop, provider, "--vf-set=gateway=http://127.0.0.2")


def test_model_env_serves_any_test_and_a_client_in_this_process_is_counted_once(project, provider, write):
    write("""
        import openai

        def echo(model_env):
            client = openai.OpenAI(base_url=model_env["OPENAI_BASE_URL"])
            client.chat.completions.create(model="small", messages=[{"role": "user", "content": "hi"}])

        def test_ordinary(model_env):
            echo(model_env)

        @pytest.mark.vf_eval(overlap=True)
        def test_eval(model_env):
            echo(model_env)
    """)
    run = project.run()
    assert (calls_of(run), "one case at a time" in run.out) == ([1], True)
    project.run("-k", "ordinary")
    assert len(provider.calls) == 3


def test_the_command_harness_takes_the_model_app(project, provider):
    project.echoes(2)
    project.write("ask.py", ASK + "    assert 'OPENAI_MODEL' not in os.environ")
    command = f"--vf-set=harnesses.command.command={sys.executable} ask.py {{prompt}}"
    flags = ("-m", "subprocess and command", "--vf-model=app")
    assert project.run(*flags, command).cell["solved"] == 2
    assert project.run(*flags, command, "--vf-set=model_map.small=anthropic:large").cell["solved"] == 2
    sent = [(call.dialect, call.body["model"]) for call in provider.calls]
    assert sent == [("chat", "small")] * 2 + [("messages", "large")] * 2
    assert provider.calls[0].http.headers["authorization"] == "Bearer dummy"

    assert "other than app" in project.run(*flags, command + " {model}", code=1).out
    key = "--vf-set=providers.openai.api_key_env=ABSENT_KEY"
    assert "set the variable ABSENT_KEY" in project.run(*flags, command, key, code=1).out
