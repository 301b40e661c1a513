const PAGE = 50;
const ORDER = ["lost", "gained", "error", "unsolved", "mixed", "solved", "changed", "truncated"];

function statusOf(task) {
  const statuses = new Set(task.episodes.map((episode) => episode.status));
  return statuses.has("error") ? "error" : statuses.size > 1 ? "mixed" : [...statuses][0];
}

function labelsOf(task) {
  return [task.change, statusOf(task), task.episodes.some((episode) => episode.truncated) && "truncated"].filter(Boolean);
}

function taskRow(task, open) {
  const reward = task.before === null ? fixed(task.score) : [h("span.soft", `${fixed(task.before)} → `), fixed(task.score)];
  return h(
    "tr",
    { onclick: open },
    h("td", h("button.link.mono", task.id, { title: task.id })),
    h("td", task.labels.map(pill)),
    h("td.number", reward),
    h("td", task.prompt),
    h("td.soft", task.reply.length > 32 && statusOf(task) !== "error" ? `…${task.reply.slice(-30)}` : task.reply),
  );
}

function taskTable(tasks) {
  const body = h("tbody");
  const footer = h(".more.soft", { role: "status" });
  const extend = () => {
    const from = body.children.length;
    const rows = tasks.slice(from, from + PAGE).map((task, n) => taskRow(task, () => openTask(tasks, from + n)));
    body.append(...rows);
    const shown = body.children.length;
    fill(footer, `${whole(shown)} of ${counted(tasks.length, "task")} `, shown < tasks.length && h("button", "Show more", { onclick: extend }));
    if (from) rows[0].querySelector("button").focus();
  };
  extend();
  const heads = [["task", "13%"], ["outcome", "14%"], ["reward", "12%"], ["prompt", "34%"], ["end of the reply", "27%"]];
  const head = heads.map(([name, width]) => h(name === "reward" ? "th.number" : "th", name, { style: `width: ${width}` }));
  return [h("table.list", h("thead", h("tr", head)), body), footer];
}

function drawTasks(cell) {
  const rank = (task) => Math.min(...task.labels.map((label) => ORDER.indexOf(label)));
  const tasks = cell.tasks.map((task) => ({ ...task, labels: labelsOf(task) }));
  tasks.sort((one, other) => rank(one) - rank(other));
  const having = (label) => tasks.filter((task) => label === "all" || task.labels.includes(label));
  const labels = ["all", ...ORDER].filter((label) => label === "all" || having(label).length);
  const list = h(".card");
  let label = "all";
  let latest = 0;

  async function update() {
    const mine = ++latest;
    const words = search.value.trim().toLowerCase();
    const tagged = having(label).filter((task) => !tag.selectedIndex || task.tags.includes(tag.value));
    const isListed = (task) => holds([task.id, task.prompt, task.reply], words);
    fill(list, taskTable(tagged.filter(isListed)));
    list.setAttribute("aria-busy", Boolean(words));
    if (!words) return;
    const found = await searchTranscripts(words, () => mine !== latest);
    if (mine !== latest) return;
    fill(list, taskTable(tagged.filter((task) => isListed(task) || task.episodes.some(({ at }) => found.has(`${at}`)))));
    list.setAttribute("aria-busy", false);
  }

  const search = h("input", { type: "search", placeholder: "Search transcripts ( / )", "aria-label": "Search", oninput: update });
  const options = cell.tags.map((row) => h("option", row.tag, { value: row.tag }));
  const tag = h("select", { "aria-label": "Tag", onchange: update }, h("option", "All tags"), options);
  const names = labels.map((name) => `${name} ${whole(having(name).length)}`);
  const filters = choice(names, 0, (index) => ((label = labels[index]), update()));
  fill(byId("tasks"), h(".bar", h("h2.grow", "Tasks"), filters, options.length > 0 && tag, search), list);
  update();
}
