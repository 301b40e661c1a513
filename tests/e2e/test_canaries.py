"""A canary in every place for a credential, and none in any file or output of real runs."""

import base64
import gzip
import json
import re
import shutil

import pytest

from support.model_server import error

CANARY = re.compile(r"canary-[\w-]+|" + base64.b64encode(b"me:canary-url").decode()[:16])
WORKERS = pytest.mark.parametrize("workers", [(), ("-n", "2")], ids=["alone", "xdist"])
VARIABLES = (
    "ANTHROPIC_API_KEY",
    "OPENAI_API_KEY",
    "HF_TOKEN",
    "APP_SECRET",
    "DB_PASSWORD",
    "NAMED",
    "HEADER",
)
APP = '''
import os, subprocess, sys
import anthropic, openai
from google import genai

URL = os.environ["ANTHROPIC_BASE_URL"]
MCP = "https://mcp.invalid/sse"

def key(place):
    """Stands for a vault, so that no variable and no source file holds these."""
    return "x" if os.environ.get("FORK") else f"{'yranac'[::-1]}-{place}{os.environ.get('CHILD', '')}-0123"

def user(text):
    return [{"role": "user", "content": text}]

def responses(text):
    client = openai.OpenAI(
        api_key=key("bearer"),
        default_headers={"Helicone-Auth": "Bearer " + key("helicone"), "X-Gateway-Key": key("gateway")},
        default_query={"api_key": key("query")},
        max_retries=0,
    )
    mcp = {"type": "mcp", "server_label": "m", "server_url": f"{MCP}?token={key('mcp-query')}"}
    mcp |= {"authorization": key("mcp"), "headers": {"X-Pass": key("mcp-header")}}
    secret = {"domain": "a.invalid", "name": "A", "value": key("domain")}
    policy = {"type": "allowlist", "allowed_domains": ["a.invalid"], "domain_secrets": [secret]}
    code = {"type": "code_interpreter", "container": {"type": "auto", "network_policy": policy}}
    return client.responses.create(model="m", input=text, tools=[mcp, code]).output_text

def child(text):
    """Its calls go through the gateway, with credentials that pytest's own process has not seen."""
    command = [sys.executable, "-c", f"import app; print(app.responses({text!r}), end='')"]
    done = subprocess.run(command, env=os.environ | {"CHILD": "-child"}, stdout=subprocess.PIPE, text=True)
    return done.stdout

def azure(text):
    ways = [
        {"type": "api_key", "key": key("search")},
        {"type": "key_and_key_id", "key": key("elastic"), "key_id": key("elastic-id")},
        {"type": "encoded_api_key", "encoded_api_key": key("encoded")},
        {"type": "access_token", "access_token": key("access")},
        {"type": "username_and_password", "username": "me", "password": key("mongo")},
        {"type": "connection_string", "connection_string": f"mongodb://me:{key('cosmos')}@db.invalid"},
    ]
    embedder = {"type": "endpoint", "authentication": {"type": "api_key", "key": key("embedder")}}
    sources = [{"parameters": {"authentication": way, "embedding_dependency": embedder}} for way in ways]
    client = openai.OpenAI(base_url=URL + "/openai/v1", default_headers={"api-key": key("azure")})
    extra = {"data_sources": sources}
    reply = client.chat.completions.create(model="m", messages=user(text), extra_body=extra)
    return reply.choices[0].message.content

def messages(text):
    client = anthropic.Anthropic(api_key=key("anthropic"), max_retries=0)
    server = {"type": "url", "name": "m", "url": MCP, "authorization_token": key("connector")}
    reply = client.beta.messages.create(model="m", max_tokens=9, messages=user(text), mcp_servers=[server])
    return reply.content[0].text

def oauth(text):
    client = anthropic.Anthropic(auth_token=key("oauth"), max_retries=0)
    return client.messages.create(model="m", max_tokens=9, messages=user(text)).content[0].text

def gemini(text):
    client = genai.Client(api_key=key("google"))
    transport = {"url": MCP, "headers": {"Authorization": "Bearer " + key("gemini-mcp")}}
    tools = [{"mcp_servers": [{"name": "m", "streamable_http_transport": transport}]}]
    tools += [{"google_maps": {"auth_config": {"api_key": key("maps")}}}]
    return client.models.generate_content(model="m", contents=text, config={"tools": tools}).text

def basic(text):
    import requests
    url = URL.replace("://", f"://me:{key('url')}@") + "/v1/chat/completions"
    reply = requests.post(url, json={"model": "m", "messages": user(text)}, cookies={"id": key("cookie")})
    assert reply.ok, f"{url} {reply.text}"
    return reply.json()["choices"][0]["message"]["content"]

def bedrock(text):
    import boto3
    keys = {f"aws_{name}": key(name) for name in ("access_key_id", "session_token")}
    client = boto3.client(
        "bedrock-runtime", "us-east-1", endpoint_url=URL, aws_secret_access_key="dummy", **keys
    )
    reply = client.converse(modelId="m", messages=[{"role": "user", "content": [{"text": text}]}])
    return reply["output"]["message"]["content"][0]["text"]
'''
TESTS = """
import logging, os, warnings
import pytest
import app

@pytest.mark.vf_eval
@pytest.mark.parametrize("client", {clients})
def test_client(client):
    try:
        assert getattr(app, client)(os.environ.get("PROMPT", "hello")) == "hello"
    except Exception as error:
        print(error)
        logging.warning("It failed: %s", error)
        raise

@pytest.mark.vf_eval
def test_variables(score, metric, record_property, monkeypatch, trace):
    monkeypatch.setenv("LATE_TOKEN", app.key("late"))
    values = " ".join(os.environ[name] for name in {variables})
    said = app.basic("hello")
    trace.output = values
    print(values)
    logging.warning(values)
    warnings.warn(values)
    record_property("values", values)
    metric("label", os.environ["DB_PASSWORD"])
    score("judged", (0.5, values))
    assert said == "hello", values

def test_ordinary():
    if os.environ.get("PROMPT"):
        assert os.environ["DB_PASSWORD"] * 3 == "cut short"
    pytest.skip(os.environ["DB_PASSWORD"])
"""
CLIENTS = ["responses", "child", "azure", "messages", "oauth", "gemini", "basic", "bedrock"]
OUTPUTS = ("--junitxml=junit.xml", "-o", "junit_logging=all", "-rA", "-l", "--log-cli-level=WARNING")
# Workers share the file, and would overwrite each other's lines.
OUTPUTS += ("--log-file=log.txt", "--log-file-mode=a", "--vf-cache=cache")


