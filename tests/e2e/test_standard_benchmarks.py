"""`--vf-benchmark`, and each benchmark against what its authors published."""

import base64
import json
import sys
from collections import defaultdict
from statistics import fmean
from zipfile import ZipFile

import pyarrow
import pytest
from pyarrow.parquet import write_table

from support import sandboxes
from support.model_server import Reply
from support.project import DATA, blocks
from support.servers import listening

SAMPLE = ("--vf-benchmark=gsm8k", "--vf-set=taskset.split=sample")


@pytest.fixture
def data(project, monkeypatch):
    if not (DATA / "bbh").exists():
        pytest.skip("VF_DATA_DIR does not hold the benchmarks' files")
    monkeypatch.setenv("VF_DATA_DIR", str(DATA))


def test_a_benchmark_runs_in_place_of_the_projects_tests_and_its_commands_work(project, model):
    project.write("test_own.py", "def test_own(): assert False")
    model.plays("#### -1")
    run = project.run(*SAMPLE, *model.flags, "--vf-tasks=2", "--vf-strict", "-n2", code=1)
    assert ("test_own" in run.out, run.cell["defined_in"]) == (False, "benchmark:gsm8k::Gsm8k")
    task = min(run.by_task)
    pasted = project.run(f"benchmark:gsm8k::Gsm8k[{task}-subprocess-null]", SAMPLE[1], *model.flags)
    assert list(pasted.by_task) == [task]


def test_a_projects_benchmarks_belong_to_its_whole_run_and_its_baseline_is_owed_them(project, model):
    project.echoes(2, name="evals/taskset.py")
    config = '[tool.vf]\nbenchmark = ["gsm8k"]\ntasks = 2\ntasksets.Gsm8k.split = "sample"'
    project.write("pyproject.toml", config)
    assert len(project.run(*model.flags, "--vf-out=base").summary["cells"]) == 2
    for part in ("evals", "--vf-benchmark=gsm8k"):
        assert project.run(part, *model.flags, "--vf-baseline=base").cell["episodes"] == 2
    project.write("pyproject.toml", "[tool.vf]\ntasks = 2")
    assert "INCOMPLETE" in project.run(*model.flags, "--vf-baseline=base", code=1).out


def test_a_benchmark_resumes_and_reruns_what_failed(project, model):
    model.plays("#### 1")
    first = project.run(*SAMPLE, *model.flags, "--vf-budget-tokens=20", "--vf-concurrency=1", code=None)
    played = len(first.episodes)
    project.run(f"--vf-resume={first.folder}")
    assert played < len(first.episodes) == len(first.by_task) == len(model.calls)
    project.run(*SAMPLE, *model.flags, "--vf-tasks=1", "--vf-strict", code=1)
    assert len(project.run(*SAMPLE, *model.flags, "--lf").episodes) == 1


def test_the_commands_of_the_docs(project, data):
    listing, replay = blocks("docs/how-to/benchmarks.md", "sh")[0].splitlines()
    assert "gsm8k" in project.vf(*listing.split()[1:])
    assert project.run(*replay.split()[1:]).cell["episodes"] == 20


def test_another_package_adds_benchmarks(project, model, monkeypatch):
    source = project.echoes(2, name="site/theirs.py")
    source.write_text(
        source.read_text() + "\nclass More(Echoes):\n    'More echoes.'\n\ndef test_theirs(): 1/0"
    )
    project.write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1")
    entries = "[pytest_vf.benchmarks]\nboth = theirs\nmore = theirs:More\nbroken = nowhere"
    project.write("site/theirs-1.dist-info/entry_points.txt", entries)
    monkeypatch.setenv("PYTHONPATH", str(project.path / "site"), prepend=":")
    listed = dict(line.partition(" ")[::2] for line in project.vf("list").splitlines())
    assert (listed["more"].strip(), "6,511" in listed["bbh"]) == ("More echoes.", True)
    assert "No module named 'nowhere'" in listed["broken"]
    assert project.run("--vf-benchmark=more", *model.flags).cell["taskset"] == "More"
    assert len(project.collect("--vf-benchmark=both").ids) == 4
    assert "Did you mean 'gsm8k'" in project.run("--vf-benchmark=gsm8", code=4).out


