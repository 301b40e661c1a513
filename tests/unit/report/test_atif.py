import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_vf.cli import main
from pytest_vf.records.messages import ProviderCall
from pytest_vf.report.atif import as_atif, for_a_verifier
from pytest_vf.report.interchange import branches_of
from support.exported import (
    PIXEL,
    awkward,
    calls,
    delegating,
    episode_of,
    result,
    says,
    trace_of,
    user,
    varied,
    write_run,
)
from support.project import REPO


def files_of(trace):
    return {path.partition("/")[2]: data for path, data in as_atif([episode_of(trace)], "run")}


def trajectory_of(trace):
    return json.loads(files_of(trace)["trajectory.json"], parse_constant=pytest.fail)


def results_of(step):
    return step.get("observation", {"results": []})["results"]


def test_a_trajectory_has_tools_images_and_its_subagent():
    files = files_of(delegating())
    trajectory = json.loads(files["trajectory.json"])
    system, asked, first, second, last = trajectory["steps"]
    assert (system["source"], asked["source"], first["source"]) == ("system", "user", "agent")
    image = asked["message"][1]
    assert (image["source"]["media_type"], files[image["source"]["path"]]) == ("image/png", PIXEL)
    assert (first["timestamp"], first["reasoning_content"]) == (
        "2026-09-21T14:13:20+00:00",
        "I will delegate.",
    )
    assert first["tool_calls"] == [{"tool_call_id": "a", "function_name": "tool_a", "arguments": {"n": 1}}]
    assert first["metrics"] == {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "cached_tokens": 2,
        "cost_usd": 0.25,
    }
    [subagent] = trajectory["subagent_trajectories"]
    named = [{"trajectory_id": subagent["trajectory_id"]}]
    assert results_of(first) == [
        {"source_call_id": "a", "content": "One pixel.", "subagent_trajectory_ref": named}
    ]
    assert [(step["message"], step.get("is_copied_context")) for step in subagent["steps"]] == [
        ("Be brief.", True),
        ("Count the pixels.", None),
        ("", None),
        ("One.", None),
    ]
    assert results_of(second) == [
        {"source_call_id": "b", "content": "No such file.", "extra": {"is_error": True}},
        {"source_call_id": "c", "content": [image]},
    ]
    assert last["tool_calls"][0]["extra"] == {"run_by": "provider"}
    assert results_of(last) == [{"source_call_id": "p", "content": "A colour."}]
    assert [one["final_metrics"]["total_cost_usd"] for one in (trajectory, subagent)] == [1.25, 0.5]
    assert trajectory["agent"]["tool_definitions"][0]["function"]["name"] == "tool_a"


ASKED = [user("Go."), calls("a")]
DONE = [*ASKED, result("a"), says("Done.")]
ONE = [user("One."), calls("x")]
OTHER = [user("Other."), says("Fine.")]


@pytest.mark.parametrize(
    ("conversations", "callers"),
    [
        pytest.param([ASKED, OTHER, DONE], [None, 1], id="while-a-tool-ran"),
        pytest.param([OTHER, ASKED, DONE], [None, None], id="before"),
        pytest.param([ASKED, DONE, OTHER], [None, None], id="after"),
        pytest.param([ASKED, OTHER], [None, None], id="no-result"),
        pytest.param([ASKED, ONE, DONE, [*ONE, result("x"), says()]], [None, None], id="outlasts-the-tool"),
        pytest.param([ASKED, ONE, OTHER, [*ONE, result("x"), says()], DONE], [None, 1, 1], id="two-at-once"),
        pytest.param([ASKED, OTHER, [user("Edited."), *DONE[1:]]], [None, 1, None], id="rewritten-history"),
    ],
)
def test_only_what_happens_within_a_tool_call_is_a_subagent(conversations, callers):
    assert [branch.caller for branch in branches_of(trace_of(*conversations))] == callers


def test_the_steps_keep_what_came_before_a_retry_or_a_compaction():
    steps = trajectory_of(trace_of(ASKED, DONE, [*DONE[:3], says("Again.")], OTHER))["steps"]
    assert [(step["message"], step.get("extra", {}).get("follows_step")) for step in steps] == [
        ("Go.", None),
        ("", None),
        ("Done.", None),
        ("Again.", 2),
        ("Other.", 0),
        ("Fine.", None),
    ]


def test_a_subagent_is_not_assigned_to_one_of_several_calls():
    both = [user("Go."), calls("a", "b")]
    step = trajectory_of(trace_of(both, OTHER, [*both, result("a"), result("b"), says()]))["steps"][1]
    kinds = [(one.get("source_call_id"), "subagent_trajectory_ref" in one) for one in results_of(step)]
    assert kinds == [("a", False), ("b", False), (None, True)]


