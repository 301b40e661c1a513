// Shows a text. A long one shows its start and its end, with a button for the middle.
// The middle is in the page all along, so that a search can find it.
const START = { characters: 240, lines: 3 };
const END = { characters: 700, lines: 8 };
const FOLDED_OVER = 1500;
const MOST_LINES_OF_OUTPUT = 16;

const aside = (title, body, isOpen) => h("details", Boolean(isOpen) && { open: "" }, h("summary", title), body);

// `other` is the same text of another side. Give `runs` in its place if the two are already compared.
function text(value, selector = ".text", { other, runs, foldOver = FOLDED_OVER, isOutput = false } = {}) {
  const shown = withoutData(value);
  runs ??= differences(shown, other && withoutData(other));
  const lines = shown.split("\n");
  const isLong = shown.length > foldOver || (isOutput && lines.length > MOST_LINES_OF_OUTPUT);
  if (!isLong) return h(selector, runs.map(runView));
  const startLength = Math.min(START.characters, lines.slice(0, START.lines).join("\n").length + 1);
  const endLength = Math.min(END.characters, lines.slice(-END.lines).join("\n").length);
  const from = boundary(shown, startLength);
  const to = boundary(shown, shown.length - endLength);
  const middle = sliceRuns(runs, from, to);
  // Two outputs of a command nearly always differ somewhere, which is no reason to show all of both.
  const isChanged = !isOutput && middle.some((run) => run.differs);
  if (isChanged || to - from < START.characters / 4) return h(selector, runs.map(runView));
  const label = `Show ${counted(to - from, "more character")}`;
  const hidden = h("span.middle", { hidden: "" }, middle.map(runView));
  return h(
    selector,
    sliceRuns(runs, 0, from).map(runView),
    h("button.unfold", { "aria-label": label, onclick: () => reveal(hidden) }),
    hidden,
    sliceRuns(runs, to, shown.length).map(runView),
  );
}

// Opens all that hides an element.
function reveal(element) {
  for (let around = element; around; around = around.parentElement) {
    if (around.matches("details")) around.open = true;
    if (around.matches(".middle")) around.hidden = false;
  }
}
