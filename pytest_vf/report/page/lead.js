// Draws the top of an open eval test: why it failed, each side's output, and what changed in the prompts.
const MOST_CHANGES = 4;
const CONTEXT = 60;

function failureView(side, isNamed) {
  const { error, rewards } = side.episode ?? {};
  const assertion = rewards?.passed?.reason;
  if (!error && !assertion) return null;
  return h("div", isNamed && h("p.role", side.title), error ? errorCard(error) : h(".text.mono.assertion", assertion));
}

function outputView(side, other) {
  const theirs = replyOf(mainTrace(other?.episode));
  if (side.summary) return keptView(side.summary, theirs);
  const reply = replyOf(mainTrace(side.episode));
  if (reply === undefined) return h("p.soft", "It has no output.");
  const kept = other?.summary?.output;
  return givenView("output", reply, kept ? { runs: differencesFromKept(withoutData(reply), kept) } : { other: theirs });
}

// The runs that differ, with a few words around each.
function excerptOf(own, theirs) {
  const runs = differences(withoutData(own), withoutData(theirs));
  if (runs.length > 1 || runs[0]?.differs) {
    const shorten = (run, at) => {
      if (run.differs || run.text.length <= 2 * CONTEXT) return runView(run);
      return [at > 0 && head(run.text, CONTEXT), at < runs.length - 1 && tail(run.text, CONTEXT)];
    };
    return h(".excerpt", runs.map(shorten));
  }
  // Nothing is marked if the other text only adds to this one, so show the place where the two part.
  let parting = 0;
  while (parting < own.length && own[parting] === theirs[parting]) parting++;
  const cut = boundary(own, parting);
  return h(".excerpt", own ? [tail(own.slice(0, cut), CONTEXT), head(own.slice(cut), 2 * CONTEXT)] : h("i", "none"));
}

// Each change has a title and the two texts. Replies and tools' results follow from the prompts, and are left out.
function promptChanges(rows, traces) {
  const changes = [];
  for (const [old, now] of rows.filter((row) => row.every(Boolean))) {
    for (const role of ["system", "user"]) {
      const [before, after] = [old, now].map(({ messages }) =>
        messages.filter((message) => message.role === role).map((message) => textOf(message).join("\n")),
      );
      for (let at = 0; at < Math.max(before.length, after.length); at++) {
        changes.push({ title: `${role} message to ${now.model}`, texts: [before[at] ?? "", after[at] ?? ""] });
      }
    }
  }
  // A side that lacks a call also lacks that call's tools, which is no edit.
  const hasSameCalls = rows.every((row) => row.every(Boolean));
  const tools = traces.map((trace) => new Map(trace.tools));
  for (const name of new Set(tools.flatMap((known) => [...known.keys()]))) {
    const texts = tools.map((known) => known.get(name) ?? "");
    if (hasSameCalls || texts.every(Boolean)) changes.push({ title: `tool ${name}`, texts });
  }
  const edited = changes.filter(({ texts }) => texts[0] !== texts[1]);
  return [...new Map(edited.map((change) => [JSON.stringify(change), change])).values()];
}

function changesView(sides, rows) {
  if (sides[0].summary) return h("p.soft.small", "The baseline holds no prompts to compare. A run's folder does.");
  const traces = sides.map((side) => mainTrace(side.episode));
  if (traces.length !== 2 || !traces.every(Boolean) || !rows.length) return null;
  const changes = promptChanges(rows, traces);
  const changeView = ({ title, texts: [before, after] }) => [
    h("p.soft.small", `The ${title}`),
    h(".columns", excerptOf(before, after), excerptOf(after, before)),
  ];
  const unpaired = sides.map((side, at) => {
    const models = rows.filter((row) => !row[1 - at]).map((row) => row[at].model);
    return models.length > 0 && h("p", `${side.title} alone called ${[...new Set(models)].join(", ")}.`);
  });
  return h(
    ".changes",
    h("h3", "What changed in the prompts"),
    changes.slice(0, MOST_CHANGES).map(changeView),
    changes.length > MOST_CHANGES &&
      h("p.soft", `The branches below have ${counted(changes.length - MOST_CHANGES, "more change")}.`),
    !changes.length && h("p.soft", "The calls that both sides made have the same system and user texts."),
    unpaired,
  );
}

function leadView(sides, rows) {
  const column = (side) => h("div", sides.length > 1 && h("h3", side.title), outputView(side, otherOf(side, sides)));
  return h(
    ".lead",
    h(
      ".columns",
      sides.map((side) => failureView(side, sides.length > 1)),
    ),
    h(".columns.outputs", sides.map(column)),
    changesView(sides, rows),
  );
}
