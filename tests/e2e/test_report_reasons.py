"""Finding out in the report why an episode failed."""

import asyncio
import re
import shutil

from playwright.sync_api import expect

from support import apps
from support.browser import clipped, opened, row_of
from support.model_server import Reply, error
from support.project import REPO, wait_until

PHONE = {"width": 390, "height": 800}
LAPTOP = {"width": 1280, "height": 800}
LOGGING = """
def setup(self, episode):
    episode.attach("logs/<b>.txt", "a walrus\\n<script>alert(1)</script>")
    episode.attach("core", b"\\0\\1")
"""
COMMANDS = {
    3: "echo 'error: 0 errors, FAILED 0, [exit code 1] is only text'",
    20: "printf 'def add(a, b):\\n    return a - b\\n' > calc.py",
    97: "seq -f 'test_%g PASSED' 400; echo 'AssertionError: 1 != 3'; exit 1",
}


def follow(page, address):
    """Opens a link to this report as a colleague would, in a page that knows nothing yet."""
    url = page.url.partition("#")[0]
    page.goto("about:blank")
    page.goto(f"{url}#{address}")


def test_a_coding_episode_of_150_turns(project, model):
    def script(call):
        turn = call.turn + 1
        command = COMMANDS.get(turn, f"echo step {turn}")
        return "Done." if turn == 150 else Reply(calls=[("bash", {"command": command})])

    project.echoes(1, task=LOGGING)
    model.script = script
    settings = ("--vf-set=diff=true", "--vf-set=limits.max_turns=150")
    project.run(*model.flags, "--vf-harness=bash", "--vf-runtime=subprocess", *settings)
    project.vf("view", "--out=report.html")
    with opened(project.path / "report.html", viewport=LAPTOP) as (page, oddities):
        row_of(page, "t0").dblclick()
        outline = page.get_by_role("navigation", name="Turns")
        expect(outline).to_contain_text("150 turns, 1 with a failed call")
        expect(outline.locator(".bad")).to_have_text(["97"])
        assert page.locator("dialog").evaluate("one => one.scrollHeight") < 8 * LAPTOP["height"]
        expect(page.locator(".added")).to_have_text(["+def add(a, b):", "+    return a - b"])
        expect(page.locator(".files")).to_contain_text("2 bytesIt is not text")
        page.get_by_text("logs/<b>.txt").click()
        expect(page.get_by_text("<script>alert(1)</script>")).to_be_visible()

        outline.get_by_role("button", name="Turn 97: exit code 1").click()
        failed = page.locator(".message.failed .text")
        assert failed.inner_text().endswith("AssertionError: 1 != 3\n\n[exit code 1]")
        assert "test_200" not in failed.inner_text()
        failed.get_by_role("button").click()
        assert "test_200" in failed.inner_text()
        outline.get_by_role("button", name="Turn 60", exact=True).click()
        address = page.url.partition("#")[2]
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_be_hidden()
        expect(page).not_to_have_url(re.compile("task="))
        follow(page, address)
        expect(page.get_by_text("step 60", exact=True)).to_be_in_viewport()

        page.keyboard.press("/")
        page.keyboard.type("test_200 WALRUS")
        count, current = page.locator(".find .count"), page.locator("mark.current")
        for key, place, word in (
            ("ArrowLeft", 1, "walrus"),
            ("Enter", 2, "test_200"),
            ("Enter", 1, "walrus"),
        ):
            page.keyboard.press(key)
            expect(count).to_have_text(f"{place} of 2")
            expect(current).to_have_text(word)
            expect(current).to_be_in_viewport()
        page.keyboard.press("Escape")
        expect(page.locator("mark")).to_have_count(0)

        page.set_viewport_size(PHONE)
        page.get_by_text("Done.").last.scroll_into_view_if_needed()
        expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
        assert clipped(page, "dialog") == 0
        for address, what in (
            ("task=t0&turn=151", "turn 151"),
            ("task=t0&branch=2", "branch 2"),
            ("task=t0&rollouts=[7]", "rollout 7"),
            ("task=t9", 'task "t9"'),
            ("task=t0&cell=Other", 'cell "Other"'),
        ):
            follow(page, address)
            expect(page.get_by_role("alert")).to_contain_text(f"This report has no {what}")
    assert oddities == []


