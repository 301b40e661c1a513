// Searches every cell and the baseline. What the search last found is kept, since the chunks take a while to unpack.
let searched = { words: null };

function* textsOf(episode) {
  const messages = [...(episode.prompt ?? []), ...episode.traces.flatMap((trace) => trace.nodes.map((node) => node.message))];
  for (const message of messages) {
    yield* partsOf(message).filter((part) => part.type === "text").map((part) => String(part.text));
    yield message.reasoning;
    for (const call of message.tool_calls) yield* [call.name, ...(membersOf(call.arguments)?.flat() ?? [call.arguments])];
  }
  for (const trace of episode.traces) yield* [trace.answer, trace.output];
  for (const [, value] of [...episode.fields, ...episode.state]) yield value;
  for (const part of Object.values(episode.rewards)) yield part.reason;
  yield* Object.values(episode.metrics).filter((value) => typeof value === "string");
  yield* Object.keys(episode.files);
  yield episode.error?.message;
}

function snippetOf(texts, pattern) {
  for (const whole of texts) {
    if (!whole || !pattern.test(whole)) continue;
    const text = withoutData(whole);
    const found = pattern.exec(text);
    if (found) return [text.slice(Math.max(0, found.index - 64), found.index), text.slice(found.index, found.index + 400)];
  }
  return null;
}

// Gives the text around the first match, by the place of each episode that has one. It ends early if the words change.
function searchFor(words) {
  if (searched.words === words) return searched.found;
  const mine = (searched = { words });
  const pattern = patternOf(words);
  return (mine.found = (async () => {
    const found = new Map();
    for (let chunk = 0; chunk < packed.length && searched === mine; chunk++) {
      (await unpack(chunk)).forEach((episode, index) => {
        const snippet = snippetOf(textsOf(episode), pattern);
        if (snippet) found.set(`${chunk},${index}`, snippet);
      });
    }
    return found;
  })());
}

// Null if the task has no match. Else the episode that has it, and the text around it, as far as there are any.
function matchIn(task, found, pattern) {
  const episode = task.episodes.find(({ at }) => found.has(`${at}`));
  const old = task.old?.episodes.find(({ at }) => found.has(`${at}`));
  const snippet = episode || old ? found.get(`${(episode ?? old).at}`) : snippetOf([task.old?.output], pattern);
  if (snippet) return { episode, old, snippet };
  return [task.id, task.prompt, ...task.tags].some((text) => pattern.test(text)) ? {} : null;
}
