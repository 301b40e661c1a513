"""On the real cluster that scripts/cluster starts."""

import json
import re
import shutil
import signal
import subprocess
from secrets import token_hex

import pytest

from support import sandboxes
from support.project import REPO, blocks, wait_until
from support.remote import IN_A_SANDBOX, kill_with_its_cleanup_process, runs, start_and_hold

pytestmark = pytest.mark.large_install("a cluster")
IMAGE = f"--vf-set=runtimes.kubernetes.image={sandboxes.PYTHON}"


class Namespace:
    def __init__(self, name):
        self.name = name
        self.flags = ("-m", "kubernetes", IMAGE, f"--vf-set=runtimes.kubernetes.namespace={name}")

    def kubectl(self, *arguments, given=None):
        command = ["kubectl", f"--namespace={self.name}", *arguments]
        return subprocess.run(command, input=json.dumps(given), stdout=subprocess.PIPE, text=True).stdout

    @property
    def pods(self):
        found = json.loads(self.kubectl("get", "pods", "--output=json"))["items"]
        return {pod["metadata"]["name"]: pod for pod in found if "deletionTimestamp" not in pod["metadata"]}


@pytest.fixture
def namespace():
    sandboxes.kubernetes()
    own = Namespace(f"test-{token_hex(4)}")
    own.kubectl("create", "namespace", own.name)
    wait_until(lambda: own.kubectl("get", "serviceaccount", "default", "--ignore-not-found"))
    yield own
    own.kubectl("delete", "namespace", own.name, "--wait=false")


@pytest.mark.parametrize(
    "claim", [[], ["--vf-set=runtimes.kubernetes.volume_claim=programs"]], ids=["sent", "volume"]
)
def test_codex_gives_dockers_results(project, claim):
    sandboxes.kubernetes()
    shutil.copytree(REPO / "environments/fix_bug", project.path / "fix_bug")
    run = project.run(
        "fix_bug", "-m", "(kubernetes or docker) and codex", IMAGE, sandboxes.IMAGE_FLAG, *claim
    )
    scores = {cell["runtime"]: cell["scores"] for cell in run.summary["cells"]}
    assert (scores["kubernetes"], run.summary["cells"][0]["mean"]) == (scores["docker"], 1)
    assert ("sending the agent's program to each pod" in run.out) == (not claim)


@pytest.mark.parametrize(
    "how", [["--wait=false"], ["--force", "--grace-period=0"]], ids=["deleted", "forced"]
)
def test_a_deleted_pod_is_an_error(project, model, namespace, how):
    process = start_and_hold(project, model, *namespace.flags, count=1)
    model.script = lambda call: "wrong"
    namespace.kubectl("delete", "pod", *namespace.pods, *how)
    run = project.finish(process)
    [episode] = run.episodes
    assert (run.code, episode["reward"], episode["error"]["kind"]) == (1, None, "runtime")


def test_no_pod_outlives_a_killed_runner(project, model, namespace):
    process = start_and_hold(project, model, *namespace.flags)
    assert len(namespace.pods) == 2
    process.kill()
    wait_until(lambda: not namespace.pods)


def test_pods_end_without_the_cleanup_process_and_clean_removes_ours_alone(project, model, namespace):
    namespace.kubectl(
        "run", "theirs", f"--image={sandboxes.PYTHON}", "--image-pull-policy=Never", "--", "sleep", "inf"
    )
    kill_with_its_cleanup_process(start_and_hold(project, model, *namespace.flags))
    wait_until(lambda: [pod["status"]["phase"] for pod in namespace.pods.values()].count("Succeeded") == 2)
    where = f"--set=runtimes.kubernetes.namespace={namespace.name}"
    assert project.vf("doctor", where).count(": left over") == 2
    project.vf("clean", where)
    assert list(namespace.pods) == ["theirs"]


def test_the_cluster_ends_a_pod_at_its_lifetime_while_the_runner_is_frozen(project, model, namespace):
    flags = ("--vf-set=runtimes.kubernetes.lifetime=20", "--vf-set=runtimes.kubernetes.network=open")
    process = start_and_hold(project, model, *namespace.flags, *flags, count=1)
    process.send_signal(signal.SIGSTOP)
    wait_until(
        lambda: [pod["status"].get("reason") for pod in namespace.pods.values()] == ["DeadlineExceeded"], 120
    )
    model.script = lambda call: "wrong"
    process.send_signal(signal.SIGCONT)
    assert "`lifetime` of 20 s" in project.finish(process).episodes[0]["error"]["message"]


def test_a_policy_that_is_not_enforced_or_is_undone_is_refused(project, model, namespace):
    project.echoes(2, task=IN_A_SANDBOX)
    unenforced = Namespace("unenforced")
    assert "does not enforce network policies" in project.run(*model.flags, *unenforced.flags, code=1).out
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    policy = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "anywhere"}}
    namespace.kubectl("create", "--filename=-", given=policy | {"spec": spec})
    assert (
        "anywhere would let our pods connect out" in project.run(*model.flags, *namespace.flags, code=1).out
    )
    assert not model.calls
    project.run(*model.flags, *unenforced.flags, "--vf-set=runtimes.kubernetes.network=open")


def test_a_quota_is_waited_for_and_limits_hold(project, model, namespace):
    namespace.kubectl("create", "quota", "few", "--hard=pods=2")
    wait_until(lambda: "pods: 0/2" in namespace.kubectl("get", "quota"))
    project.echoes(4, task="sandbox: vf.Sandbox = vf.Sandbox(cpus=0.5, memory_mb=128)")
    limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null"
    model.script = lambda call: call.prompt if call.turn else runs(f"{limit}; ls /var/run/secrets")
    run = project.run(*model.flags, *namespace.flags, "--vf-harness=bash")
    assert (run.cell["mean"], "at a quota" in run.out, namespace.pods) == (1, True, {})
    seen = model.calls[-1].messages[-1]["content"]
    assert (str(128 << 20) in seen, "No such file" in seen) == (True, True)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (f"image={sandboxes.BUSYBOX}", "needs sh, python3"),
        ("image=No Name", "is invalid|InvalidImageName"),
        ("user=bo", "no user bo"),
    ],
)
def test_an_unfit_image_is_named_and_not_tried_again(project, model, namespace, setting, cause):
    project.echoes(3, task=IN_A_SANDBOX)
    flags = (f"--vf-set=runtimes.kubernetes.{one}" for one in (setting, "network=open"))
    run = project.run(*model.flags, *namespace.flags, *flags, "--vf-concurrency=1", code=1)
    [episode] = run.episodes
    assert re.search(cause, episode["error"]["message"])
    assert not namespace.pods


def test_the_docs_settings_pass_the_restricted_pod_security_standard(project, model, namespace):
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    project.echoes(1, task=IN_A_SANDBOX)
    assert "violates PodSecurity" in project.run(*model.flags, *namespace.flags, code=1).out
    [settings] = (one for one in blocks("docs/how-to/remote-sandboxes.md", "toml") if "runAsNonRoot" in one)
    project.write("vf.toml", settings)
    assert project.run(*model.flags, *namespace.flags, "--vf-config=vf.toml").cell["mean"] == 1
