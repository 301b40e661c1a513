// The search inside the open task. It marks the matches in what is drawn, counts them, and steps through them.
const SEARCHED = ".text, .searched";
const MOST_MATCHES = 2000;

// By the button of each branch that is not shown: the texts that only a click on it would show.
const textsBehind = new WeakMap();
// Each match is a list of <mark> elements, since it may span words that are marked as different.
let matches = [];
let currentMatch = 0;
let branchesWithMatches = [];

const findBox = h("input", { type: "search", placeholder: "Find ( / )", "aria-label": "Find in this task" });
const findCount = h("span.soft.count", { role: "status" });
const previousMatch = h("button", "↑", { "aria-label": "Previous match", onclick: () => stepMatch(-1) });
const nextMatch = h("button", "↓", { "aria-label": "Next match", onclick: () => stepMatch(1) });
const findBar = h(".find", findBox, findCount, previousMatch, nextMatch);

// Marks the matches in one element, and returns them.
function markIn(element, pattern, most) {
  const found = [...element.textContent.matchAll(pattern)].slice(0, most);
  if (!found.length) return [];
  const marks = found.map(() => []);
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  let offset = 0;
  for (const node of nodes) {
    const pieces = [];
    let done = 0;
    found.forEach((match, number) => {
      const from = Math.max(0, match.index - offset);
      const to = Math.min(node.length, match.index + match[0].length - offset);
      if (from >= to) return;
      const mark = h("mark", node.data.slice(from, to));
      marks[number].push(mark);
      pieces.push(node.data.slice(done, from), mark);
      done = to;
    });
    offset += node.length;
    if (pieces.length) node.replaceWith(...pieces, node.data.slice(done));
  }
  return marks;
}

function markMatches() {
  for (const mark of matches.flat()) mark.replaceWith(mark.textContent);
  detailBody.normalize();
  matches = [];
  currentMatch = 0;
  branchesWithMatches = [];
  const pattern = anyTermOf(findBox.value);
  if (pattern) {
    for (const element of detailBody.querySelectorAll(SEARCHED)) {
      matches.push(...markIn(element, pattern, MOST_MATCHES - matches.length));
    }
  }
  for (const button of detailBody.querySelectorAll("button.branch")) {
    const isFound =
      Boolean(pattern) &&
      textsBehind
        .get(button)()
        .some((one) => withoutData(one).search(pattern) >= 0);
    button.classList.toggle("found", isFound);
    if (isFound) branchesWithMatches.push(button);
  }
  drawCount();
}

function drawCount() {
  const total = `${whole(matches.length)}${matches.length === MOST_MATCHES ? "+" : ""}`;
  const here = matches.length ? `${whole(currentMatch + 1)} of ${total}` : "0 of 0";
  const elsewhere = branchesWithMatches.length > 0 && ", more in another branch";
  fill(findCount, findBox.value.trim() && [here, elsewhere]);
  previousMatch.disabled = !matches.length && !elsewhere;
  nextMatch.disabled = previousMatch.disabled;
}

function showMatch(number) {
  for (const mark of matches[currentMatch] ?? []) mark.classList.remove("current");
  currentMatch = number;
  for (const mark of matches[number] ?? []) {
    mark.classList.add("current");
    reveal(mark);
  }
  matches[number]?.[0].scrollIntoView({ block: "center" });
  drawCount();
}

// Past the last match, it goes on in the next branch that has one, or else starts again.
async function stepMatch(by) {
  const isPastTheEnd = !matches[currentMatch + by];
  if (isPastTheEnd && branchesWithMatches.length) {
    const isLater = (button) => button.matches('[aria-pressed="true"] ~ *');
    const later = branchesWithMatches.find(isLater) ?? branchesWithMatches[0];
    const earlier = branchesWithMatches.findLast((button) => !isLater(button)) ?? branchesWithMatches.at(-1);
    (by > 0 ? later : earlier).click();
    await detailDrawn;
    showMatch(by > 0 ? 0 : matches.length - 1);
  } else if (matches.length) {
    showMatch((currentMatch + by + matches.length) % matches.length);
  }
}

function onFind() {
  setAddress({ find: findBox.value.trim() }, { replace: true });
  markMatches();
  showMatch(0);
}

findBox.addEventListener("input", onFind);
findBox.addEventListener("keydown", (event) => {
  if (event.key === "Enter") stepMatch(event.shiftKey ? -1 : 1);
  if (event.key === "Escape" && findBox.value) {
    event.preventDefault(); // or it would close the task too
    findBox.value = "";
    onFind();
  }
});
