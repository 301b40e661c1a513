// The open task, with a side for its baseline and one for this run, or one for each of the compared cells.
const dialog = byId("detail");
const detailTitle = h("h2.mono", { id: "detail-title", tabindex: -1 });
const detailSteps = h(".steps");
const detailBody = h(".body");
const closeButton = h("button.close", "Close", { onclick: closeTask });
fill(dialog, h(".bar", detailTitle, findBar, detailSteps, closeButton), detailBody);

// The task that is drawn or being drawn, and a promise that the drawing has ended.
let drawn = null;
let detailDrawn = null;

const otherOf = (side, sides) => sides[side.number ? 0 : 1];
// What the address calls an episode of a side.
const keyOf = (episode) => (episode.replaced ? `try ${episode.replaced}` : episode.rollout);

function sidesOf(row) {
  if (!row.cell) {
    const picked = tellingRollouts(row);
    return comparedCells().map((cell, at) => ({
      episodes: [],
      ...row.tasks[at],
      title: cell.label,
      shown: picked[at],
    }));
  }
  const { task, cell } = row;
  const { old, now } = tellingPair(task, row.matches?.[0]);
  const own = { ...task, title: "This run", model: cell.row.model, shown: now };
  if (!task.old) return [own];
  return [{ ...task.old, title: "Baseline", model: cell.old.model, shown: old, summary: !old && task.old }, own];
}

function rolloutButtons(side, sides) {
  const button = (one) => {
    const kind = one.replaced ? "Earlier try of rollout" : "Rollout";
    const label = `${kind} ${one.rollout}: ${one.status}${one.confirming ? ", to confirm" : ""}`;
    const tone = { solved: "good", unsolved: "bad", error: "warn" }[one.status];
    const rollouts = sides.map((each) => (each === side ? one : each.shown)).map((each) => (each ? keyOf(each) : null));
    const onclick = () => go({ ...NO_PLACE, rollouts }, { replace: true });
    return h(
      `button.rollout.${tone}${one.confirming ? ".confirming" : ""}`,
      one.reward === null ? "error" : +one.reward.toFixed(2),
      { "aria-label": label, title: label, "aria-pressed": one === side.shown, onclick },
    );
  };
  if (side.episodes.length < 2 && !side.tries) return null;
  return h(
    ".bar",
    h("span.soft", `Mean ${fixed(side.score)}. Rollouts:`),
    side.episodes.map(button),
    side.tries && [h("span.soft", "Earlier tries:"), side.tries.map(button)],
  );
}

// A side has three parts, each of which starts at the same height as those of the other sides.
function sideView(side, sides, choice, hasLead) {
  const { episode, summary } = side;
  const other = otherOf(side, sides);
  const figures = episode
    ? [pill(episode.status), h("b", fixed(episode.reward))]
    : summary && h("b", fixed(side.score));
  const heading = h(
    "div",
    h(".heading", h(".grow", h("h2", side.title), h("p.soft", side.model)), figures),
    rolloutButtons(side, sides),
  );
  if (episode) {
    return h(
      ".side",
      heading,
      h(".facts", factsView(side, other, hasLead)),
      h(".traces", tracesView(side, other, choice, hasLead)),
    );
  }
  if (!summary) return h(".side", heading, h("p.soft", "This cell did not play it."));
  const output = !hasLead && keptView(summary, replyOf(mainTrace(other.episode)));
  return h(".side", heading, h(".facts", scoresView(summary)), h(".traces", output));
}

function step(by) {
  const row = listed.rows[listed.rows.indexOf(drawn?.row) + by];
  if (row) go({ ...CLOSED, ...addressOf(row), find: view.find }, { replace: true });
}

// The row of the task that the address names. A link may name one that is not listed, or is in another cell.
function namedRow() {
  const cell = cellNamed(view.in) ?? shownCell();
  const isIt = (row) => row.task.id === view.task && (row.cell ?? cell) === cell;
  const row = listed.rows.find(isIt) ?? listed.all.find(isIt);
  if (row) return row;
  const candidates = (view.in ?? view.cell) ? [cell] : [cell, ...run.cells];
  const owner = candidates.find((one) => taskOf(one, view.task));
  if (!owner) return undefined;
  ordered(owner);
  return rowOf(owner, taskOf(owner, view.task));
}

function drawBar(row) {
  const index = listed.rows.indexOf(row);
  fill(detailTitle, view.task);
  detailTitle.title = view.task;
  fill(
    detailSteps,
    index >= 0 && h("span.soft", `${whole(index + 1)} of ${whole(listed.rows.length)}`),
    h("button", "←", { "aria-label": "Previous task", onclick: () => step(-1), disabled: index <= 0 }),
    h("button", "→", { "aria-label": "Next task", onclick: () => step(1), disabled: index === listed.rows.length - 1 }),
  );
}

