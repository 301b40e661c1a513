const spread = h("div");

function showCell(index) {
  fill(spread, spreadOf(run.cells[index]));
  drawTasks(run.cells[index]);
}

const failing = run.gates.find((gate) => gate.fails);
const first = Math.max(0, run.cells.findIndex((cell) => cell.label === failing?.label));
const picker = h("select", { "aria-label": "Cell", onchange: () => showCell(picker.selectedIndex) });
fill(picker, run.cells.map((cell) => h("option", cell.label)));
picker.selectedIndex = first;

drawTop();
fill(byId("gates"), run.gates.map(gateCard));
drawCells();
fill(byId("spread"), h(".bar", h("h2", "Spread"), run.cells.length > 1 && picker), spread);
showCell(first);

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !dialog.open && event.target.tagName !== "INPUT") {
    event.preventDefault();
    document.querySelector("input[type=search]").focus();
  }
});
