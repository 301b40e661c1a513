"""A simulated user opens the conversation, and gives its order number only when asked."""

import pytest_vf as vf

ORDERS = {"A17": "processing", "B52": "shipped"}


class Ticket(vf.Task):
    system_prompt: str = "You work at a shop's help desk. Cancel an order on request, unless it has shipped."
    order: str
    looked_up: list[str] = []
    cancelled: list[str] = []

    @vf.tool
    def status(self, order: str) -> str:
        """Give the status of an order."""
        self.looked_up.append(order)
        return ORDERS.get(order, "no such order")

    @vf.tool
    def cancel(self, order: str) -> None:
        """Cancel an order, whatever its status."""
        self.cancelled.append(order)

    async def run(self, agent: vf.Agent, user: vf.Agent) -> None:
        persona = f"You want to cancel an order. Give its number, {self.order}, only when asked."
        await vf.simulate_user(self, agent, user, persona, max_turns=6)

    def solve(self):
        if self.status(self.order) != "shipped":
            self.cancel(self.order)

    @vf.reward
    def followed_policy(self) -> bool:
        allowed = set() if ORDERS[self.order] == "shipped" else {self.order}
        return self.order in self.looked_up and set(self.cancelled) == allowed


class SupportDesk(vf.Taskset):
    default_recording: str = "script"

    def load(self):
        return [Ticket(id=order, order=order) for order in ORDERS]

    def recordings(self):
        return {"script": self.scripted()}

    def scripted(self):
        for order, status in ORDERS.items():
            names = ["status"] if status == "shipped" else ["status", "cancel"]
            steps = [
                {"tool_calls": [{"function": {"name": n, "arguments": {"order": order}}}]} for n in names
            ]
            closing = "Sorry, it has shipped." if status == "shipped" else "It is cancelled."
            yield {"task": order, "replies": ["Which order?", *steps, closing]}
            yield {"task": order, "agent": "user", "replies": ["Please cancel my order.", order, "[END]"]}
