// Cuts texts to size, and reads the arguments of tool calls.
const GRAPHEMES = new Intl.Segmenter();
const INLINE_DATA = /(data:[\w/+.-]+;base64,)[\w+/=-]+/g;
const REST_OF_AN_EMOJI = /^[\p{Extended_Pictographic}\p{Regional_Indicator}\p{M}\p{Emoji_Modifier}\u200d]+/u;
const JSON_TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]/g;

const graphemesOf = (text) => Array.from(GRAPHEMES.segment(text), (one) => one.segment);
const withoutData = (text) => text.replace(INLINE_DATA, "$1…");

// The outermost character may have been cut in two, here or when the page was made, so it is left out.
function head(text, length) {
  const points = [...text.slice(0, 2 * length + 2)];
  if (points.length <= length) return text;
  const graphemes = graphemesOf(points.slice(0, length + 1).join(""));
  return `${graphemes.slice(0, -1).join("")}…`;
}

function tail(text, length) {
  const points = [...text.slice(-2 * length - 2)];
  if (points.length <= length) return text;
  const graphemes = graphemesOf(points.slice(-length - 1).join(""));
  return `…${graphemes.slice(1).join("").replace(REST_OF_AN_EMOJI, "")}`;
}

// The nearest offset at or before this one that does not split a character.
const boundary = (text, offset) => GRAPHEMES.segment(text).containing(offset)?.index ?? offset;

function isJsonObject(json) {
  try {
    return JSON.parse(json)?.constructor === Object;
  } catch {
    return false;
  }
}

// The names and values of a JSON object, or null. A number stays as it was written, which JSON.parse would round.
function membersOf(json) {
  if (!isJsonObject(json)) return null;
  const members = [];
  let depth = 0;
  let name = null;
  let start = 0;
  for (const { 0: token, index } of json.matchAll(JSON_TOKENS)) {
    if (depth === 1 && name === null && token[0] === '"') name = JSON.parse(token);
    else if (depth === 1 && token === ":") start = index + 1;
    else if (depth === 1 && name !== null && ",}".includes(token)) {
      const value = json.slice(start, index).trim();
      members.push([name, value[0] === '"' ? JSON.parse(value) : value]);
      name = null;
    }
    if ("{[".includes(token)) depth++;
    if ("}]".includes(token)) depth--;
  }
  return members;
}
