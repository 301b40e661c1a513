"""State: tools change the task's fields, and the reward reads them. Each episode has its own."""

import pytest_vf as vf

LISTS = {"fruit": {"pears": 3, "figs": 12}, "tools": {"saws": 1, "clamps": 4, "files": 2}}


class Order(vf.Task):
    wanted: dict[str, int]
    pad: dict[str, int] = {}

    @vf.tool
    def note(self, item: str, count: int) -> dict[str, int]:
        """Write a line on the pad, and see the whole pad.

        Args:
            item: In the plural.
            count: 0 strikes the item out.
        """
        self.pad = {name: n for name, n in (self.pad | {item.lower(): count}).items() if n}
        return self.pad

    def solve(self):
        for item, count in self.wanted.items():
            self.note(item, count)

    @vf.reward
    def pad_is_right(self) -> bool:
        return self.pad == self.wanted


class Scratchpad(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        for name, wanted in LISTS.items():
            lines = ", ".join(f"{item}: {count}" for item, count in wanted.items())
            yield Order(id=name, wanted=wanted, prompt=f"Note this order on the pad. {lines}")

    def recordings(self):
        return {"script": map(self.scripted, LISTS)}

    def scripted(self, name):
        lines = ({"item": item, "count": count} for item, count in LISTS[name].items())
        calls = [{"function": {"name": "note", "arguments": line}} for line in lines]
        return {"task": name, "replies": [{"tool_calls": calls}, "Noted."]}
