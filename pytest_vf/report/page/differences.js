// Finds the words in which two texts differ.
// The result is a list of runs. A run is a piece of the text, and whether the other text lacks it.
const WORDS = /\s+|[\p{L}\p{M}\p{N}_]+|[^\s\p{L}\p{N}_\x00-\x7f]+|[^]/gu;
const MOST_PAIRS_OF_WORDS = 4e6;
const LEAST_IN_COMMON = 0.3;
const ANCHOR = 16;

const unmarked = (text) => [{ text, differs: false }];
const runView = (run) => (run.differs ? h("span.differs", run.text) : run.text);

// Two texts with little in common are left unmarked, since marks everywhere say nothing.
function differences(text, other) {
  if (typeof other !== "string" || other === text) return unmarked(text);
  const own = text.match(WORDS) ?? [];
  const theirs = other.match(WORDS) ?? [];
  const shared = commonWords(own, theirs);
  const isWord = (word) => word.trim();
  const inCommon = own.filter((word, at) => shared[at] && isWord(word)).length;
  const most = Math.max(own.filter(isWord).length, theirs.filter(isWord).length);
  if (most > 8 && inCommon < LEAST_IN_COMMON * most) return unmarked(text);
  const runs = [];
  own.forEach((word, at) => {
    const isBetween = !isWord(word) && shared[at - 1] === 0 && shared[at + 1] === 0;
    const differs = !shared[at] || isBetween;
    if (runs.at(-1)?.differs === differs) runs.at(-1).text += word;
    else runs.push({ differs, text: word });
  });
  return runs;
}

// A flag for each of `own`: whether it is in the longest sequence that both have.
function commonWords(own, theirs) {
  const shared = new Uint8Array(own.length);
  let start = 0;
  let end = own.length;
  let theirEnd = theirs.length;
  while (start < end && start < theirEnd && own[start] === theirs[start]) shared[start++] = 1;
  while (end > start && theirEnd > start && own[end - 1] === theirs[theirEnd - 1]) {
    shared[--end] = 1;
    theirEnd--;
  }
  const rows = end - start;
  const columns = theirEnd - start;
  if (rows * columns > MOST_PAIRS_OF_WORDS) return shared;
  const lengths = Array.from({ length: rows + 1 }, () => new Uint16Array(columns + 1));
  const isSame = (row, column) => own[start + row] === theirs[start + column];
  for (let row = rows - 1; row >= 0; row--) {
    for (let column = columns - 1; column >= 0; column--) {
      if (isSame(row, column)) lengths[row][column] = lengths[row + 1][column + 1] + 1;
      else lengths[row][column] = Math.max(lengths[row + 1][column], lengths[row][column + 1]);
    }
  }
  for (let row = 0, column = 0; row < rows && column < columns;) {
    if (isSame(row, column)) {
      shared[start + row] = 1;
      row++;
      column++;
    } else if (lengths[row + 1][column] >= lengths[row][column + 1]) row++;
    else column++;
  }
  return shared;
}

// The runs between two offsets of their text.
function sliceRuns(runs, from, to) {
  let offset = 0;
  return runs.flatMap(({ text, differs }) => {
    const piece = text.slice(Math.max(0, from - offset), Math.max(0, to - offset));
    offset += text.length;
    return piece ? [{ text: piece, differs }] : [];
  });
}

// A baseline's file keeps only the start and the end of a long output. This cuts a whole text at the same
// words, or else at the same lengths, so that a start is compared with a start, and an end with an end.
function cutLike(text, { start, end }) {
  const lastWords = start.slice(-ANCHOR);
  const firstWords = end.slice(0, ANCHOR);
  const from = nearest(text, lastWords, start.length - ANCHOR) + ANCHOR;
  const to = Math.max(from, nearest(text, firstWords, text.length - end.length));
  return { start: text.slice(0, from), middle: text.slice(from, to), end: text.slice(to) };
}

// The offset of the occurrence of `words` that is nearest to the expected one, or else the expected one.
function nearest(text, words, expected) {
  const found = [text.lastIndexOf(words, expected), text.indexOf(words, expected)].filter((at) => at >= 0);
  found.sort((one, other) => Math.abs(one - expected) - Math.abs(other - expected));
  return found[0] ?? expected;
}

// The runs of a text against a baseline file's output. What that file left out is not marked.
function differencesFromKept(text, kept) {
  if (!kept.gap) return differences(text, kept.start);
  const { start, middle, end } = cutLike(text, kept);
  return [...differences(start, kept.start), ...unmarked(middle), ...differences(end, kept.end)];
}

// The runs of a baseline file's output against a whole text.
function differencesOfKept(kept, text) {
  if (!kept.gap) return differences(kept.start, text);
  const theirs = text === undefined ? {} : cutLike(text, kept);
  return [...differences(kept.start, theirs.start), ...unmarked(kept.gap), ...differences(kept.end, theirs.end)];
}
