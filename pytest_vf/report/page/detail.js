const dialog = byId("detail");
let step = () => {};
let latestView = null;

// Shows one of the listed tasks. The arrow keys move through the others.
function openTask(tasks, index) {
  const task = tasks[index];
  const sides = h(".sides");
  const show = async (number) => {
    const own = task.episodes[number];
    const old = task.old.find((entry) => entry.rollout === own.rollout) ?? task.old[0];
    const view = (latestView = Promise.all([episodeAt(own.at), old && episodeAt(old.at)]));
    const [now, before] = await view;
    if (view === latestView) fill(sides, before && episodeView(before, "Baseline"), episodeView(now, "This run"));
  };
  step = (by) => tasks[index + by] && openTask(tasks, index + by);
  const rollouts = task.episodes.map((episode) => `Rollout ${episode.rollout}: ${episode.status}`);
  const firstBad = Math.max(0, task.episodes.findIndex((episode) => episode.status !== "solved"));
  const title = h("h2.mono", task.id, { id: "detail-title", tabindex: -1 });
  fill(
    dialog,
    h(
      ".bar",
      title,
      h(".grow", task.change && pill(task.change), task.tags.map((tag) => h("span.pill.plain", tag))),
      rollouts.length > 1 && choice(rollouts, firstBad, show),
      h("span.soft", `${whole(index + 1)} of ${whole(tasks.length)}`),
      h("button", "←", { "aria-label": "Previous task", onclick: () => step(-1), disabled: index === 0 }),
      h("button", "→", { "aria-label": "Next task", onclick: () => step(1), disabled: index === tasks.length - 1 }),
      h("button", "Close", { onclick: () => dialog.close() }),
    ),
    sides,
  );
  if (!dialog.open) dialog.showModal();
  title.focus();
  dialog.scrollTop = 0;
  show(firstBad);
}

dialog.addEventListener("click", (event) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  const isOutside = event.x < left || event.x > right || event.y < top || event.y > bottom;
  if (event.target === dialog && isOutside) dialog.close();
});
dialog.addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !(event.altKey || event.metaKey || event.ctrlKey || event.shiftKey)) step(by);
});
