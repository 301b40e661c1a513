// The search of the task list, through every cell and the baseline.
// An episode matches if it has all the words, in any order and case. Words in quotes are one phrase.

// What the search last found is kept, since the chunks take a while to unpack.
let searched = { words: null };

// A pattern for each word or phrase. The longest come first, since they say the most.
function termsOf(words) {
  const terms = Array.from((words ?? "").matchAll(/"([^"]+)"|\S+/g), (found) => (found[1] ?? found[0]).trim());
  const literal = (term) => term.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
  terms.sort((one, other) => other.length - one.length);
  return terms.filter(Boolean).map((term) => new RegExp(literal(term), "iu"));
}

// One pattern that finds each of the terms, or null if there are none.
function anyTermOf(words) {
  const sources = termsOf(words).map((term) => term.source);
  return sources.length ? new RegExp(`(${sources.join("|")})`, "giu") : null;
}

function marked(text) {
  const pattern = anyTermOf(view.q);
  if (!pattern) return text;
  return text.split(pattern).map((piece, at) => (at % 2 ? h("mark", piece) : piece));
}

function* textsOfMessage(message) {
  yield* textOf(message);
  yield message.reasoning;
  for (const call of callsOf(message)) {
    yield call.name;
    yield* membersOf(call.arguments)?.flat() ?? [call.arguments];
    yield call.result;
  }
}

function* textsOf(episode) {
  yield episode.error && `${errorTitle(episode.error)}: ${episode.error.message}`;
  for (const message of episode.prompt ?? []) yield* textsOfMessage(message);
  for (const trace of episode.traces) {
    for (const node of trace.nodes) yield* textsOfMessage(node.message);
    yield trace.answer;
    yield trace.output;
  }
  for (const [, value] of [...episode.fields, ...episode.state]) yield value;
  for (const part of Object.values(episode.rewards)) yield part.reason;
  yield* Object.values(episode.metrics).filter((value) => typeof value === "string");
  for (const file of episode.files) yield* [file.name, file.text];
}

// For each term, the text before its first match and the text from there on, or null.
function snippetsOf(texts, terms) {
  const known = [...texts].filter(Boolean);
  return terms.map((term) => {
    for (const whole of known) {
      if (!term.test(whole)) continue;
      const text = withoutData(whole);
      const at = text.search(term);
      if (at >= 0) return [text.slice(Math.max(0, at - 64), at), text.slice(at, at + 400)];
    }
    return null;
  });
}

// Gives the snippets of each episode that has any, by its place. It ends early if the words change.
async function searchChunks(words) {
  const terms = termsOf(words);
  const found = new Map();
  const mine = searched;
  for (let chunk = 0; chunk < packed.length && searched === mine; chunk++) {
    const episodes = await unpack(chunk);
    episodes.forEach((episode, index) => {
      const snippets = snippetsOf(textsOf(episode), terms);
      if (snippets.some(Boolean)) found.set(`${chunk},${index}`, snippets);
    });
  }
  return found;
}

function searchFor(words) {
  if (searched.words !== words) {
    searched = { words };
    searched.found = searchChunks(words);
  }
  return searched.found;
}

// Null if the task does not match. Else the episode that does, and a snippet, as far as there are any.
function matchIn(task, found, terms) {
  const names = [task.id, task.prompt, ...task.tags];
  const isNamed = terms.map((term) => names.some((name) => term.test(name)));
  const isWhole = (snippets) => snippets?.some(Boolean) && snippets.every((one, at) => one || isNamed[at]);
  const snippetsIn = (episode) => found.get(`${episode.at}`);
  const matches = (episode) => isWhole(snippetsIn(episode));
  const episode = task.episodes.find(matches) ?? task.tries?.find(matches);
  const old = task.old?.episodes.find(matches);
  const kept = task.old?.output;
  const snippets = episode || old ? snippetsIn(episode ?? old) : kept && snippetsOf([kept.start, kept.end], terms);
  if (isWhole(snippets)) return { episode, old, snippet: snippets.find(Boolean) };
  return isNamed.every(Boolean) ? {} : null;
}