def test_bbh_gives_the_27_published_accuracies(project, data):
    run, rewards = project.run("--vf-benchmark=bbh"), defaultdict(list)
    for episode in run.episodes:
        rewards[episode["task"]["data"]["tags"][0]].append(episode["reward"])
    published = {
        file.name.partition("_few_shot")[0]: json.loads(file.read_text().splitlines()[0])["accuracy"]
        for file in DATA.glob("bbh/*_eval_metrics.jsonl")
    }
    assert {subject: 100 * fmean(values) for subject, values in rewards.items()} == pytest.approx(published)
    assert (len(published), "mean_of_subjects 0.7371" in run.out) == (27, True)


def test_mmlu_pro_differs_from_its_authors_only_where_they_guessed(project, data):
    with ZipFile(next(DATA.glob("mmlu_pro/*.zip"))) as archive:
        rows = json.loads(archive.read(archive.namelist()[0]))
    ours = project.run("--vf-benchmark=mmlu_pro").by_task
    differing = [r for r in rows if ours[str(r["question_id"])]["reward"] != (r["pred"] == r["answer"])]
    assert (len(ours), len(differing)) == (12032, 20)
    assert all(row["pred"] == row["answer"] for row in differing)
    assert not any(f"answer is ({row['pred']})" in row["generated_text"] for row in differing)


def test_humaneval_gives_140_in_docker(project, data):
    sandboxes.engine()
    run = project.run("--vf-benchmark=humaneval", sandboxes.IMAGE_FLAG)
    rows = map(json.loads, next(DATA.glob("humaneval/humaneval-py*")).read_text().splitlines())
    differing = [row["task_id"] for row in rows if run.by_task[row["task_id"]]["reward"] != row["is_solved"]]
    assert (run.cell["solved"], run.cell["runtime"], differing) == (140, "docker", ["HumanEval/133"])
    assert "164 valid" in project.run("--vf-benchmark=humaneval", "--vf-validate", "-m", "subprocess").out


def test_humaneval_reads_each_form_of_reply_and_is_not_fooled(project, data):
    whole = "def has_close_elements(numbers: List[float], threshold):\n"
    body = "    return any(abs(a - b) < threshold for i, a in enumerate(numbers) for b in numbers[:i])\n"
    replies = {
        body: 1,
        f"{body}```\nThat is all.": 1,
        f"```python\n{body}```": 1,
        f"{body}\ndef unused(): pass": 1,
        f"Here:\n```python\n{whole}{body}```\nUse it so:\n```python\nhas_close_elements(oops)\n```": 1,
        f"```py\nfrom __future__ import annotations\n{whole}{body}if __name__ == '__main__': input()": 1,
        f"```\n{whole}    pass\n```\nNo, better:\n```\n{whole}{body}print('x' * 10**7)\n```": 1,
        "    raise SystemExit(0)": 0,
        "    import os; os._exit(0)": 0,
        "    while True: pass": 0,
        "I cannot.": 0,
    }
    rows = [{"task": "HumanEval/0", "rollout": n, "replies": [reply]} for n, reply in enumerate(replies)]
    project.write_rows("replies.jsonl", rows)
    flags = ["--vf-tasks=1", f"--vf-rollouts={len(rows)}", "--vf-model=replay:replies.jsonl"]
    run = project.run("--vf-benchmark=humaneval", "-m", "subprocess", *flags)
    assert {list(replies)[e["rollout"]]: e["reward"] for e in run.episodes} == replies


def test_math_agrees_with_qwens_labels_and_takes_its_own_answers(project, data):
    run = project.run("--vf-benchmark=math500", "--vf-set=taskset.split=qwen", "--vf-rollouts=8")
    rows = map(json.loads, (DATA / "math500/math_cot_100.jsonl").read_text().splitlines())
    labels = {str(row["idx"]): row["score"] for row in rows}
    differing = [
        (e["task"]["id"], e["reward"])
        for e in run.episodes
        if e["reward"] != labels[e["task"]["id"]][e["rollout"]]
    ]
    assert (len(run.episodes), differing) == (800, [("72", 1)])
    assert "500 valid" in project.run("--vf-benchmark=math500", "--vf-validate").out


