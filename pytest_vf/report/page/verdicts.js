// Draws the page's header, the run's verdict, its errors by cause, and a card for each gate.
const TONE_OF_A_RUN = { PASS: "good", FAIL: "bad", INCONCLUSIVE: "warn", INCOMPLETE: "warn" };
const MOST_CAUSES = 5;

function drawTop() {
  const names = [...new Set(run.cells.map((cell) => cell.taskset))];
  const title = names.length > 3 ? counted(names.length, "taskset") : names.join(", ") || "Evals";
  const started = `${run.started.slice(0, 16).replace("T", " ")} UTC`;
  const facts = [run.name, started, run.commit && `commit ${run.commit}`, run.baseline && `against ${run.baseline}`];
  document.title = `${title} · ${run.name}`;
  fill(
    byId("top"),
    h(".grow", h("h1", title), h("p.soft", facts.filter(Boolean).join(" · "))),
    h("button", "Theme", { onclick: switchTheme }),
  );
}

function withLinkToErrors(why) {
  const [sentence] = run.errors;
  if (!sentence || !why.includes(sentence)) return why;
  const at = why.indexOf(sentence);
  const showErrors = () => showTasks({ cell: withErrors.label, filter: "error" });
  return [why.slice(0, at), link(sentence, showErrors), why.slice(at + sentence.length)];
}

function drawVerdicts() {
  const [word, why] = run.verdict;
  const banner = h(
    `.card.outcome.${TONE_OF_A_RUN[word] ?? "plain"}`,
    h("b", word),
    " ",
    h("span", withLinkToErrors(why)),
  );
  // Each file of eval tests has a gate on its cases, so those that hold are folded away if there are several.
  const holds = (gate) => gate.kind === "cases" && gate.verdict === "pass";
  const held = run.gates.filter(holds);
  const folded = held.length > 1 ? held : [];
  const shown = run.gates.filter((gate) => !folded.includes(gate));
  const fold = h(
    "details.held",
    h("summary.soft", `No single case broke in ${counted(folded.length, "cell")}`),
    folded.map(gateCard),
  );
  fill(byId("gates"), banner, causesCard(), shown.map(gateCard), folded.length > 0 && fold);
}

// Each cause, with its number of episodes in each cell. The commonest come first.
function causesOfErrors() {
  const causes = new Map();
  for (const cell of run.cells) {
    for (const { cause } of cell.tasks.flatMap(countedOf)) {
      if (!cause) continue;
      if (!causes.has(cause)) causes.set(cause, { cause, total: 0, byCell: new Map() });
      const found = causes.get(cause);
      found.total++;
      found.byCell.set(cell, (found.byCell.get(cell) ?? 0) + 1);
    }
  }
  return [...causes.values()].sort((one, other) => other.total - one.total);
}

function causesCard() {
  const causes = causesOfErrors();
  if (!causes.length) return null;
  const line = ({ cause, byCell }) => {
    const links = [...byCell].map(([cell, size]) => {
      const label = counted(size, "episode") + (run.cells.length > 1 ? ` in ${cell.label}` : "");
      return link(label, () => showTasks({ cell: cell.label, where: ["cause", head(cause, 60), cause] }));
    });
    return h(".cause", h("span.mono.grow", cause), links);
  };
  const rare = causes.slice(MOST_CAUSES);
  return h(
    ".card.causes",
    h("h3", "Errors by cause"),
    causes.slice(0, MOST_CAUSES).map(line),
    rare.length > 0 && aside(counted(rare.length, "more cause"), rare.map(line)),
  );
}

function gateCard(gate) {
  const number = run.gates.indexOf(gate);
  const count = ({ word, text, size, cell }) => {
    const which = gate.named ? { where: ["gate", `${word} in ${gate.kind}`, number, word] } : { filter: word };
    const onclick = () => showTasks({ cell, ...which });
    return h("button.figure", h("b", whole(size)), h("span.soft", text), {
      onclick,
      disabled: !size || !cellNamed(cell),
    });
  };
  const showUncounted = () => showTasks({ cell: gate.label, filter: "uncounted" });
  const uncounted = link(`${counted(gate.uncounted, "task")} played but not counted`, showUncounted);
  const reach = gate.ci && (1.25 * Math.max(...gate.ci.map(Math.abs)) || 1);
  return h(
    `.card.gate.${gate.fails ? "bad" : ({ inconclusive: "warn", note: "plain" }[gate.verdict] ?? "good")}`,
    h(
      ".grow",
      h("p", h("span.verdict", gate.verdict), h("span.soft", `${gate.label}, ${gate.kind}`)),
      h("p", gate.reason),
      gate.details.map((line) => h("p.soft", line)),
      gate.uncounted > 0 && h("p.soft", uncounted, ". ", run.uncounted),
    ),
    gate.ci && interval(gate.delta, gate.ci, [-reach, reach], true),
    h(
      ".figures",
      gate.delta !== null &&
        (gate.ci || gate.kind === "suite") &&
        h(".figure", h("b", signed(gate.delta)), h("span.soft", "difference")),
      gate.counts.map(count),
    ),
  );
}
