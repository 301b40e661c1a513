"""A real model, in a child process that ends with the run."""

import psutil
import pytest

from support.project import wait_until

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def weights():
    pytest.importorskip("mistralrs", reason="the extra `local` is not installed")
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(REPO, allow_patterns=["*.json", "*.safetensors"])
    except Exception as error:
        pytest.skip(f"{REPO} cannot be downloaded: {error}")


def engines_under(process):
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if "pytest_vf.models.local_server" in child.cmdline()]


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


@pytest.fixture
def capitals(project):
    project.write(
        "taskset.py",
        """
        import pytest_vf as vf
        class Capital(vf.Task):
            @vf.reward
            def named(self, trace): return self.id in trace.last_reply
        class Capitals(vf.Taskset):
            def load(self):
                for city, land in {"Paris": "France", "Rome": "Italy"}.items():
                    yield Capital(id=city, prompt=f"What is the capital of {land}?")
        """,
    )
    return project


def test_workers_share_one_engine(weights, capitals):
    sampling = ("--vf-set=sampling.temperature=0", "--vf-set=sampling.max_tokens=12")
    process = capitals.start(f"--vf-model=local:{weights}", *sampling, "-n", "2", "--vf-out=run")
    wait_until((capitals.path / "run/config.json").exists, 180)
    [engine] = engines_under(process)
    run = capitals.finish(process)
    assert (run.code, run.cell["solved"]) == (0, 2)
    assert run.cell["usage"]["output_tokens"] > 4
    assert is_gone(engine)


def test_the_engine_ends_when_the_run_is_killed(weights, capitals):
    process = capitals.start(f"--vf-model=local:{weights}", "--vf-rollouts=50", "--vf-out=run")
    wait_until((capitals.path / "run/config.json").exists, 180)
    [engine] = engines_under(process)
    process.kill()
    assert wait_until(lambda: is_gone(engine))
