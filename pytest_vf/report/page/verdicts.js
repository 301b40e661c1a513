const TONE_OF_A_RUN = { PASS: "good", FAIL: "bad", INCONCLUSIVE: "warn", INCOMPLETE: "warn" };

function drawTop() {
  const names = [...new Set(run.cells.map((cell) => cell.taskset))];
  const title = names.length > 3 ? counted(names.length, "taskset") : names.join(", ") || "Evals";
  const started = `${run.started.slice(0, 16).replace("T", " ")} UTC`;
  const facts = [run.name, started, run.commit && `commit ${run.commit}`, run.baseline && `against ${run.baseline}`];
  document.title = `${title} · ${run.name}`;
  const root = document.documentElement.dataset;
  const isDark = () => (root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
  fill(
    byId("top"),
    h(".grow", h("h1", title), h("p.soft", facts.filter(Boolean).join(" · "))),
    h("button", "Theme", { onclick: () => (root.theme = isDark() ? "light" : "dark") }),
  );
}

function drawVerdicts() {
  const [word, why] = run.verdict;
  const banner = h(`.card.outcome.${TONE_OF_A_RUN[word] ?? "plain"}`, h("b", word), " ", h("span", why));
  // Each file of eval tests has a gate on its cases, so those that hold are folded away if there are several.
  const holds = (gate) => gate.kind === "cases" && gate.verdict === "pass";
  const held = run.gates.filter(holds);
  const folded = held.length > 1 ? held : [];
  const shown = run.gates.filter((gate) => !folded.includes(gate));
  const fold = h("details.held", h("summary.soft", `No single case broke in ${counted(folded.length, "cell")}`), folded.map(gateCard));
  fill(byId("gates"), banner, shown.map(gateCard), folded.length > 0 && fold);
}

function gateCard(gate) {
  const number = run.gates.indexOf(gate);
  const count = ({ word, text, size, cell }) => {
    const which = gate.named ? { where: ["gate", `${word} in ${gate.kind}`, number, word] } : { filter: word };
    const onclick = () => showTasks({ cell, ...which });
    return h("button.figure", h("b", whole(size)), h("span.soft", text), { onclick, disabled: !size || !cellNamed(cell) });
  };
  const reach = gate.ci && (1.25 * Math.max(...gate.ci.map(Math.abs)) || 1);
  return h(
    `.card.gate.${gate.fails ? "bad" : { inconclusive: "warn", note: "plain" }[gate.verdict] ?? "good"}`,
    h(
      ".grow",
      h("p", h("span.verdict", gate.verdict), h("span.soft", `${gate.label}, ${gate.kind}`)),
      h("p", gate.reason),
      gate.details.map((line) => h("p.soft", line)),
    ),
    gate.ci && interval(gate.delta, gate.ci, [-reach, reach], true),
    h(
      ".figures",
      gate.delta !== null && (gate.ci || gate.kind === "suite") && h(".figure", h("b", signed(gate.delta)), h("span.soft", "difference")),
      gate.counts.map(count),
    ),
  );
}
