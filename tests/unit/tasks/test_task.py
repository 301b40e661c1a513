import pytest
from pydantic import ValidationError

import pytest_vf as vf
from pytest_vf.tasks.former.scorer import reward_code
from pytest_vf.tasks.hooks import hooks_of
from pytest_vf.tasks.loader import select
from pytest_vf.tasks.task import cluster_of


class Problem(vf.Task):
    answer: str = ""

    @vf.reward
    def right(self, trace):
        return trace.last_reply == self.answer


def ids(tasks, count=None, seed=None):
    class Tasks(vf.Taskset):
        def load(self):
            return tasks

    return [task.id for task in select(Tasks(name="Tasks"), count, seed).tasks]


def test_the_hash_algorithm_is_fixed():
    # sha256 of {"answer":"2","prompt":"1+1 \u00e9"}
    assert Problem(prompt="1+1 \xe9", answer="2").hash == "b7e31b8067ea64c0"


def test_prompt_experiments_keep_the_hash():
    dressed = Problem(prompt="a", system_prompt="b", tags=["c"], sandbox={"image": "d"})
    assert dressed.hash == Problem(prompt="a").hash != Problem(prompt="a", answer="e").hash


def test_an_inserted_row_changes_no_other_id_and_reshuffles_nothing():
    tasks = [Problem(prompt=text) for text in "abcdefb"]
    more = [Problem(prompt="new"), *tasks]
    assert ids(more)[1:] == ids(tasks)
    assert ids(tasks)[-1] == ids(tasks)[1] + "-2"
    assert [name for name in ids(more, seed=1) if name != more[0].id] == ids(tasks, seed=1) != ids(tasks)


def test_only_the_tasks_that_are_needed_are_loaded():
    def lazily():
        yield from (Problem(id=n, prompt="x") for n in range(3))
        raise AssertionError("loaded too far")

    assert ids(lazily(), count=2) == ["0", "1"]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "has no tasks"),
        ([Problem(id=1, prompt="a"), Problem(id="1", prompt="b")], "Ids must be unique"),
        ([{"prompt": "a"}], "not a vf.Task"),
        ([Problem(answer="1")], "has no prompt"),
    ],
)
def test_a_bad_taskset(tasks, message):
    with pytest.raises(vf.DataError, match=message):
        ids(tasks)


def test_a_task_may_put_off_the_build_of_its_schema():
    class Late(Problem, defer_build=True):
        hint: str = ""

    assert [hook.name for hook in hooks_of(Late).rewards] == ["right"]


def test_an_unknown_keyword_is_refused():
    with pytest.raises(ValidationError, match="anser"):
        Problem(prompt="a", anser="b")


def test_the_scorer_follows_code_and_helpers_but_not_comments(project, monkeypatch):
    def scorer(name, limit, note):
        project.write(
            f"{name}.py",
            f"""
            import pytest_vf as vf
            LIMIT = {limit}
            def short(text): return len(text) < LIMIT
            class Brief(vf.Task):
                @vf.reward
                def brief(self, trace):
                    return short(trace.last_reply)  # {note}
            """,
        )
        monkeypatch.syspath_prepend(project.path)
        return reward_code([hooks_of(__import__(name).Brief)])

    assert scorer("one", 5, "a") == scorer("two", 5, "b") != scorer("three", 6, "a")


def test_a_task_needs_a_reward_of_its_own_or_from_config():
    with pytest.raises(vf.DataError, match="has no reward"):
        hooks_of(vf.Task).configured({}, None)


def test_a_cluster_is_not_content_unless_the_author_has_a_use_of_their_own_for_the_name():
    class Labelled(Problem):
        cluster: int

    class Rewarded(Problem):
        @vf.reward
        def cluster(self, trace):
            return True

    assert Problem(prompt="a", cluster=7).id == Problem(prompt="a").id
    assert Labelled(prompt="a", cluster=7).id != Labelled(prompt="a", cluster=8).id
    tasks = [Problem(cluster=7), Problem(cluster=""), Labelled(cluster=7), Rewarded()]
    assert list(map(cluster_of, tasks)) == ["7", None, None, None]
    assert {hook.name for hook in hooks_of(Rewarded).rewards} == {"right", "cluster"}
