"""A harness of one's own. Each summary of the context starts a new branch of the trace."""

import pytest_vf as vf


class Ledger(vf.Task):
    prompt: str = "The ledger has pages 1 to 3. What is the sum of their amounts?"
    amounts: list[int]

    @vf.tool
    def page(self, number: int) -> str:
        """Give one page of the ledger."""
        return f"Amount: {self.amounts[number - 1]}" if 1 <= number <= len(self.amounts) else "No such page."

    def solve(self):
        return sum(self.amounts)

    @vf.reward
    def correct(self, trace: vf.Trace) -> bool:
        return vf.scoring.same_number(trace.last_reply, sum(self.amounts))

    @vf.metric
    def branches(self, trace: vf.Trace) -> int:
        return len(trace.branches)


class Compaction(vf.Taskset):
    harnesses: list[str] = ["harness.py:Compact"]
    default_recording: str = "script"

    def load(self):
        return [Ledger(amounts=[12, 30, 5]), Ledger(amounts=[101, 7, 64])]

    def recordings(self):
        return {"script": map(self.scripted, self.load())}

    def scripted(self, task):
        pages = [
            {"tool_calls": [{"function": {"name": "page", "arguments": {"number": n}}}]} for n in (1, 2, 3)
        ]
        notes = f"Pages 1 and 2 add up to {sum(task.amounts[:2])}."
        return {"task": task.id, "replies": [*pages[:2], notes, pages[2], str(task.solve())]}
