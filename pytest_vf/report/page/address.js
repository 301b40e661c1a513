// All that is in view stands in the address, so that a link, a reload and Back lead to the same place.
//   cell, filter, tag, where, q   which tasks are listed
//   compare                       the cells that stand side by side
//   task, in, rollouts            the open task, its cell if that is another, and each side's rollout
//   side, trace, branch, turn     a place in that task; without `side` and `trace`, in the last side's main trace
//   find                          the search inside that task
const AS_JSON = ["compare", "where", "rollouts"];
const NO_PLACE = { side: null, trace: null, branch: null, turn: null };
const CLOSED = { task: null, in: null, rollouts: null, find: null, ...NO_PLACE };
let view = {};

function readAddress() {
  view = {};
  for (const [name, text] of new URLSearchParams(location.hash.slice(1))) {
    try {
      const value = AS_JSON.includes(name) ? JSON.parse(text) : text;
      if (Array.isArray(value) === AS_JSON.includes(name)) view[name] = value;
    } catch {
      // A link that was cut short still opens the rest.
    }
  }
}

// Changes the address, and draws nothing.
function setAddress(changes, { replace = false, state = replace ? history.state : null } = {}) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries({ ...view, ...changes })) {
    if ((value ?? "") !== "") query.set(name, AS_JSON.includes(name) ? JSON.stringify(value) : value);
  }
  history[replace ? "replaceState" : "pushState"](state, "", `#${query}`);
  readAddress();
}

function go(changes, options) {
  setAddress(changes, options);
  draw();
}

// An open task is one entry of the history, however often its row is clicked, so that one step back closes it.
const openTask = (changes) => go({ ...CLOSED, ...changes }, { state: "opened", replace: history.state === "opened" });
const closeTask = () => (history.state === "opened" ? history.back() : go(CLOSED, { replace: true }));

// For a count or a row that names tasks.
function showTasks(changes) {
  go({ ...CLOSED, filter: null, tag: null, where: null, q: null, compare: null, ...changes });
  byId("tasks").scrollIntoView();
  byId("tasks").querySelector("tbody button")?.focus({ preventScroll: true });
}

// A suite of several files is no cell, so the page opens on the first that lost a case.
const failedGate = run.gates.find((gate) => gate.fails);
const failing = cellNamed(failedGate?.label) ?? cellNamed(failedGate?.counts[0]?.cell);
const withErrors = run.cells.find((cell) => cell.row.errors !== "0");
const shownCell = () => cellNamed(view.cell) ?? failing ?? withErrors ?? run.cells[0];
const comparedCells = () => (view.compare ?? []).map(cellNamed).filter(Boolean);