def repeat(call):
    if call.dialect != "converse":
        return call.prompt
    return {"output": {"message": {"role": "assistant", "content": [{"text": call.prompt}]}}}


def echo_everything(call):
    headers = " ".join(f"{name}: {value}" for name, value in call.http.headers.items())
    return error(401, f"{call.http.query_string} {headers} {json.dumps(call.body)}")


class Watched:
    """Runs commands in a project, and looks for canaries in their output and in every file."""

    def __init__(self, project):
        self._project = project

    def run(self, *flags, code=0):
        run = self._project.run(*OUTPUTS, *flags, code=code)
        self._check(run.out)
        return run

    def vf(self, *words, code=0):
        self._check(self._project.vf(*words, code=code))

    def _check(self, output):
        texts = {"the output": output}
        for path in self._project.path.rglob("*"):
            if path.is_file():
                texts[path] = text = path.read_text(errors="replace")
                for packed in re.findall(r"H4sI[\w+/=]+", text):  # the report's episodes
                    texts[path] += gzip.decompress(base64.b64decode(packed)).decode()
        found = {place: set(CANARY.findall(text)) for place, text in texts.items()}
        assert not {place: canaries for place, canaries in found.items() if canaries}


@pytest.fixture
def watched(project, provider, monkeypatch):
    pytest.importorskip("boto3")
    for name in VARIABLES:
        monkeypatch.setenv(name, f"canary-{name}-0123")
    monkeypatch.setenv("DATABASE_URL", "postgres://app:canary-database-0123@db.invalid/shop")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(project.path / "comment.md"))
    provider.script = repeat
    project.write("app.py", APP)
    variables = (*VARIABLES, "DATABASE_URL", "LATE_TOKEN")
    project.write("test_app.py", TESTS.format(clients=CLIENTS, variables=variables))
    project.write(
        "pyproject.toml",
        f"""
        [tool.vf.providers.unused]
        base_url = "{provider.url}"
        api_key_env = "NAMED"
        headers = {{ X-Pass = "${{HEADER}}" }}
        """,
    )
    return Watched(project)


@WORKERS
def test_no_file_or_output_holds_a_credential(watched, project, provider, monkeypatch, workers):
    first = watched.run(*workers, "--vf-accept")
    sent = " ".join(f"{call.http.url} {call.http.headers} {call.body}" for call in provider.calls)
    assert len(set(CANARY.findall(sent))) == 36  # the provider gets them unchanged
    assert "[redacted]" in (project.path / "baseline.json").read_text()

    monkeypatch.setenv("PROMPT", "changed")
    miss = watched.run(*workers, "--vf-cache-mode=offline", code=1)
    assert "The cache has no reply" in miss.out

    shutil.rmtree(project.path / "cache")
    provider.script = echo_everything
    refused = watched.run(*workers, "--vf-baseline=baseline.json", code=1)
    assert "x-gateway-key: [redacted]" in refused.out.lower()
    assert "test_client[responses] - openai.AuthenticationError" in refused.out

    if not workers:
        for run in (first, refused):
            watched.vf("show", run.folder, "test_variables")
            watched.vf("view", run.folder, "--out=report.html")
        watched.vf("compare", "--markdown", "baseline.json", first.folder)
        for kind in ("csv", "recording", "sft", "otlp"):
            watched.vf("export", first.folder, f"--as={kind}")
        watched.vf("export", first.folder, "--as=atif", "--out=trajectories")


def test_a_fork_with_dummy_keys_hits_the_cache(watched, provider, monkeypatch):
    watched.run()
    calls = len(provider.calls)
    monkeypatch.setenv("FORK", "1")
    for name in VARIABLES:
        monkeypatch.setenv(name, "dummy")
    run = watched.run("--vf-cache-mode=offline")
    assert len(provider.calls) == calls
    assert [episode["rewards"]["passed"]["score"] for episode in run.episodes] == [1] * (len(CLIENTS) + 1)