def test_a_providers_call_that_ends_in_a_later_reply_is_one_call():
    begun = ProviderCall(id="p", name="search", arguments="{}")
    ended = begun.model_copy(update={"is_continued": True, "result": "Found."})
    first = [user("Go."), says("Wait.", provider_calls=[begun])]
    _, one, other = trajectory_of(trace_of(first, [*first, says("Done.", provider_calls=[ended])]))["steps"]
    assert (len(one["tool_calls"]), results_of(one)[0]["content"], "tool_calls" in other) == (
        1,
        "Found.",
        False,
    )


def test_what_atif_cannot_hold_is_still_there():
    lost, _, example, asked, broken, infinite = trajectory_of(awkward())["steps"]
    assert (lost["source"], results_of(lost)) == ("system", [{"content": "ok"}])
    assert (example["is_copied_context"], "metrics" in example) == (True, False)
    text, linked, *others = asked["message"]
    assert (text["text"], linked["source"]["media_type"]) == ("half ? of a pair", "image/jpeg")
    words = ["/unknown]", "not valid base64", "[image/bmp: ", ".pdf]", "file-1", "[audio/mpeg: ", "a.mp4"]
    assert all(word in part["text"] for word, part in zip(words, others, strict=True))
    assert broken["tool_calls"][0]["arguments"] == {"invalid_json": "{"}
    assert list(infinite["tool_calls"][0]["arguments"].values()) == ["Infinity"]


def test_a_verifier_gets_no_secret(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-that-no-verifier-may-see")
    trace = trace_of([user("Go."), says("It is sk-that-no-verifier-may-see")])
    assert b"It is [redacted]" in for_a_verifier(trace, "bash")["trajectory.json"]


def test_a_verifier_finds_a_subagents_calls_among_the_steps():
    trajectory = json.loads(for_a_verifier(delegating(), "bash")["trajectory.json"])
    steps = [step for step in trajectory["steps"] if step["source"] == "agent"]
    ids = [" ".join(call["tool_call_id"] for call in step.get("tool_calls", ())) for step in steps]
    assert ids == ["a", "s", "", "b c", "p"]
    assert [step["extra"].get("is_sidechain") for step in steps] == [None, True, True, None, None]
    assert "subagent_trajectories" not in trajectory


PROMPTS = st.lists(st.sampled_from([user("A"), user("B"), calls("a"), result("a"), result("b")]), min_size=1)


@given(st.lists(st.tuples(PROMPTS, st.sampled_from([says("C"), calls("a"), calls("a", "b")])), max_size=6))
def test_any_graph_gives_each_call_one_step_and_no_loose_reference(exchanges):
    root = trajectory_of(trace_of(*([*prompt, reply] for prompt, reply in exchanges)))
    subagents = root.get("subagent_trajectories", [])
    steps = [step for one in (root, *subagents) for step in one["steps"]]
    assert sum(step.get("llm_call_count", 0) for step in steps) == len(exchanges)
    named = []
    for step in steps:
        ids = {None, *(call["tool_call_id"] for call in step.get("tool_calls", ()))}
        for one in results_of(step):
            assert one.get("source_call_id") in ids
            named += [ref["trajectory_id"] for ref in one.get("subagent_trajectory_ref", ())]
    assert sorted(named) == sorted(one["trajectory_id"] for one in subagents)


def test_the_command_writes_a_folder_for_each_episode(tmp_path, capsys):
    command = ["export", write_run(tmp_path / "run", varied()), "--as=atif", f"--out={tmp_path / 'out'}"]
    assert main(command) == 0
    _, broken, rich, app = sorted((tmp_path / "out").iterdir())
    scored, judge = (
        json.loads((rich / name).read_text()) for name in ("trajectory.json", "trajectory-2.json")
    )
    assert (scored["agent"]["name"], judge["agent"]["name"]) == ("bash", "judge")
    assert scored["session_id"] == judge["session_id"]
    assert (scored["extra"]["task"], scored["extra"]["rewards"]["right"]["score"]) == ("delegating", 1)
    assert [file.read_bytes() for file in rich.glob("trajectory-media/*")] == [PIXEL]
    extra = json.loads((broken / "trajectory.json").read_text())["extra"]
    assert (extra["status"], extra["error"]["message"], "reward" in extra) == ("error", "No image.", False)
    assert json.loads((app / "trajectory.json").read_text())["extra"]["answer"] == "Sorry!"
    assert (main(command), main(command[:-1])) == (4, 4)
    assert ["in use" in line for line in capsys.readouterr().err.splitlines()] == [True, False]


@pytest.mark.parametrize("name", ["format_1", "format_1_eval_tests"])
def test_an_older_run_has_no_timestamps(tmp_path, name):
    assert main(["export", str(REPO / "tests/stored" / name / "run"), "--as=atif", f"--out={tmp_path}"]) == 0
    steps = [step for file in tmp_path.glob("*/*.json") for step in json.loads(file.read_text())["steps"]]
    assert {"timestamp" in step for step in steps if step["source"] == "agent"} == {False}
