// Makes elements, and formats numbers. Every text goes in as a text node, and nothing is ever parsed as HTML.

// h("p.soft", "Some text", { title: "A hint" }) makes a <p class="soft">. Parts that are null or false are left out.
function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false) continue;
    if (part instanceof Node || typeof part !== "object") element.append(part);
    else setAttributes(element, part);
  }
  return element;
}

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "disabled") element.disabled = value;
    else element.setAttribute(name, value);
  }
}

const byId = (id) => document.getElementById(id);
const fill = (element, ...parts) => element.replaceChildren(...h("div", parts).childNodes);
const fixed = (value) => (value === null ? "–" : value.toFixed(3));
const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(3);
const whole = (value) => (value === null ? "–" : Math.round(value).toLocaleString("en"));
const seconds = (value) => (value < 1 ? `${Math.round(value * 1000)} ms` : `${value.toFixed(1)} s`);
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

const TONES = {
  good: ["solved", "gained", "raised"],
  bad: ["error", "lost", "broken", "failed", "lowered"],
  warn: ["mixed", "changed", "truncated", "flaky", "new", "stale"],
};
const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
const pill = (word) => h(`span.pill.${toneOf(word)}`, word);
const link = (label, onclick, attributes) => h("button.link", label, { onclick }, attributes);

// Each figure carries its column's name, which a narrow screen shows in place of the header.
function grid(columns, rows, isNumber = () => false) {
  const cell = (tag) => (value, at) =>
    h(isNumber(columns[at]) ? `${tag}.number` : tag, value, { "data-name": columns[at] });
  const body = rows.map((row) => h("tr", row.map(cell("td"))));
  return h("table", h("thead", h("tr", columns.map(cell("th")))), h("tbody", body));
}
