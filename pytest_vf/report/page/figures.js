// The figures of one cell. Each count opens its tasks.
const countLink = (count, changes) => (count ? link(whole(count), () => showTasks(changes)) : h("span.soft", "0"));
// Beside a baseline, both means are over the tasks that the two sides share.
const withOld = (pair, mean) => (pair ? [h("span.soft", `${fixed(pair[0])} → `), fixed(pair[1])] : fixed(mean));

function rewardsTable(cell, episodes) {
  const row = (name) => {
    const [low, high] = cell.reward_ranges[name] ?? [0, 1];
    const best = cell.penalties.includes(name) ? low : high;
    const under = episodes.filter((episode) => WHERE.under(episode, name, best)).length;
    const lacking = episodes.filter((episode) => episode.lacks?.includes(name)).length;
    const where = ["under", `${name} worse than ${best}`, name, best];
    const note = lacking > 0 && h("p.soft.small", `${whole(lacking)} did not record it, which counts as 0`);
    return [name, withOld(cell.old?.rewards[name], cell.rewards[name] ?? null), [countLink(under, { where }), note]];
  };
  const rows = Object.keys({ ...cell.rewards, ...cell.old?.rewards }).map(row);
  return (
    rows.length > 0 &&
    h(
      ".card.rewards",
      grid(["reward", "mean", "episodes under the best"], rows, (name) => name !== "reward"),
    )
  );
}

function tagsTable(cell) {
  const row = ({ tag, mean, ci, tasks, errors }) => [
    link(tag, () => showTasks({ tag })),
    withOld(cell.old?.tags[tag], mean),
    interval(mean, ci, cell.reward_range),
    countLink(tasks, { tag }),
    countLink(errors, { tag, filter: "error" }),
  ];
  const isCount = (name) => ["tasks", "errors"].includes(name);
  return (
    cell.tags.length > 0 &&
    h(".card.stacked.tags", grid(["tag", "mean", "95% interval", "tasks", "errors"], cell.tags.map(row), isCount))
  );
}

function labelsTable([name, counts]) {
  const row = ([label, count]) => [
    label || "(empty)",
    countLink(count, { where: ["label", `${name} is ${label}`, name, label] }),
  ];
  return h(
    ".card",
    grid([name, "episodes"], Object.entries(counts).slice(0, 20).map(row), (column) => column !== name),
  );
}

function confusionMatrix({ name, rows, more }) {
  const hasOther = rows.some((row) => row.other);
  const columns = [...rows.map((row) => row.label), ...(hasOther ? ["(other)"] : []), "precision", "recall", "F1"];
  const line = (row, own) => [
    h("b", row.label),
    ...[...row.counts, ...(hasOther ? [row.other] : [])].map((count, at) => {
      const where = ["pair", `${row.label} taken for ${columns[at]}`, name, row.label, rows[at]?.label ?? null];
      const onclick = () => showTasks({ where });
      return count ? h(`button.pill.${at === own ? "good" : "bad"}`, whole(count), { onclick }) : h("span.soft", "0");
    }),
    ...row.figures.map(fixed),
  ];
  const corner = `${name}: expected ↓ predicted →`;
  return h(
    ".card.confusion",
    grid([corner, ...columns], rows.map(line), (column) => column !== corner),
    more > 0 && h("p.soft", `And ${counted(more, "more label")}, in summary.json.`),
  );
}

function figuresOf(cell) {
  const scored = cell.tasks.flatMap(countedOf).filter((episode) => episode.reward !== null);
  return [
    h(
      ".charts",
      histogram("Reward", scored, "reward", (value) => `${+value.toFixed(3)}`, cell.reward_range),
      histogram("Tokens", scored, "tokens", whole),
      histogram("Latency", scored, "seconds", seconds),
    ),
    h(".tables", rewardsTable(cell, scored), tagsTable(cell), Object.entries(cell.labels).map(labelsTable)),
    cell.confusion.map(confusionMatrix),
  ];
}
