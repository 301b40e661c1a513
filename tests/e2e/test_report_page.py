import shutil

import pytest
from playwright.sync_api import expect

from support.browser import opened
from support.model_server import Reply, error
from support.project import REPO


@pytest.mark.slow
def test_a_comparison_by_keyboard(project):
    path = project.echoes(120)
    path.write_text(path.read_text().replace("prompt=str(n)", "prompt=str(n), tags=['odd'] * (n % 2)"))
    project.run(project.answers("a", range(100), 120), "--vf-out=old")
    project.run(project.answers("b", range(20, 103), 120))
    project.vf("view", "--baseline=old", "--out=report.html")
    with opened(project.path / "report.html") as (page, oddities):
        rows = page.locator(".list tbody tr")
        expect(page.locator(".gate")).to_contain_text("regressed")
        expect(page.locator("#spread table")).to_contain_text("odd0.683")
        assert [row.split()[1][:4] for row in rows.all_inner_texts()[:24]] == ["lost"] * 20 + ["gain"] * 3 + [
            "unso"
        ]
        page.get_by_role("button", name="Show more").click()
        expect(rows).to_have_count(100)
        page.get_by_role("button", name="gained 3").click()
        page.keyboard.press("/")
        page.keyboard.type("t10")
        expect(page.locator("[aria-busy=false] tbody tr")).to_have_count(3)
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator(".side .assistant .text")).to_have_text(["no", "100"])
        page.keyboard.press("ArrowRight")
        expect(page.locator(".side .assistant .text")).to_have_text(["no", "101"])
        page.keyboard.press("Escape")
        expect(page.locator("dialog")).to_be_hidden()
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
        expect(page.locator(".side > .card")).to_contain_text("It is one sentence. (yes)")
        expect(page.locator(".trace")).to_have_count(3)
    assert oddities == []
