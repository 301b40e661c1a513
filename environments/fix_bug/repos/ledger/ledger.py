"""Adds up lines of the form `name, amount`."""

from money import cents


def balances(lines):
    totals = {}
    for line in lines:
        name, amount = line.split(",")
        totals[name] = totals.get(name, 0) + cents(amount)
    return totals