function drawSides(row, sides) {
  const hasLead = sides.some((side) => side.episode?.harness === "pytest");
  const traces = sides.map((side) => mainTrace(side.episode));
  const choice = branchChoice(traces, view.trace ? undefined : view.branch);
  const kept = sides[0].summary?.output;
  const reply = replyOf(traces[1]);
  fill(
    detailBody,
    h(
      ".labels",
      row.labels.map(pill),
      row.task.tags.map((tag) => h("span.pill.plain", tag)),
    ),
    row.labels.includes("uncounted") &&
      h("p.soft", `This is one of the tasks that were played but not counted. ${run.uncounted}`),
    hasLead && leadView(sides, choice.rows),
    h(
      ".sides",
      sides.map((side) => sideView(side, sides, choice, hasLead)),
    ),
  );
  if (kept && reply && !hasLead) markLastReply(reply, kept);
}

// Without a lead, the reply is marked where it stands in the transcript.
function markLastReply(reply, kept) {
  const shown = withoutData(reply);
  const candidates = [...detailBody.querySelectorAll(".side:last-child .assistant > .text")];
  const runs = differencesFromKept(shown, kept);
  const element = candidates.findLast((one) => one.textContent === shown);
  element?.replaceWith(text(reply, ".text", { runs, foldOver: FOLDED_BY_ROLE.assistant }));
}

const sayMissing = (what) => detailBody.prepend(h("p.notice", { role: "alert" }, `This report has no ${what}.`));

// Goes to the turn that the address names, and says so if a part of the address leads nowhere.
function showPlace(sides) {
  const number = Number(view.side ?? sides.length - 1);
  const episode = sides[number]?.episode;
  const traces = detailBody.querySelectorAll(".side")[number]?.querySelectorAll("details.trace");
  const trace = traces?.[view.trace ?? episode?.main_trace ?? 0];
  const branches = trace?.querySelectorAll("button.branch").length || 1;
  if (view.branch && !(view.branch >= 1 && view.branch <= branches))
    return sayMissing(`branch ${view.branch} in this episode`);
  if (!view.turn) return view.trace && trace?.scrollIntoView();
  const turns = trace?.querySelector(".turns");
  const turn =
    turns?.querySelectorAll(".turn")[view.turn - 1] ?? (view.turn === "1" && turns?.dataset.turns === "1" && turns);
  return turn ? showTurn(turn) : sayMissing(`turn ${view.turn} in this episode`);
}

async function drawDetail() {
  if (view.task === undefined) return closeDetail();
  await listed.ready;
  if (view.task === undefined) return;
  const unknownCell = [view.in, view.cell].find((label) => label && !cellNamed(label));
  const row = unknownCell ? undefined : namedRow();
  const isAnother = !dialog.open || drawn?.task !== view.task || drawn.row?.cell !== row?.cell;
  const mine = { row, task: view.task };
  drawn = mine;
  const sides = row ? sidesOf(row) : [];
  const missing = [];
  await Promise.all(sides.map((side, number) => loadSide(side, number, missing)));
  if (drawn !== mine || view.task === undefined) return;

  const buttons = () => [...detailBody.querySelectorAll(".rollout, .branch")];
  const focused = buttons().indexOf(document.activeElement);
  const isFinding = findBar.contains(document.activeElement);
  drawBar(row);
  if (row) drawSides(row, sides);
  else {
    fill(detailBody);
    missing.push(
      unknownCell ? `cell "${unknownCell}"` : `task "${view.task}"${view.cell ? ` in ${view.in ?? view.cell}` : ""}`,
    );
  }
  missing.forEach(sayMissing);
  if (!dialog.open) dialog.showModal();
  if (!isFinding) ((!isAnother && buttons()[focused]) || detailTitle).focus({ preventScroll: true });
  if (isAnother || view.find) findBox.value = view.find ?? view.q ?? "";
  if (isAnother) dialog.scrollTop = 0;
  markMatches();
  if (isAnother && !view.turn) {
    showMatch(0);
    if (!matches.length && !view.branch) stepMatch(1); // the match may be in another branch
  }
  if (row) showPlace(sides);
}

// Gives a side its number and its episode: the one that the address names, or else the one that it opens on.
async function loadSide(side, number, missing) {
  const key = view.rollouts?.[number] ?? null;
  const named = [...side.episodes, ...(side.tries ?? [])].find((one) => keyOf(one) === key);
  if (key !== null && !named) missing.push(`rollout ${key} of this task`);
  side.number = number;
  side.shown = named ?? side.shown;
  side.episode = side.shown && (await episodeAt(side.shown.at));
}

function closeDetail() {
  const row = drawn?.row;
  drawn = null;
  if (dialog.open) dialog.close();
  if (row) focusRow(listed.rows.indexOf(row));
}

// Escape closes the dialog by itself, and the address has to follow.
dialog.addEventListener("close", () => drawn && !dialog.open && closeTask());

// The second half of a double click on a row lands on the task that the first half has opened.
let firstClicked = null;
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2) firstClicked = event.target;
    else if (dialog.contains(event.target) && list.contains(firstClicked)) {
      event.preventDefault();
      event.stopPropagation();
      getSelection().removeAllRanges();
    }
  },
  { capture: true },
);

dialog.addEventListener("click", (event) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const isOutside = event.x < left || event.x > right || event.y < top || event.y > bottom;
  if (event.target === dialog && isOutside) closeTask();
});

dialog.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const hasModifier = event.altKey || event.metaKey || event.ctrlKey || event.shiftKey;
  if (by && !hasModifier && event.target !== findBox) step(by);
});
