// Starts the page, and draws what the address asks for whenever it changes.

// What each part was last drawn for.
const last = {};

function ifChanged(part, key, drawPart) {
  const wanted = JSON.stringify(key);
  if (last[part] === wanted) return;
  last[part] = wanted;
  drawPart();
}

function draw() {
  const cell = shownCell();
  if (view.compare && !comparedCells().length) delete view.compare;
  picker.selectedIndex = run.cells.indexOf(cell);
  ifChanged("figures", cell.label, () => fill(byId("spread"), figuresOf(cell)));
  ifChanged("tasks", [cell.label, view.filter, view.tag, view.where, view.q, view.compare], drawTasks);
  detailDrawn = drawDetail();
}

drawTop();
drawVerdicts();
if (run.cells.length) {
  drawCells();
  fill(
    byId("picker"),
    h(".bar", h("h2", run.cells.length > 1 ? "Figures and tasks of" : "Figures"), run.cells.length > 1 && picker),
  );
  fill(byId("tasks"), h(".bar", h("h2.grow", "Tasks"), searchCount, search), controls, list);
  readAddress();
  if (view.task !== undefined && history.state !== "opened") {
    const linked = { ...view }; // so that Back closes a task that a link has opened
    setAddress(CLOSED, { replace: true });
    openTask(linked);
  } else draw();
  if (view.filter || view.where || view.tag || view.q || view.compare) byId("tasks").scrollIntoView();
  addEventListener("popstate", () => {
    readAddress();
    draw();
  });
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    const box = dialog.open ? findBox : search;
    box.focus();
    box.select();
  }
});
