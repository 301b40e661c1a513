// Pairs what the sides of a task did: first their branches, and then the messages of two paired branches.
//
// A branch is one conversation of a trace. An app that asks a router and then a writer has two. If only the
// baseline got as far as the writer, the rows are [router, router] and [writer, undefined].
const MOST_PAIRS_OF_BRANCHES = 40000;

const mainTrace = (episode) => episode && (episode.traces[episode.main_trace] ?? episode.traces[0]);
const wordsOf = (messages) => new Set(messages.flatMap(textOf).join(" ").split(/\s+/));

// Each branch has its messages, the call that gave each of them if one did, and the model of its last call.
function branchesOf(trace) {
  const parents = new Set(trace.nodes.map((node) => node.parent));
  const callOf = new Map(trace.calls.map((call) => [call.node, call]));
  const leaves = [...trace.nodes.keys()].filter((index) => !parents.has(index));
  return leaves.map((leaf) => {
    const path = [];
    for (let index = leaf; index !== null; index = trace.nodes[index].parent) path.push(index);
    path.reverse();
    const calls = path.map((index) => callOf.get(index));
    const last = calls.findLast(Boolean);
    return {
      messages: path.map((index) => trace.nodes[index].message),
      calls,
      model: last?.model ?? last?.requested_model ?? trace.model,
      asked: last?.requested_model ?? last?.model,
    };
  });
}

// The share of their words that two sets have in common.
function overlap(own, theirs) {
  let shared = 0;
  for (const word of own) if (theirs.has(word)) shared++;
  return shared / (own.size + theirs.size - shared);
}

// Branches are alike if they asked the same model, and start and end with much the same words.
function likeness(one, other) {
  for (const branch of [one, other]) {
    branch.firstWords ??= wordsOf(branch.messages.slice(0, 1));
    branch.lastWords ??= wordsOf(branch.messages.slice(-2));
  }
  const sameModel = one.asked === other.asked ? 1 : 0;
  return sameModel + overlap(one.firstWords, other.firstWords) + overlap(one.lastWords, other.lastWords) / 2;
}

// The row of each branch that has a partner. The most alike pair first, since calls may run in any order.
function rowsFor(branches, rows) {
  if (branches.length * rows.length > MOST_PAIRS_OF_BRANCHES)
    return new Map(branches.map((branch, at) => [branch, rows[at]]));
  const pairs = branches.flatMap((branch, at) =>
    rows.map((row, place) => ({
      branch,
      row,
      score: likeness(branch, row.find(Boolean)),
      distance: Math.abs(at - place),
    })),
  );
  pairs.sort((one, other) => other.score - one.score || one.distance - other.distance);
  const rowOf = new Map();
  const taken = new Set();
  for (const { branch, row } of pairs) {
    if (rowOf.has(branch) || taken.has(row)) continue;
    rowOf.set(branch, row);
    taken.add(row);
  }
  return rowOf;
}

// Rows with a place for each trace. A trace may be undefined, and so is a place without a branch.
function aligned(traces) {
  const rows = [];
  traces.forEach((trace, side) => {
    const branches = trace ? branchesOf(trace) : [];
    const rowOf = rowsFor(branches, rows);
    let next = 0;
    for (const branch of branches) {
      const row = rowOf.get(branch) ?? traces.map(() => undefined);
      if (!rows.includes(row)) rows.splice(next, 0, row);
      row[side] = branch;
      next = rows.indexOf(row) + 1;
    }
  });
  return rows;
}

// Messages pair by their role and their number in it. The last replies pair whatever their numbers are.
function counterparts(messages, others) {
  const lastReply = (all) => all.findLast((message) => message.role === "assistant");
  const ownLast = lastReply(messages);
  const theirLast = lastReply(others);
  const left = others.filter((message) => message !== theirLast);
  return messages.map((message) => {
    if (message === ownLast) return theirLast;
    const at = left.findIndex((other) => other.role === message.role);
    return at < 0 ? undefined : left.splice(at, 1)[0];
  });
}

// What a message says, without the ids of its calls, which differ from run to run.
function gistOf(message) {
  const calls = callsOf(message).map((call) => [call.name, call.arguments, call.result]);
  return JSON.stringify([message.role, partsOf(message), calls]);
}

// The index of the first message in which two branches part, or -1 if they are the same.
function firstDifference(own, theirs) {
  const differs = (message, at) => !theirs.messages[at] || gistOf(message) !== gistOf(theirs.messages[at]);
  const index = own.messages.findIndex(differs);
  return index < 0 && theirs.messages.length > own.messages.length ? own.messages.length : index;
}

// Whether a row differs between the sides that have a trace.
function rowDiffers(row, traces) {
  const branches = row.filter((_, side) => traces[side]);
  return branches.some((branch) => !branch || firstDifference(branch, branches.find(Boolean)) >= 0);
}
