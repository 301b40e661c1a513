// Draws one message, with its reasoning, its images and its tool calls.
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
const FOLDED_BY_ROLE = { assistant: 20000, system: 600 };

const partsOf = ({ content }) => (typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []));
const textOf = (message) => partsOf(message).flatMap((part) => (part.type === "text" ? [String(part.text)] : []));
const callsOf = (message) => [...(message.provider_calls ?? []), ...message.tool_calls];
const flagsOf = (call) => [
  call.cached && "from the cache",
  call.stale && "stale",
  call.finish_reason === "length" && "cut short",
];
const failurePill = (failure) => failure && h("span.pill.bad", failure);

function modelsOf({ model, requested_model: asked }) {
  if (asked && model && asked !== model) return `${model}, in place of ${asked}`;
  return model ?? asked;
}

function contentOf(message, other) {
  const isOutput = message.role === "tool";
  const options = { foldOver: FOLDED_BY_ROLE[message.role], isOutput };
  const theirs = other ? textOf(other) : [];
  return partsOf(message).map((part) => {
    const url = part.image_url?.url;
    if (part.type === "text")
      return text(String(part.text), isOutput ? ".text.mono" : ".text", { ...options, other: theirs.shift() });
    if (INLINE_IMAGE.test(url)) return h("img", { src: url, alt: "An image in the message" });
    return h(".text.soft", url ? `Image, not loaded: ${head(String(url), 300)}` : `[${part.type}]`);
  });
}

function fieldsOf(members, others) {
  const line = ([name, value]) => `${name}: ${value}`;
  const other = ([name]) => others?.filter((one) => one[0] === name).map(line)[0];
  return members.map((member) => text(line(member), ".text.mono", { other: other(member) }));
}

function argumentsOf(call, other) {
  const members = membersOf(call.arguments);
  if (!members) return text(call.arguments, ".text.mono");
  return fieldsOf(members, other?.name === call.name ? membersOf(other.arguments) : null);
}

const toolCall = (call, other) => h(".call", h("b.mono.searched", call.name), argumentsOf(call, other));

function providerCall(call, other) {
  return h(
    call.is_error ? ".call.failed" : ".call",
    h("b.mono.searched", call.name),
    h("span.soft.small", " · run by the provider "),
    failurePill(call.is_error && "failed"),
    argumentsOf(call, other),
    call.result !== null && [h("p.role", "result"), text(call.result, ".text.mono", { isOutput: true })],
  );
}

// `call` is the model call that gave the message, and `other` is the same message of another side.
function messageCard(message, { call, toolNames, other } = {}) {
  const role = message.role === "tool" ? `result of ${toolNames?.get(message.tool_call_id) ?? "a tool"}` : message.role;
  const isBlank = (part) => part.type === "text" && !String(part.text).trim();
  const isEmpty = !callsOf(message).length && partsOf(message).every(isBlank);
  const facts = [message.name, ...(call ? [modelsOf(call), ...flagsOf(call)] : [])].filter(Boolean);
  const { reasoning, failure } = message;
  const original = call?.original;
  return h(
    `.message.${message.role}${failure ? ".failed" : ""}`,
    h(
      "p.soft.small",
      h("span.role", role),
      facts.map((fact) => ` · ${fact}`),
      failure && " ",
      failurePill(failure),
    ),
    reasoning && aside(`Reasoning: ${head(reasoning, 200)}`, h(".text.soft", reasoning)),
    message.provider_calls?.map((one, at) => providerCall(one, other?.provider_calls?.[at])),
    isEmpty
      ? h("p.soft", message.role === "assistant" ? "The reply is empty." : "This is empty.")
      : contentOf(message, other),
    message.tool_calls.map((one, at) => toolCall(one, other?.tool_calls[at])),
    original && aside("Before the intercept", [contentOf(original), original.tool_calls.map((one) => toolCall(one))]),
  );
}
