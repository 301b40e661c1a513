// The list of one cell's tasks, or the table of several cells' tasks side by side.
const PAGE = 50;
const COMPARED_FILTERS = ["disagree", "lost", "gained", "agree", "error"];
const list = h(".card");
const controls = h(".bar");
const onSearch = () => go({ q: search.value.trim() }, { replace: true });
const search = h("input", {
  type: "search",
  placeholder: "Search everything ( / )",
  "aria-label": "Search",
  oninput: onSearch,
});
const searchCount = h("span.soft.count", { role: "status" });
// `rows` are those that pass the filters and the search, of `all`. They are final once `ready`.
let listed = { rows: [], all: [], ready: null, extend: () => {} };

const addressOf = (row) => ({ task: row.task.id, in: row.cell && row.cell !== shownCell() ? row.cell.label : null });

function outcomeOf(episode, match) {
  if (match?.snippet) {
    const [before, after] = match.snippet;
    const source = match.episode ? match.episode.replaced && "earlier try" : "baseline";
    return [source && h("span.pill.plain", source), " ", marked(tail(before, 30) + head(after, 100))];
  }
  if (episode.error) return h("span.reason", head(episode.error, 120));
  const reply = episode.reply?.trim() ? tail(episode.reply, 90) : h("i", "no reply");
  return [h("div", reply), episode.reason && h("div.reason", head(episode.reason, 120))];
}

// What one of the cells that stand side by side made of a task. `task` is undefined if it did not play it.
function answerOf(task, episode, match) {
  if (!task) return "–";
  const status = task.labels.find((word) => ["error", "mixed", "solved", "unsolved"].includes(word));
  const tone = status === "unsolved" ? "bad" : toneOf(status);
  const score = task.score === null ? status : fixed(task.score);
  return [h(`span.pill.${tone}`, score), h(".soft", outcomeOf(episode, match))];
}

function taskRow(row, withCells) {
  const { task, cell } = row;
  const name = h("td.name", link(h("span.mono", marked(task.id))), withCells && h("p.soft.small", cell.label));
  const prompt = h("td.prompt", marked(head(task.prompt, 120)));
  const onclick = () => openTask(addressOf(row));
  if (!cell) {
    const picked = tellingRollouts(row);
    const columns = comparedCells().map(({ label }, at) =>
      h("td.answer", { "data-name": label }, answerOf(row.tasks[at], picked[at], row.matches?.[at])),
    );
    name.append(h("p.soft.small", marked(head(task.prompt, 80))));
    return h("tr", { onclick }, name, columns);
  }
  const before = scoreBefore(task);
  return h(
    "tr",
    { onclick },
    name,
    h("td.labels", task.labels.map(pill)),
    h("td.number", withOld(before !== null && [before, task.score], task.score)),
    prompt,
    h("td.soft.reply", outcomeOf(tellingPair(task).now, row.matches?.[0])),
  );
}

function taskTable(rows, isSearching) {
  const body = h("tbody");
  const footer = h(".more.soft");
  const withCells = rows.some((row) => row.cell && row.cell !== shownCell());
  listed.extend = (least = 0) => {
    const from = body.children.length;
    body.append(...rows.slice(from, Math.max(from + PAGE, least)).map((row) => taskRow(row, withCells)));
    const shown = body.children.length;
    const more = shown < rows.length && h("button", "Show more", { onclick: () => focusRow(shown) });
    const where = view.q && run.cells.length > 1 && !view.compare ? "in all cells " : "";
    fill(footer, isSearching ? "Searching…" : [`${whole(shown)} of ${counted(rows.length, "task")} `, where, more]);
  };
  listed.extend();
  const heads = columnHeads();
  return [h("table.list", { style: `--columns: ${heads.length}` }, h("thead", h("tr", heads)), body), footer];
}

function columnHeads() {
  const wide = (width) => ({ style: `width: ${width}` });
  if (view.compare) return [h("th", "task", wide("220px")), ...comparedCells().map((cell) => h("th", cell.label))];
  return [
    h("th", "task", wide("20%")),
    h("th", "outcome", wide("12%")),
    h("th.number", "reward", wide("124px")),
    h("th", "prompt"),
    h("th", view.q ? "match" : "end of the reply"),
  ];
}