def test_an_edited_router_prompt(project, provider):
    def script(call):
        is_misled = "response_format" in call.body and "Refunds are" in call.messages[0]["content"]
        return '{"intent": "other"}' if is_misled and "refund" in call.prompt else apps.support_agent(call)

    shutil.copytree(REPO / "environments/support_bot", project.path / "bot")
    provider.script = script
    project.run("bot", "--vf-out=old")
    project.edit("bot/bot.py", "for anything else.", "for anything else. Refunds are no policy.")
    project.run("bot", "--vf-out=new", code=1)
    project.vf("view", "new", "--baseline=old", "--out=report.html")
    with opened(project.path / "report.html", viewport=LAPTOP) as (page, oddities):
        # The failed test never came to record `brief`, which is why its mean fell.
        brief = page.locator(".rewards tr", has_text="brief")
        expect(brief).to_contain_text("1.000 → 0.75011 did not record it, which counts as 0")
        brief.get_by_role("button", name="1").click()
        expect(page.locator(".list .name")).to_have_text(["test_policy[refund]"])
        page.keyboard.press("Enter")
        for selector, words in (
            (".assertion", "assert '30' in"),
            (".outputs > :first-child", "within 30 days"),
            (".outputs > :last-child", "I can only help"),
            (".changes .differs", "Refunds are no policy"),
            (".changes > p:last-child", "Baseline alone called claude-haiku-4-5."),
        ):
            expect(page.locator(selector)).to_contain_text(words)
            expect(page.locator(selector)).to_be_in_viewport(ratio=1)

        old, new = page.locator(".side").first, page.locator(".side").last
        router, writer = "Branch 1: gpt-4o-mini · differs", "Branch 2: claude-haiku-4-5"
        expect(old.locator(".branch")).to_have_text([router, f"{writer} · only here"])
        expect(new.locator(".branch")).to_have_text([router, f"{writer} · not called"])
        expect(page.locator(".side .assistant .differs")).to_have_text(["policy", "other"])
        old.get_by_role("button", name=writer).click()
        page.reload()
        expect(old.locator(".system")).to_contain_text("You answer for a shop's support")
        expect(new).to_contain_text("This side made no such call to claude-haiku-4-5.")

        page.keyboard.press("/")
        page.keyboard.type("intent")
        expect(page.locator(".find .count")).to_contain_text("more in another branch")
        page.keyboard.press("Shift+Enter")
        expect(new.locator(".assistant mark.current")).to_have_text("intent")
        page.set_viewport_size(PHONE)
        expect(old.locator(".calls")).to_contain_text("text-embedding-3-small")
        assert clipped(page, "dialog, dialog .card") == 0
    assert oddities == []


