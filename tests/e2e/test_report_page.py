import re
import shutil

from playwright.sync_api import expect

from support.browser import clipped, opened, row_of
from support.model_server import Reply, error
from support.project import REPO


def test_a_comparison_by_keyboard(project):
    path = project.echoes(120)
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=str(n), tags=['odd'] * (n % 2)"))
    project.run(project.answers("a", range(100), 120), "--vf-out=old")
    project.run(project.answers("b", range(20, 103), 120))
    project.vf("view", "--baseline=old", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        rows = page.locator(".list tbody tr")
        expect(page.locator(".gate")).to_contain_text("regressed")
        expect(page.locator(".tags")).to_contain_text("odd0.833 → 0.683")
        assert [row.split()[1][:4] for row in rows.all_inner_texts()[:24]] == ["lost"] * 20 + ["gain"] * 3 + [
            "unso"
        ]
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(100)
        page.get_by_role("button", name="gained 3").click()
        page.keyboard.press("/")
        page.keyboard.type("t10")
        expect(page.locator("[aria-busy=false] tbody tr")).to_have_count(3)
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        expect(page.locator(".side .assistant .text")).to_have_text(["no", "100"])
        page.keyboard.press("ArrowRight")
        expect(page.locator(".side .assistant .text")).to_have_text(["no", "101"])
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_be_hidden()
        expect(rows.nth(1).get_by_role("button")).to_be_focused()
        page.keyboard.press("ArrowDown")
        expect(rows.nth(2).get_by_role("button")).to_be_focused()
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    assert oddities == []


def test_what_a_model_or_a_task_says_stays_text(project, model):
    markup = f'</script><!--<script>alert(1)</script><img src="{model.url}/x">'
    hostile = f"{markup}![a]({model.url}/y) =1+1 {{{{data}}}}"
    linked = [{"type": "image_url", "image_url": {"url": f"{model.url}/z.png"}}]
    path = project.echoes(2)
    fields = f"id={hostile!r} + str(n), tags=[{hostile!r}], prompt=[str(n), *{linked!r}]"
    path.write_text(path.read_text().replace('id=f"t{n}", prompt=str(n)', fields))
    model.script = lambda c: (
        error(400, hostile) if c.prompt == "1" else Reply(hostile, reasoning="needle " + hostile)
    )
    project.run(*model.flags, "--vf-min-reward=1", code=1)
    project.vf("view", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        page.locator(".list tbody tr").first.click()
        expect(page.locator(".side .bad .text")).to_contain_text(hostile)
        page.keyboard.press("ArrowRight")
        expect(page.locator(".assistant > .text")).to_have_text(hostile)
        expect(page.locator(".user")).to_contain_text("Image, not loaded")
        assert page.locator("img, a").count() == 0
        page.keyboard.press("Escape")
        page.get_by_role("searchbox").fill("NEEDLE")
        expect(page.locator("[aria-busy=false] tbody tr")).to_have_count(1)
    assert oddities == []


def test_tool_calls_images_branches_and_judges(project, monkeypatch):
    for name in ("color_codeword", "compact", "wiki_search"):
        shutil.copytree(REPO / "environments" / name, project.path / name)
    run = project.run()
    monkeypatch.setenv("BROWSER", "echo opened %s")
    assert f"opened {(run.folder / 'report.html').as_uri()}" in project.vf("view")
    with opened(run.folder / "report.html") as (page, oddities):

        def open_last(taskset):
            page.keyboard.press("Escape")
            expect(page).not_to_have_url(re.compile("task="))
            page.get_by_label("Cell", exact=True).select_option(taskset)
            page.locator(".list tbody tr").last.click()

        open_last("ColorCodeword")
        expect(page.locator(".message img")).to_have_count(3)
        expect(page.locator(".tool img")).to_have_js_property("naturalWidth", 64)
        open_last("Compaction")
        expect(page.locator(".call")).to_have_text(["pagenumber: 3"])
        page.get_by_role("button", name="Branch 1").click()
        expect(page.locator(".call")).to_have_count(2)
        open_last("WikiSearch")
        expect(page.locator(".facts > .card")).to_contain_text("It is one sentence. (yes)")
        expect(page.locator(".trace")).to_have_count(3)
        expect(page.locator(".trace > summary").last).to_contain_text("It is one sentence. (weight 1 of")
    assert oddities == []


def test_a_pair_shows_the_change_and_a_link_shows_it_to_a_colleague(project):
    project.echoes(3)
    for name, patterns in (("old", ["xx.x", "....", "...."]), ("new", ["x...", ".x..", "xxx."])):
        rows = [
            {"task": f"t{n}", "rollout": rollout, "replies": [str(n) if sign == "." else f"{name} {rollout}"]}
            for n, pattern in enumerate(patterns)
            for rollout, sign in enumerate(pattern)
        ]
        project.write_rows(f"{name}.jsonl", rows)
        gate = ["--vf-baseline=old"] * (name == "new")
        project.run(f"--vf-model=replay:{name}.jsonl", "--vf-rollouts=4", f"--vf-out={name}", *gate)
    project.vf("view", "new", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        replies = page.locator(".side .assistant .text")
        expect(page.locator(".list .name")).to_have_text(["t2", "t1", "t0"])
        page.get_by_role("button", name="1 gained").click()
        row_of(page, "t0").click()
        expect(replies).to_have_text(["old 0", "0"])
        expect(page.locator(".rollout")).to_have_text(list("00100111"))
        page.locator(".side").last.get_by_role("button", name="Rollout 0: unsolved").click()
        expect(page.locator(".differs")).to_have_text(["old", "new"])
        page.reload()
        expect(replies).to_have_text(["old 0", "new 0"])
        other = page.context.browser.new_page()
        other.goto(page.url)
        expect(other.locator(".side .assistant .text")).to_have_text(["old 0", "new 0"])
        for one in (page, other):
            one.go_back()
            expect(one.locator("dialog")).to_be_hidden()
            expect(one.locator(".list .name")).to_have_text(["t0"])
    assert oddities == []


def test_the_baseline_is_the_one_that_gated_the_run(suite, project):
    suite.write(size=4, body="trace.output = reply\nassert reply == case")
    suite.accept()
    suite.plays(c1="x", c2="x.")
    suite.gate("--vf-out=gated", code=1)
    project.vf("accept")
    project.vf("view", "gated", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        expect(page.locator(".list .labels").first).to_contain_text("broken")
        expect(page.locator(".list .number").nth(1)).to_have_text("1.000 → 0.000")
        page.get_by_role("button", name="1 flaky").click()
        expect(page.locator(".list .name")).to_have_text(["test_bot[c2]"])
        page.get_by_role("button", name="1 broken").click()
        page.keyboard.press("Enter")
        old, new = page.locator(".side").first, page.locator(".side").last
        expect(old).to_contain_text("1, 1, 1, 1, 1")
        expect(page.locator(".assertion")).to_contain_text("assert 'I cannot say.' == 'c1'")
        expect(new).to_contain_text("assistant · small")
        expect(page.locator(".outputs .message")).to_have_text(["its best outputc1", "outputI cannot say."])
        assert new.locator(".rollout.confirming").count() > 1
    assert oddities == []


LONG_NAME, LONG_NUMBER = "accounts/example/models/a-very-long-name-70b-v3-001", 12345678901234567890
INVOICES = f"""
import pytest_vf as vf

class Invoice(vf.Task):
    gold: int = 0
    followup_prompt: str = ""

    def setup(self):
        assert not self.id.endswith("019"), "no ledger"

    @vf.tool
    def pay(self, amount: int): ...

    @vf.reward
    def paid(self, trace):
        return vf.check.contains(trace.last_reply, "paid")

class Invoices(vf.Taskset):
    def load(self):
        for n in range(17, 20):
            prompt = [f"Pay number {{n}}.", vf.image(b"needle-needle")]
            fields = dict(gold={LONG_NUMBER} + n - 17, followup_prompt="Are you sure?")
            yield Invoice(id=f"invoice-total-2026-q3-{{n:03}}", prompt=prompt, **fields)
"""


def test_two_models_side_by_side(project, model):
    def script(call):
        if not call.turn:
            return Reply(calls=[("pay", f'{{"amount": {LONG_NUMBER + 1}, "rate": 1.10}}')])
        if "18" in call.prompt and call.body["model"] == "small":
            return ""
        return (
            "👩‍👩‍👧‍👦" * 30
            + f" It is paid, says {'the walrus' if call.body['model'] == 'small' else 'nobody'}."
        )

    project.write("taskset.py", INVOICES)
    model.script = script
    prices = ("--vf-set=price.input=1", "--vf-set=price.output=1")
    project.run(f"--vf-model={LONG_NAME}", "--vf-model=small", model.flags[1], *prices, code=1)
    project.vf("view", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        expect(page.locator(".outcome")).to_have_text("FAIL 2 episodes ended in an error.")
        for width in (1920, 1440, 390):
            page.set_viewport_size({"width": width, "height": 900})
            assert clipped(page, "html, .card, .list td") == 0
        expect(row_of(page, "invoice-total-2026-q3-017").locator(".reply")).to_have_text(
            "… It is paid, says nobody."
        )
        expect(row_of(page, "invoice-total-2026-q3-019")).to_contain_text("no ledger")
        row_of(page, "invoice-total-2026-q3-019").click()
        expect(page.locator(".side .user")).to_contain_text("Pay number 19.")
        page.keyboard.press("ArrowRight")
        for text in (
            f"gold: {LONG_NUMBER}",
            f"amount: {LONG_NUMBER + 1}rate: 1.10",
            "followup_prompt: Are you",
        ):
            expect(page.locator(".side")).to_contain_text(text)
        page.get_by_role("button", name="Close").click()
        expect(page).not_to_have_url(re.compile("task="))
        for words, hits in (("WALRUS", 1), (str(LONG_NUMBER + 2), 2), ("bmVlZGxl", 0), ("image_url", 0)):
            page.get_by_role("searchbox").fill(words)
            expect(page.locator("[aria-busy=false] .more")).to_contain_text(f"{hits} of {hits} task")
            expect(page.locator(".list mark")).to_have_count(hits)
        page.locator(".pairs [data-name=lost] button").click()
        expect(page.locator(".list .answer .pill")).to_have_text(["1.000", "0.000"])
        page.keyboard.press("Enter")
        expect(page.locator(".side").last).to_contain_text("The reply is empty.")
        page.go_back()
        page.get_by_role("button", name="agree 1", exact=True).click()
        row_of(page, "invoice-total-2026-q3-017").click()
        expect(page.locator(".differs")).to_have_text(["nobody", "the walrus"])
    assert oddities == []


def test_a_stopped_run_a_killed_one_and_a_rescore(project, model):
    path = project.echoes(8)
    stopped = project.run(*model.flags, "--vf-budget-tokens=40", "--vf-concurrency=1", code=1)
    project.vf("view", "--out=stopped.html")
    (stopped.folder / "summary.json").unlink()
    project.vf("view", "--out=killed.html")
    whole = project.run(*model.flags)
    path.write_text(path.read_text().replace("== self.prompt", '!= "3"'))
    project.run(f"--vf-rescore={whole.folder}")
    project.vf("view", "--out=rescored.html")
    with opened(project.path / "stopped.html") as (page, _):
        expect(page.locator(".outcome.bad")).to_contain_text("FAIL The run was stopped. The budget")
        page.goto((project.path / "killed.html").as_uri())
        expect(page.locator(".outcome.bad")).to_contain_text("or was killed")
        page.goto((project.path / "rescored.html").as_uri())
        expect(page.locator(".outcome")).to_contain_text("NOT GATED")
        expect(page.locator(".list tbody tr").first).to_contain_text("t3loweredunsolved1.000 → 0.000")
        row_of(page, "t3").click()
        expect(page.locator(".rescored")).to_have_text("Rescored from 1.000 to 0.000.")


CASES = """
    import collections, os, pytest

    PLAYS = collections.Counter()

    @pytest.mark.vf_eval
    @pytest.mark.parametrize("n", range(11))
    def test_reply(n):
        PLAYS[n] += 1
        is_unsteady = os.environ["APP"] == "unsteady" and n < 4 and PLAYS[n] % 2
        is_broken = os.environ["APP"] == "broken" and n == 3 and __name__ == "test_b"
        if is_unsteady or is_broken:
            pytest.fail("no word of the refund")
"""


def test_a_red_gate_on_eval_tests_leads_to_its_cases(project, monkeypatch):
    for name in ("test_a.py", "test_b.py"):
        project.write(name, CASES)
    monkeypatch.setenv("APP", "good")
    project.run("--vf-accept")
    for app in ("unsteady", "broken"):
        monkeypatch.setenv("APP", app)
        project.run("--vf-baseline=baseline.json", f"--vf-out={app}", code=1)
        project.vf("view", app, f"--out={app}.html")

    with opened(project.path / "unsteady.html") as (page, oddities):
        expect(page.locator(".gate:visible")).to_have_count(1)
        expect(page.locator(".gate.bad .figure b")).to_have_text(["−0.364", "4", "4"])
        page.get_by_role("button", name="4 lost in test_b.py").click()
        expect(page.get_by_label("Cell")).to_have_value("test_b.py")
        expect(page.locator(".list tbody tr")).to_have_count(4)
        page.get_by_text("No single case broke in 2 cells").click()
        expect(page.locator(".gate.good:visible")).to_have_count(2)
    assert oddities == []
    with opened(project.path / "broken.html") as (page, oddities):
        red = page.locator(".gate.bad")
        expect(red).to_contain_text(
            re.compile(r"test_reply\[3\] \(1.000 -> 0.000\): .*no word of the refund")
        )
        expect(red.locator(".figure span")).to_have_text(["broken", "lost", "gained"])
    assert oddities == []
