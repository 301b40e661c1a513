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

function taskRow(row, withCells) {
  const { task, cell } = row;
  const name = h("td.name", link(h("span.mono", marked(task.id))), withCells && h("p.soft.small", cell.label));
  const prompt = h("td.prompt", marked(head(task.prompt, 120)));
  const onclick = () => openTask(addressOf(row));
  if (!cell) {
    const picked = tellingRollouts(row);
    const columns = comparedCells().map(({ label }, at) => {
      const own = row.tasks[at];
      const status = own?.labels.find((word) => ["error", "mixed", "solved", "unsolved"].includes(word));
      const score =
        own &&
        h(
          `span.pill.${status === "unsolved" ? "bad" : toneOf(status)}`,
          own.score === null ? status : fixed(own.score),
        );
      return h(
        "td.answer",
        { "data-name": label },
        own ? [score, h(".soft", outcomeOf(picked[at], row.matches?.[at]))] : "–",
      );
    });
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
  const single = [
    ["task", "20%"],
    ["outcome", "12%"],
    ["reward", "124px"],
    ["prompt"],
    [view.q ? "match" : "end of the reply"],
  ];
  const heads = view.compare ? [["task", "220px"], ...comparedCells().map((cell) => [cell.label])] : single;
  const head = heads.map(([name, width]) =>
    h(width === "124px" ? "th.number" : "th", name, width && { style: `width: ${width}` }),
  );
  return [h("table.list", { style: `--columns: ${heads.length}` }, h("thead", h("tr", head)), body), footer];
}

function focusRow(index) {
  const rows = list.querySelector("tbody").children;
  if (index >= rows.length && index < listed.rows.length) listed.extend(index + 1);
  rows[index]?.querySelector("button").focus({ preventScroll: true });
  rows[index]?.scrollIntoView({ block: "nearest" });
}

function drawControls(rows) {
  const cell = shownCell();
  const compared = comparedCells();
  const siblings = siblingsOf(compared[0] ?? cell);
  const toggle = (label, isOn, changes) => h("button", label, { "aria-pressed": isOn, onclick: () => go(changes) });
  const sizes = (view.compare ? COMPARED_FILTERS : FILTERS).map((word) => [
    word,
    rows.filter((row) => row.labels.includes(word)).length,
  ]);
  const filters = [["all", rows.length], ...sizes.filter(([word, size]) => size || word === view.filter)];
  const tag = h(
    "select",
    { "aria-label": "Tag", onchange: () => go({ tag: tag.value }) },
    h("option", "All tags", { value: "" }),
  );
  tag.append(...cell.tags.map((row) => h("option", row.tag, { value: row.tag })));
  tag.value = view.tag ?? "";
  const column = (one) => {
    const others = siblings.filter((other) => compared.includes(other) !== (other === one)).map((other) => other.label);
    return toggle(
      one.label,
      compared.includes(one),
      others.length ? { compare: others, filter: view.filter === "disagree" ? "disagree" : null } : {},
    );
  };
  const focused = [...controls.querySelectorAll("button, select")].indexOf(document.activeElement);
  fill(
    controls,
    siblings.length > 1 &&
      h(
        ".bar.wide",
        toggle("One cell", !view.compare, { compare: null, filter: null }),
        toggle("Side by side", Boolean(view.compare), {
          compare: siblings.map((one) => one.label),
          filter: null,
          where: null,
        }),
        view.compare && [h("span.soft", "of"), siblings.map(column)],
      ),
    filters.map(([word, size]) =>
      toggle(`${word} ${whole(size)}`, word === (view.filter ?? "all"), { filter: word === "all" ? null : word }),
    ),
    cell.tags.length > 0 && tag,
    view.where && toggle(`${view.where[1]} ×`, true, { where: null }),
  );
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
