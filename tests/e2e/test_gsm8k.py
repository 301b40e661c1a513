import json

from support.project import DATA, REPO

SOLVED = {"6b_finetuning": 286, "175b_finetuning": 458, "6b_verification": 515, "175b_verification": 742}


def test_every_verdict_equals_the_published_label(with_gsm8k):
    run = with_gsm8k.run("-q", *(f"--vf-model=replay:{system}" for system in SOLVED))
    rows = map(json.loads, (DATA / "gsm8k/example_model_solutions.jsonl").read_text().splitlines())
    labels = {(f"replay:{name}", row["question"]): row[name]["is_correct"] for row in rows for name in SOLVED}
    verdicts = {(e["model"], e["task"]["data"]["prompt"]): e["status"] == "solved" for e in run.episodes}
    assert len(verdicts) == 5276
    assert verdicts == labels
    assert [cell["solved"] for cell in run.summary["cells"]] == list(SOLVED.values())


def test_the_default_under_eight_workers(with_gsm8k):
    run = with_gsm8k.run("-n", "8")
    assert (run.cell["solved"], len(run.episodes)) == (742, 1319)
    assert "0.563  0.536 to 0.589" in run.out


def test_the_sample_is_named_so_and_its_own_solutions_score(gsm8k, model):
    rows = map(json.loads, (REPO / "environments/gsm8k/sample.jsonl").read_text().splitlines())
    worked = {row["question"]: row["answer"] for row in rows}
    model.script = lambda call: worked[call.prompt]
    run = gsm8k.run(*model.flags, "--vf-set=taskset.split=sample")
    assert (run.cell["taskset"], run.cell["solved"]) == ("sample (not GSM8K)", 20)
    assert "needs a model" in gsm8k.run("--vf-set=taskset.split=sample", code=4).out


def test_a_failed_download_says_what_to_do(gsm8k, model, monkeypatch):
    source = gsm8k.path / "environments/gsm8k/taskset.py"
    source.write_text(source.read_text().replace("https://raw.githubusercontent.com", model.url))
    monkeypatch.setenv("VF_DATA_DIR", str(gsm8k.path / "data"))
    out = gsm8k.run(code=2).out
    assert f"Put that file at {gsm8k.path}/data/gsm8k/test.jsonl" in out
    assert "--vf-set=taskset.split=sample" in out


def test_gates_on_the_published_systems(with_gsm8k):
    def gate(system, baseline, *flags, code=0):
        return with_gsm8k.run(
            "-q", f"--vf-model=replay:{system}", f"--vf-baseline={baseline}", *flags, code=code
        )

    with_gsm8k.run("-q", "--vf-model=replay:6b_verification", "--vf-out=small")
    found = gate("175b_finetuning", "small", "--vf-out=large", "-n", "2", code=1).gate
    assert (found["verdict"], found["lost"], found["gained"]) == ("regressed", 209, 152)
    assert gate("6b_verification", "large").gate["verdict"] == "pass"
    assert gate("175b_finetuning", "small", "--vf-tasks=100").gate["verdict"] == "inconclusive"
    assert gate("175b_verification", "large", "--vf-out=best").gate["verdict"] == "pass"
    for workers in ("0", "2"):
        run = gate("6b_finetuning", "best", "--vf-early-stop", "--vf-concurrency=16", "-n", workers, code=1)
        assert run.gate["verdict"] == "regressed"
        assert len(run.episodes) <= 130