function focusRow(index) {
  const rows = list.querySelector("tbody").children;
  if (index >= rows.length && index < listed.rows.length) listed.extend(index + 1);
  rows[index]?.querySelector("button").focus({ preventScroll: true });
  rows[index]?.scrollIntoView({ block: "nearest" });
}

const toggle = (label, isOn, changes) => h("button", label, { "aria-pressed": isOn, onclick: () => go(changes) });

// The buttons that put the cells of one taskset side by side.
function compareButtons() {
  const compared = comparedCells();
  const siblings = siblingsOf(compared[0] ?? shownCell());
  if (siblings.length < 2) return null;
  const labels = (cells) => cells.map((cell) => cell.label);
  const column = (cell) => {
    const isOn = compared.includes(cell);
    const after = siblings.filter((other) => (other === cell ? !isOn : compared.includes(other)));
    // The other filters mean something else once the columns change.
    const filter = view.filter === "disagree" ? view.filter : null;
    return toggle(cell.label, isOn, after.length ? { compare: labels(after), filter } : {});
  };
  return h(
    ".bar.wide",
    toggle("One cell", !view.compare, { compare: null, filter: null }),
    toggle("Side by side", Boolean(view.compare), { compare: labels(siblings), filter: null, where: null }),
    view.compare && [h("span.soft", "of"), siblings.map(column)],
  );
}

function filterButtons(rows) {
  const button = (word) => {
    const size = rows.filter((row) => row.labels.includes(word)).length;
    const isOn = word === view.filter;
    return (size > 0 || isOn) && toggle(`${word} ${whole(size)}`, isOn, { filter: word });
  };
  const words = view.compare ? COMPARED_FILTERS : FILTERS;
  return [toggle(`all ${whole(rows.length)}`, !view.filter, { filter: null }), words.map(button)];
}

function tagMenu({ tags }) {
  const options = tags.map(({ tag }) => h("option", tag, { value: tag }));
  const menu = h("select", { "aria-label": "Tag" }, h("option", "All tags", { value: "" }), options);
  menu.value = view.tag ?? "";
  menu.addEventListener("change", () => go({ tag: menu.value }));
  return tags.length > 0 && menu;
}

function drawControls(rows) {
  const focused = [...controls.querySelectorAll("button, select")].indexOf(document.activeElement);
  const where = view.where && toggle(`${view.where[1]} ×`, true, { where: null });
  fill(controls, compareButtons(), filterButtons(rows), tagMenu(shownCell()), where);
  controls.querySelectorAll("button, select")[focused]?.focus();
}

function drawTasks() {
  const cell = shownCell();
  const words = view.q;
  const cells = words ? [cell, ...run.cells.filter((other) => other !== cell)] : [cell];
  const all = view.compare ? comparedRows(comparedCells()) : cells.flatMap(rowsOf);
  const mine = { all };
  listed = mine;
  const show = (found, isSearching) => {
    const terms = termsOf(words);
    const isFound = (row) => {
      row.matches = row.tasks.map((task) => task && matchIn(task, found, terms));
      return row.matches.some(Boolean);
    };
    const rows = all.filter((row) => (!view.tag || row.task.tags.includes(view.tag)) && (!words || isFound(row)));
    mine.rows = rows.filter((row) => !view.filter || row.labels.includes(view.filter));
    drawControls(rows);
    fill(list, taskTable(mine.rows, isSearching));
    fill(searchCount, words && (isSearching ? "Searching…" : `${counted(mine.rows.length, "task")} found`));
    list.setAttribute("aria-busy", isSearching);
  };
  if (search.value.trim() !== (words ?? "")) search.value = words ?? "";
  show(new Map(), Boolean(words));
  mine.ready = words && searchFor(words).then((found) => listed === mine && show(found, false));
}

list.addEventListener("keydown", (event) => {
  const by = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  const row = event.target.closest("tbody tr");
  if (!by || !row) return;
  event.preventDefault();
  focusRow(row.sectionRowIndex + by);
});
search.addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown" && event.key !== "Enter") return;
  event.preventDefault();
  focusRow(0);
});
