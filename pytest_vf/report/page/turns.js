// Draws a branch as numbered turns, under an outline. A turn is one reply of the model, with the messages that
// prompted it and the results of its tool calls. In a long branch, most turns are folded to one line.
const MOST_OPEN_TURNS = 8;

// The indices of the messages before the first reply, and those of each turn's messages.
function turnsOf(messages) {
  const prompt = [];
  const turns = [];
  let waiting = [];
  messages.forEach(({ role }, index) => {
    if (role === "assistant") {
      turns.push([...waiting, index]);
      waiting = [];
    } else if (!turns.length) prompt.push(index);
    else if (role === "tool" && !waiting.length) turns.at(-1).push(index);
    else waiting.push(index);
  });
  turns.at(-1)?.push(...waiting);
  return { prompt, turns };
}

function failureIn(messages) {
  const failed = messages.find((message) => message.failure);
  const hasFailedAtProvider = messages.flatMap(callsOf).some((call) => call.is_error);
  return failed?.failure ?? (hasFailedAtProvider && "failed");
}

// One line on what the model did in a turn.
function captionOf(messages) {
  const reply = messages.find((message) => message.role === "assistant");
  const valuesOf = (call) => membersOf(call.arguments)?.map(([, value]) => value) ?? [call.arguments];
  const calls = callsOf(reply).map((call) => [call.name, ...valuesOf(call)].join(" "));
  return head(calls.join("; ") || textOf(reply).join(" "), 160);
}

function showTurn(turn) {
  for (const other of detailBody.querySelectorAll(".turn.named")) other.classList.remove("named");
  turn.classList.add("named");
  reveal(turn);
  turn.scrollIntoView();
}

// `twin` is the same branch of another side. `place` is the part of the address that names this branch.
function branchView(branch, twin, place) {
  const { messages, calls } = branch;
  const toolNames = new Map(messages.flatMap(callsOf).map((call) => [call.id, call.name]));
  const others = twin ? counterparts(messages, twin.messages) : [];
  const card = (index, other) => messageCard(messages[index], { call: calls[index], toolNames, other });
  const comparedCard = (index) => card(index, others[index]);
  const { prompt, turns } = turnsOf(messages);
  if (turns.length < 2) return h(".turns", { "data-turns": turns.length }, [...messages.keys()].map(comparedCard));

  const isLong = turns.length > MOST_OPEN_TURNS;
  const parting = twin ? firstDifference(branch, twin) : -1;
  const failures = turns.map((turn) => failureIn(turn.map((index) => messages[index])));
  const lastFailed = failures.findLastIndex(Boolean);
  const nameTurn = (at) => setAddress({ ...place, turn: at + 1 }, { replace: true });
  const views = turns.map((turn, at) => {
    const isParting = turn.includes(parting);
    const isOpen = !isLong || isParting || at === lastFailed || at === turns.length - 1;
    return h(
      failures[at] ? "details.turn.failed" : "details.turn",
      isOpen && { open: "" },
      h(
        "summary",
        { onclick: () => nameTurn(at) },
        h("b", `Turn ${at + 1}`),
        failurePill(failures[at]),
        isParting && h("span.pill.warn", "first difference"),
        h("span.mono.caption", captionOf(turn.map((index) => messages[index]))),
      ),
      // Two long episodes have little to do with each other once they part, so folded turns are not compared.
      turn.map((index) => (isOpen ? comparedCard(index) : card(index))),
    );
  });
  const onPick = (at) => {
    nameTurn(at);
    showTurn(views[at]);
  };
  return h(
    ".turns",
    { "data-turns": turns.length },
    isLong && outline(views, failures, onPick),
    prompt.map(comparedCard),
    views,
  );
}

function outline(views, failures, onPick) {
  const button = (view, at) => {
    const label = [`Turn ${at + 1}`, failures[at]].filter(Boolean).join(": ");
    const title = `${label}\n${view.querySelector(".caption").textContent}`;
    return h(failures[at] ? "button.bad" : "button", at + 1, { "aria-label": label, title, onclick: () => onPick(at) });
  };
  const failed = failures.filter(Boolean).length;
  const setAll = (isOpen) => () => views.forEach((view) => (view.open = isOpen));
  return h(
    "nav.outline",
    { "aria-label": "Turns" },
    h(
      ".bar",
      h("span.soft.grow", counted(views.length, "turn"), failed > 0 && `, ${whole(failed)} with a failed call`),
      link("Open all", setAll(true)),
      link("Fold all", setAll(false)),
    ),
    h(".numbers", views.map(button)),
  );
}