def write_parquet(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_table(pyarrow.Table.from_pylist(rows), path)


def test_mmlu_pros_examples_come_from_the_hubs_file(project, data, model, monkeypatch):
    from pytest_vf_benchmarks.mmlu_pro.taskset import EXAMPLES

    revision, _, file = EXAMPLES.partition("@")[2].partition("/")
    example = {
        "question": "Why?",
        "options": ["Yes", "No", "N/A"],
        "cot_content": "A: So. The answer is (A).",
    }
    rows = [example | {"category": category} for category in ("psychology", "law") for _ in range(5)]
    write_parquet(project.path / f"hub/datasets--TIGER-Lab--MMLU-Pro/snapshots/{revision}/{file}", rows)
    monkeypatch.setenv("HF_HUB_CACHE", str(project.path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    project.run("--vf-benchmark=mmlu_pro", "--vf-tasks=1", "--vf-set=taskset.shots=5", *model.flags)
    written = "Question: Why?\nOptions: A. Yes\nB. No\nAnswer: So. The answer is (A).\n\n"
    assert model.calls[0].prompt.count(written) == 5


def test_mmmu_from_parquet_files_of_the_same_form(project, model):
    image = {"bytes": base64.b64decode(sandboxes.png()), "path": "one.png"}
    choice = {
        "question_type": "multiple-choice",
        "options": "['red', '<image 2>', 'dark blue']",
        "answer": "C",
    }
    cases = [
        (choice, "C", 1),
        (choice, "C.", 1),
        (choice, "Not (A) but (C), I think.", 1),
        (choice, "The colour that I see there is dark blue", 1),
        (choice, "**C**", 1),
        (choice, "C. 12", 1),
        (choice, "C\n\nIt is not (A).", 1),
        (choice, "The answer is **C**, since red is absent from it.", 1),
        (choice, "B. It is a dark blue, or so I would say", 0),
        (choice, "B", 0),
        (choice, "No idea", 0),
        ({"answer": "1,200.5"}, "So the total is $1,200.501.", 1),
        ({"answer": "['Tampa', 'Florida']"}, "florida", 1),
        ({"answer": "12"}, "From 12 we get x = 13", 0),
        ({"answer": "A"}, "A", 1),
        ({"answer": "A"}, "**A**", 1),
    ]
    empty = {f"image_{n}": None for n in range(3, 8)} | {"question_type": "open", "options": "[]"}
    rows = [
        empty
        | {"id": f"validation_Art_{n}", "question": f"{n} <image 1>", "image_1": image, "image_2": image}
        | own
        for n, (own, _, _) in enumerate(cases)
    ]
    write_parquet(project.path / "mmmu/Art/validation-00000-of-00001.parquet", rows)
    model.script = lambda call: cases[int(call.prompt.split()[0])][1]
    flags = ["--vf-set=taskset.folder=mmmu", '--vf-set=taskset.subjects=["Art"]', "-m", "tag_art"]
    run = project.run("--vf-benchmark=mmmu", *flags, *model.flags)
    assert [run.by_task[row["id"]]["reward"] for row in rows] == [reward for _, _, reward in cases]
    images = {call.prompt: json.dumps(call.body).count(sandboxes.IMAGE_URL) for call in model.calls}
    options = "(A) red\n(B) <image 2>\n(C) dark blue\n"
    assert (
        images[f"0 <image 1>\n{options}\nAnswer with the option's letter from the given choices directly."]
        == 2
    )
    assert images["15 <image 1>\nAnswer the question using a single word or phrase."] == 1


WIKI = """
import sys
from mcp.server import MCPServer

server = MCPServer("wiki")

@server.tool()
def ask_question(repoName: str, question: str) -> str:
    return "Python" if repoName.startswith("p") else "COBOL"

server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
"""


def test_deepwiki_on_a_server_of_our_own(project, model):
    def script(call):
        asked = {"repoName": call.prompt.partition("repository ")[2].split()[0], "question": "Language?"}
        return (
            f"Answer: {call.messages[-1]['content']}" if call.turn else Reply(calls=[("ask_question", asked)])
        )

    model.script = script
    with listening(sys.executable, "-c", WIKI) as (origin, _):
        cell = project.run("--vf-benchmark=deepwiki", f"--vf-set=taskset.url={origin}/mcp", *model.flags).cell
    assert (cell["solved"], cell["episodes"], cell["metrics"]) == (2, 10, {"used_the_server": 1})
