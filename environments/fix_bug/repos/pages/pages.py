"""Splits a list into pages, numbered from 1."""


def page_count(total, size):
    return total // size


def page(items, number, size):
    if not 1 <= number <= page_count(len(items), size):
        return []
    return items[(number - 1) * size : number * size]
