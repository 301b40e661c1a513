"""The machine's own Chromium."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@contextmanager
def opened(path, **options):
    """Gives the page, and a list of all that it complains of or fetches."""
    program = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(**options)
        oddities = []
        page.on("pageerror", oddities.append)
        page.on("console", lambda message: oddities.append(message.text))
        page.on(
            "request", lambda r: r.url == path.as_uri() or r.url.startswith("data:") or oddities.append(r.url)
        )
        page.goto(path.as_uri())
        yield page, oddities


def row_of(page, task):
    return page.locator(".list tbody tr").filter(has=page.get_by_role("button", name=task, exact=True))


def clipped(page, selector):
    """How many of these elements are wider inside than outside."""
    count = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
    return page.locator(selector).evaluate_all(count)
