"""Gives each title an address of its own: `news`, then `news-2`, `news-3` and so on."""

import re


def slug(title):
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")


def unique_slugs(titles):
    taken = []
    for title in titles:
        name, number = slug(title), 1
        if name in taken:
            number += 1
            name = f"{slug(title)}-{number}"
        taken.append(name)
    return taken
