// Draws intervals and histograms.
const BINS = 20;

function interval(mean, ci, [low, high], withZero = false) {
  if (ci === null) return "–";
  const at = (value) => (100 * (value - low)) / (high - low);
  const label = `${fixed(mean)}, from ${fixed(ci[0])} to ${fixed(ci[1])}`;
  return h(
    ".interval",
    { role: "img", "aria-label": label, title: label },
    h(".axis"),
    withZero && h(".zero", { style: `left: ${at(0)}%` }),
    h(".span", { style: `left: ${at(ci[0])}%; width: ${at(ci[1]) - at(ci[0])}%` }),
    h(".point", { style: `left: ${at(mean)}%` }),
  );
}

const binOf = (value, low, high) =>
  Math.max(0, Math.min(BINS - 1, Math.floor((BINS * (value - low)) / (high - low) + 1e-9)));

// `field` is that of an episode in the index. A bar opens its tasks.
function histogram(title, episodes, field, format, range) {
  const known = episodes
    .map((episode) => episode[field])
    .filter((value) => value !== null)
    .sort((a, b) => a - b);
  if (!known.length) return h(".card", h("h3", title), h("p.soft", "Not reported."));
  const [low, high] = range ?? [0, known.at(-1) || 1];
  const width = (high - low) / BINS;
  const counts = Array(BINS).fill(0);
  for (const value of known) counts[binOf(value, low, high)]++;
  const bar = (count, bin) => {
    const span = `${title} ${format(low + bin * width)} to ${format(low + (bin + 1) * width)}`;
    const label = `${span}: ${counted(count, "episode")}`;
    const fillOf = h("div", { style: `height: ${count && Math.max(3, (100 * count) / Math.max(...counts))}%` });
    const onclick = () => showTasks({ where: ["bin", span, field, low, high, bin] });
    return h("button", fillOf, { title: label, "aria-label": label, disabled: !count, onclick });
  };
  const median = (known[(known.length - 1) >> 1] + known[known.length >> 1]) / 2;
  return h(
    ".card",
    h("h3", title, " ", h("span.soft", `median ${format(median)} of ${counted(known.length, "episode")}`)),
    h(".bars", counts.map(bar)),
    h(".ends", h("span", format(low)), h("span", format(high))),
  );
}
