import os
import shutil
from pathlib import Path

import certifi
import pytest
from hypothesis import HealthCheck, settings

from support.apps import OFFLINE
from support.hosted.client import StandIns
from support.model_server import ModelServer
from support.project import DATA, REPO, Project
from support.suite import Suite

collect_ignore = ["stored"]
IN_CI = bool(os.environ.get("CI"))

# No test may reach a cluster or a platform that the developer is signed in to.
for name in [name for name in os.environ if name.startswith(("MODAL_", "E2B_", "PRIME_API", "KUBERNETES_"))]:
    del os.environ[name]
os.environ["KUBECONFIG"] = os.environ.get("VF_TEST_KUBECONFIG", os.devnull)
os.environ["MODAL_CONFIG_PATH"] = str(REPO / "tests/absent.toml")

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path_factory, monkeypatch):
    """An empty folder in which to run real pytest, with none of this machine's keys or settings.

    Not pytester, which unloads the modules that a test was the first to import.
    """
    for name in list(os.environ):
        if name.startswith(
            ("VF_", "OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_", "GITHUB_", "PYTEST_XDIST")
        ) and name not in ("VF_DATA_DIR", "VF_TEST_KUBECONFIG"):
            monkeypatch.delenv(name)
    monkeypatch.setenv(
        "PYTEST_ADDOPTS",
        "-p no:hypothesispytest -p no:anyio -p no:asyncio -p no:platformdirs -p no:huggingface_hub",
    )
    monkeypatch.setenv("PYTEST_DEBUG_TEMPROOT", str(tmp_path_factory.mktemp("inner")))
    monkeypatch.setenv("PY_COLORS", "0")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each run compiles the package anew
    project = Project(tmp_path_factory.mktemp("project"))
    monkeypatch.chdir(project.path)
    yield project
    project.end_processes()


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def one_authority(tmp_path, monkeypatch):
    """Each client of an SDK loads every trusted certificate, which takes longer than its calls."""
    first, end, _ = Path(certifi.where()).read_text().partition("-----END CERTIFICATE-----")
    (file := tmp_path / "authority.pem").write_text(first + end)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))


@pytest.fixture(scope="session")
def stand_ins():
    with StandIns() as servers:
        yield servers


@pytest.fixture
def stand_in(stand_ins, monkeypatch):
    """Takes a platform's name, points its SDK at a server of ours, and gives that server's controls."""
    return lambda name: stand_ins.use(name, monkeypatch.setenv)


@pytest.fixture
def provider(project, model, monkeypatch):
    """The scripted server, where an app's own SDKs will look for their providers."""
    own = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1")}
    own |= {"GOOGLE_GEMINI_BASE_URL": own["ANTHROPIC_BASE_URL"], "GOOGLE_API_KEY": "dummy"}
    for name, value in (own | {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"} | OFFLINE).items():
        monkeypatch.setenv(name, value)
    return model


@pytest.fixture
def suite(project, provider):
    return Suite(project, provider)


@pytest.fixture
def gsm8k(project):
    shutil.copytree(REPO / "environments/gsm8k", project.path / "environments/gsm8k")
    return project


@pytest.fixture
def with_gsm8k(gsm8k, monkeypatch):
    if not (DATA / "gsm8k/example_model_solutions.jsonl").exists():
        pytest.skip("VF_DATA_DIR does not hold the GSM8K files")
    monkeypatch.setenv("VF_DATA_DIR", str(DATA))
    return gsm8k


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI every real part is there, so a skip means that something is not being tested."""
    report = yield
    if report.skipped and IN_CI and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[2]}"
    return report
