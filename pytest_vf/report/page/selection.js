// Which tasks are listed, in which order, and on which rollouts they open.
const ORDER = [
  "broken",
  "failed",
  "lost",
  "lowered",
  "error",
  "gained",
  "raised",
  "flaky",
  "unsolved",
  "mixed",
  "solved",
];
const FILTERS = [...ORDER, "new", "changed", "truncated", "uncounted"];
const SAME = 1e-9;

const meanOf = (values) => (values.length ? values.reduce((sum, value) => sum + value) / values.length : null);
const lowest = (value) => value ?? -Infinity;

// Its score in the baseline, or else before a rescore.
function scoreBefore(task) {
  if (task.old) return task.old.score;
  return meanOf(
    countedOf(task)
      .map((episode) => episode.previous?.[0] ?? null)
      .filter((value) => value !== null),
  );
}

const changeOf = (task) => (scoreBefore(task) === null || task.score === null ? 0 : task.score - scoreBefore(task));

function labelsOf(task) {
  const statuses = new Set(countedOf(task).map((episode) => episode.status));
  const change = task.old ? 0 : changeOf(task);
  return [
    ...(task.changes ?? []),
    change < -SAME && "lowered",
    change > SAME && "raised",
    statuses.has("error") ? "error" : statuses.size > 1 ? "mixed" : [...statuses][0],
    countedOf(task).some((episode) => episode.truncated) && "truncated",
  ].filter(Boolean);
}

// The worst first. Of the gains, the largest come first.
function ordered(cell) {
  if (cell.ordered) return cell.ordered;
  const keyed = cell.tasks.map((task) => {
    task.labels = labelsOf(task);
    const rank = Math.min(...task.labels.map((label) => FILTERS.indexOf(label)));
    return { task, rank, size: Math.abs(changeOf(task)) };
  });
  keyed.sort(
    (one, other) => one.rank - other.rank || other.size - one.size || (one.task.score ?? 0) - (other.task.score ?? 0),
  );
  cell.ordered = keyed.map(({ task }) => task);
  return cell.ordered;
}

// `view.where` is a kind, words for the reader, and that kind's arguments. Each kind tests an episode.
const WHERE = {
  status: (episode, status) => episode.status === status,
  bin: (episode, field, low, high, bin) =>
    episode.reward !== null && episode[field] !== null && binOf(episode[field], low, high) === bin,
  under: (episode, name, best) => (episode.lacks?.includes(name) ? 0 : (episode.scores[name] ?? best)) !== best,
  cause: (episode, cause) => episode.cause === cause,
  label: (episode, name, label) => episode.labels?.[name] === label,
  pair: (episode, name, expected, predicted) => {
    const pair = episode.pairs?.[name];
    const labels = () =>
      shownCell()
        .confusion.find((one) => one.name === name)
        .rows.map((row) => row.label);
    return pair?.[0] === expected && (predicted === null ? !labels().includes(pair[1]) : pair[1] === predicted);
  },
};

function episodeWhere(task) {
  const [kind, , ...rest] = view.where ?? [];
  return Object.hasOwn(WHERE, kind) ? countedOf(task).find((episode) => WHERE[kind](episode, ...rest)) : undefined;
}

function isWhere(task) {
  const [kind, , gate, word] = view.where ?? [];
  if (kind === "gate") return run.gates[gate]?.named[word]?.includes(task.id);
  return !kind || Boolean(episodeWhere(task));
}

// A row has a `task`, its `cell` and its `labels`. Side by side, `tasks` has one or none for each cell.
const rowOf = (cell, task) => ({ cell, task, tasks: [task], labels: task.labels });
const rowsOf = (cell) =>
  ordered(cell)
    .filter(isWhere)
    .map((task) => rowOf(cell, task));

function comparedRows(cells) {
  cells.forEach(ordered);
  const ids = new Set(cells.flatMap((cell) => cell.tasks.map((task) => task.id)));
  const rows = [...ids].map((id) => {
    const tasks = cells.map((cell) => taskOf(cell, id));
    const scores = tasks.map((task) => task?.score ?? null).filter((score) => score !== null);
    const spread = scores.length && Math.max(...scores) - Math.min(...scores);
    const isPair = cells.length === 2 && scores.length === 2 && tasks[0].hash === tasks[1].hash;
    const labels = [
      spread > SAME ? "disagree" : scores.length === cells.length && "agree",
      isPair && spread > SAME && (scores[1] < scores[0] ? "lost" : "gained"),
      tasks.some((task) => task?.labels.includes("error")) && "error",
    ];
    return { task: tasks.find(Boolean), tasks, labels: labels.filter(Boolean), spread, mean: meanOf(scores) ?? 0 };
  });
  return rows.sort((one, other) => other.spread - one.spread || one.mean - other.mean);
}

const worstOf = (episodes) =>
  episodes.reduce((found, one) => (lowest(one.reward) < lowest(found.reward) ? one : found), episodes[0]);
const bestOf = (episodes) =>
  episodes.reduce((found, one) => (lowest(one.reward) > lowest(found.reward) ? one : found), episodes[0]);

// The pair that shows a change best: for a gain, the best new rollout beside the worst old one.
function tellingPair(task, match) {
  const isGain = changeOf(task) > SAME && !task.labels.includes("error");
  const [ofNew, ofOld] = isGain ? [bestOf, worstOf] : [worstOf, bestOf];
  const scored = task.old?.episodes.filter((episode) => episode.reward !== null) ?? [];
  return {
    old: match?.old ?? ofOld(scored) ?? task.old?.episodes[0],
    now: match?.episode ?? episodeWhere(task) ?? ofNew(countedOf(task)),
  };
}

// Side by side, a cell above the others shows its best rollout, and any other its worst.
function tellingRollouts(row) {
  const pick = (task) => (task.score > row.mean + SAME ? bestOf : worstOf)(countedOf(task));
  return row.tasks.map((task, at) => task && (row.matches?.[at]?.episode ?? pick(task)));
}