def test_errors_by_cause_and_earlier_tries(project, model):
    def script(call):
        number = int(call.prompt)
        return error(400, f"bad request req_{number}" if number < 5 else "the region is closed")

    project.echoes(8)
    model.script = script
    project.run(*model.flags, "--vf-out=run", code=1)
    model.script = lambda call: "7" if call.prompt == "7" else script(call)
    project.run("--vf-resume=run", code=1)
    project.vf("view", "run", "--out=report.html")
    with opened(project.path / "report.html", color_scheme="light") as (page, oddities):
        causes = page.locator(".causes .cause")
        expect(causes).to_have_text(
            [
                re.compile("^provider error: .*bad request ….*5 episodes$"),
                re.compile("is closed.*2 episodes$"),
            ]
        )
        page.get_by_role("button", name="7 episodes ended in an error.").click()
        expect(page.locator(".list tbody tr")).to_have_count(7)
        causes.last.get_by_role("button").click()
        expect(page.locator(".list .name")).to_have_text(["t5", "t6"])
        follow(page, "")
        for words, found in (
            ("provider", "8 tasks"),
            ("closed REGION", "3 tasks"),
            ('"closed region"', "0 tasks"),
            ('t7 "region is"', "1 task"),
        ):
            page.get_by_role("searchbox").fill(words)
            expect(page.locator("#tasks .count")).to_have_text(f"{found} found")
        expect(row_of(page, "t7")).to_contain_text("earlier try")

        follow(page, "task=t7")
        expect(page.locator(".assistant .text")).to_have_text("7")
        page.get_by_role("button", name="Earlier try of rollout 0: error").click()
        page.reload()
        expect(page.locator(".side")).to_contain_text(re.compile("is closed.*A later try replaced this one"))
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Theme").click()
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
    assert oddities == []


def test_a_long_answer_against_a_baselines_file(project):
    long = " ".join(f"word{n}" for n in range(60))
    for name, replies in (("old", [long] * 2), ("new", [long, f"Well, {long.replace('word57', 'other')}"])):
        project.write_rows(f"{name}.jsonl", [{"task": f"t{n}", "replies": [replies[n]]} for n in range(2)])
    project.echoes(2)
    project.run("--vf-model=replay:old.jsonl")
    project.vf("accept")
    project.run("--vf-model=replay:new.jsonl")
    project.vf("view", "--baseline=baseline.json", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        row_of(page, "t0").click()
        expect(page.locator(".side").first).to_contain_text("the middle is not compared")
        expect(page.locator(".differs")).to_have_count(0)
        page.keyboard.press("ArrowRight")
        expect(page.locator(".differs")).to_have_text(["word57", "Well,", "other"])
    assert oddities == []


def test_tasks_that_an_early_stop_did_not_count(project, model):
    project.echoes(60)
    project.run(project.answers("old", range(60), 60), "--vf-out=old")
    flags = (*model.flags, "--vf-baseline=old", "--vf-early-stop", "--vf-concurrency=60")
    first = re.search(r"\[t(\d+)-", project.collect(*flags).ids[0])[1]
    records = project.path / "new/episodes.jsonl"

    async def script(call):
        if call.prompt == first:  # the gate counts tasks in their order, so it waits for this one
            await asyncio.to_thread(wait_until, lambda: records.read_text().count("\n") == 59)
        return "no"

    model.script = script
    run = project.run(*flags, "--vf-out=new", code=1)
    assert (run.cell["tasks"], run.gate["paired"]) == (60, 10)
    project.vf("view", "new", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        page.get_by_role("button", name="50 tasks played but not counted").click()
        expect(page.locator(".more")).to_contain_text("of 50 tasks")
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_contain_text("had decided before it came to these")
    assert oddities == []


def test_calls_that_the_provider_ran(project, provider):
    searched = {"type": "web_search_call", "id": "s", "status": "failed", "action": {"query": "tide tables"}}
    listed = {"type": "mcp_call", "id": "m", "name": "ports", "arguments": "{}", "output": "Brest and Cork"}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "At noon."}]}
    provider.script = lambda call: {"id": "r", "status": "completed", "output": [searched, listed, said]}
    project.write(
        "test_app.py",
        """
        import openai, pytest

        @pytest.mark.vf_eval
        def test_tides():
            openai.OpenAI().responses.create(model="small", input="When?", tools=[{"type": "web_search"}])
        """,
    )
    project.run()
    project.vf("view", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        page.get_by_role("searchbox").fill("cork")
        row_of(page, "test_tides").click()
        expect(page.locator(".call.failed")).to_contain_text(re.compile("web_search.*provider.*tide tables"))
        expect(page.locator(".call mark.current")).to_have_text("Cork")
    assert oddities == []
