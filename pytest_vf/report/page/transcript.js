const FOLDED_OVER = 1500;
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

const partsOf = ({ content }) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []));
const textOf = (message) => partsOf(message).flatMap((part) => (part.type === "text" ? [String(part.text)] : []));
const aside = (title, body, isOpen) => h("details", Boolean(isOpen) && { open: "" }, h("summary", title), body);

// `other` is the same text of another side. What the search found, or what differs, is never folded away.
function text(value, selector = ".text", { foldOver = FOLDED_OVER, other } = {}) {
  const isFound = hasMatch(withoutData(value));
  const shown = !isFound && typeof other === "string" && other !== value ? differences(value, other) : marked(withoutData(value));
  const body = h(selector, shown);
  if (value.length <= foldOver) return body;
  return aside(`${whole(value.length)} characters: ${head(value, 200)}`, body, body.querySelector("mark, .differs"));
}

function contentOf(message, other) {
  const foldOver = { assistant: 20000, system: 400 }[message.role];
  const theirs = other ? textOf(other) : [];
  return partsOf(message).map((part) => {
    const url = part.image_url?.url;
    if (part.type === "text") return text(String(part.text), message.role === "tool" ? ".text.mono" : ".text", { foldOver, other: theirs.shift() });
    if (INLINE_IMAGE.test(url)) return h("img", { src: url, alt: "An image in the message" });
    return h(".text.soft", url ? `Image, not loaded: ${head(String(url), 300)}` : `[${part.type}]`);
  });
}

function fieldsOf(members, others) {
  const line = ([name, value]) => `${name}: ${value}`;
  const other = ([name]) => others?.filter((one) => one[0] === name).map(line)[0];
  return members.map((member) => text(line(member), ".text.mono", { other: other(member) }));
}

function toolCall(call, other) {
  const members = membersOf(call.arguments);
  const body = members ? fieldsOf(members, other?.name === call.name ? membersOf(other.arguments) : null) : text(call.arguments, ".text.mono");
  return h(".call", h("b.mono", marked(call.name)), body);
}

function modelsOf({ model, requested_model: asked }) {
  return asked && model && asked !== model ? `${model}, in place of ${asked}` : (model ?? asked);
}

const flagsOf = (call) => [call.cached && "from the cache", call.stale && "stale", call.finish_reason === "length" && "cut short"];

function messageCard(message, { call, toolNames, other } = {}) {
  const role = message.role === "tool" ? `result of ${toolNames?.get(message.tool_call_id) ?? "a tool"}` : message.role;
  const isEmpty = !message.tool_calls.length && partsOf(message).every((part) => part.type === "text" && !String(part.text).trim());
  const facts = [message.name, ...(call ? [modelsOf(call), ...flagsOf(call)] : [])].filter(Boolean);
  const { reasoning } = message;
  return h(
    `.message.${message.role}${message.is_error ? ".failed" : ""}`,
    h("p.soft.small", h("span.role", role), facts.map((fact) => ` · ${fact}`)),
    reasoning && aside(`Reasoning: ${head(reasoning, 200)}`, h(".text.soft", marked(reasoning)), hasMatch(reasoning)),
    isEmpty ? h("p.soft.empty", message.role === "assistant" ? "The reply is empty." : "This is empty.") : contentOf(message, other),
    message.tool_calls.map((one, at) => toolCall(one, other?.tool_calls[at])),
    call?.original && aside("Before the intercept", [contentOf(call.original), call.original.tool_calls.map((one) => toolCall(one))]),
  );
}

// The nodes of each conversation in it.
function branchesOf(trace) {
  const parents = new Set(trace.nodes.map((node) => node.parent));
  return [...trace.nodes.keys()].filter((index) => !parents.has(index)).map((leaf) => {
    const path = [];
    for (let index = leaf; index !== null; index = trace.nodes[index].parent) path.push(index);
    return path.reverse();
  });
}

// Messages pair by their role and their number in it. The last replies pair whatever their numbers are.
function counterparts(messages, others) {
  const lastReply = (all) => all.findLast((message) => message.role === "assistant");
  const left = others.filter((message) => message !== lastReply(others));
  return messages.map((message) => {
    if (message === lastReply(messages)) return lastReply(others);
    const at = left.findIndex((other) => other.role === message.role);
    return at < 0 ? undefined : left.splice(at, 1)[0];
  });
}

function callsTable({ calls }) {
  const tokens = ({ usage }) => whole(usage && usage.input_tokens + usage.output_tokens);
  const kind = (call) => call.node === null && (call.finish_reason === "stop" ? "an embedding" : "abandoned");
  const row = (call) => [modelsOf(call), [kind(call), ...flagsOf(call)].filter(Boolean).join(", "), tokens(call), seconds(call.seconds)];
  const isMixed = new Set(calls.map(modelsOf)).size > 1 || calls.some(kind);
  const table = h(".card", grid(["model", "", "tokens", "time"], calls.map(row), (name) => ["tokens", "time"].includes(name)));
  return (calls.length > 1 || isMixed) && aside("Calls", table, isMixed && calls.length <= 8);
}

function traceView(trace, isOpen, other) {
  const [branches, theirs] = [branchesOf(trace), other ? branchesOf(other) : []];
  const calls = new Map(trace.calls.map((call) => [call.node, call]));
  const toolNames = new Map(trace.nodes.flatMap((node) => node.message.tool_calls.map((call) => [call.id, call.name])));
  const messagesOf = ({ nodes }, path) => (path ?? []).map((index) => nodes[index].message);
  const body = h("div");
  const show = (number) => {
    const messages = messagesOf(trace, branches[number]);
    const twin = theirs.length === branches.length ? theirs[number] : theirs.at(-1);
    const others = other ? counterparts(messages, messagesOf(other, twin)) : [];
    fill(body, messages.map((one, at) => messageCard(one, { call: calls.get(branches[number][at]), toolNames, other: others[at] })));
  };
  const isFound = (path) => messagesOf(trace, path).some((message) => hasMatch(withoutData(JSON.stringify(textOf(message)))));
  const found = view.q ? branches.findLastIndex(isFound) : -1;
  const first = found < 0 ? branches.length - 1 : found;
  show(first);
  const tokens = trace.usage && counted(trace.usage.input_tokens + trace.usage.output_tokens, "token");
  const hits = trace.calls.filter((call) => call.cached).length;
  const ending = trace.stop_condition !== "done" && trace.stop_condition && `ended by ${trace.stop_condition}`;
  const title = trace.title;
  const facts = [title && head(title, 300), trace.grades && `for ${trace.grades}`, trace.model, counted(trace.calls.length, "call")];
  const given = (name, value, theirOwn) =>
    value !== null && h(".message.assistant", h("p.role", name), value.trim() ? text(value, ".text", { other: theirOwn }) : h("p.soft", "This is empty."));
  return h(
    "details.trace",
    Boolean(isOpen || body.querySelector("mark")) && { open: "" },
    h("summary", h("b", trace.agent), [...facts, hits && `${hits} from the cache`, tokens, ending].filter(Boolean).map((fact) => ` · ${fact}`)),
    callsTable(trace),
    branches.length > 1 && h(".bar", choice(branches.map((_, n) => `Branch ${n + 1}`), first, show)),
    body,
    trace.answer !== trace.output && given("answer", trace.answer, other?.answer),
    given("output", trace.output, other?.output),
  );
}
