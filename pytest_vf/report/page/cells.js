// Draws the table of cells, their comparisons in pairs, and the menu that picks one.
const AXES = ["taskset", "model", "harness", "runtime", "variant"];
const OPENED_BY = {
  episodes: {},
  solved: { where: ["status", "with a solved episode", "solved"] },
  errors: { filter: "error" },
  truncated: { filter: "truncated" },
};

function cellRows(cell, figures) {
  const axes = AXES.slice(2)
    .map((axis) => cell.row[axis])
    .filter((name) => name && name !== "-");
  const name = [
    link(h("b", cell.row.model), () => showTasks({ cell: cell.label })),
    h("p.soft", [cell.taskset, ...axes].join(" · ")),
  ];
  const drawn = ({ mean, ci }) => [
    interval(mean, ci, cell.reward_range),
    h("p.soft.small", ci?.map(fixed).join(" to ")),
  ];
  const figure = (key) => {
    const open = () => showTasks({ cell: cell.label, ...OPENED_BY[key] });
    return OPENED_BY[key] && cell.row[key] !== "0"
      ? link(cell.row[key], open, { title: `Show the tasks: ${key}` })
      : cell.row[key];
  };
  const own = [name, h("b", fixed(cell.mean)), drawn(cell), ...figures.map(figure)];
  if (!cell.old) return [own];
  const { part } = cell.old;
  const shared =
    part && h("p.soft.small", `on the ${counted(part.tasks, "shared task")}, where this run has ${fixed(part.mean)}`);
  const old = [
    [h("span.soft", `baseline: ${cell.old.model}`, { title: cell.old.label }), shared],
    h("span.soft", fixed(cell.old.mean)),
  ];
  return [own, [...old, h(".plain", drawn(cell.old)), ...figures.map(() => "")]];
}

function comparisonRow(pair) {
  const open = (filter) => () => showTasks({ cell: pair.to, compare: [pair.from, pair.to], filter });
  const filters = { tasks: null, lost: "lost", gained: "gained" };
  return Object.entries(pair).map(([name, text]) =>
    name in filters && text !== "0" ? link(text, open(filters[name])) : text,
  );
}

function drawCells() {
  const figures = Object.keys(run.cells[0].row).filter((name) => ![...AXES, "mean", "95% interval"].includes(name));
  const rows = run.cells.flatMap((cell) => cellRows(cell, figures));
  const pairs = run.comparisons;
  fill(
    byId("cells"),
    h(".bar", h("h2", "Cells")),
    h(
      ".card.stacked",
      grid(["cell", "mean", "95% interval", ...figures], rows, (name) => figures.includes(name)),
    ),
    run.notes.map((note) => h("p.soft", note)),
    pairs.length > 0 && h(".card.stacked.pairs", grid(Object.keys(pairs[0]), pairs.map(comparisonRow))),
  );
}

const onPick = () =>
  go({ cell: run.cells[picker.selectedIndex].label, where: null, tag: null, filter: null, compare: null });
const picker = h(
  "select",
  { "aria-label": "Cell", onchange: onPick },
  run.cells.map((cell) => h("option", cell.label)),
);
