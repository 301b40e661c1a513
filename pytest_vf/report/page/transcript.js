const FOLDED_OVER = 1500;
const INLINE_IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;

function text(value, selector = ".text", foldOver = FOLDED_OVER) {
  if (value.length <= foldOver) return h(selector, value);
  const summary = `${whole(value.length)} characters: ${value.slice(0, 200)}`;
  return h("details", h("summary", summary), h(selector, value));
}

function contentOf({ role, content }) {
  const foldOver = { assistant: 20000, system: 400 }[role];
  const parts = typeof content === "string" ? [{ type: "text", text: content }] : (content ?? []);
  return parts.map((part) => {
    const url = part.image_url?.url;
    if (part.type === "text") return text(String(part.text), role === "tool" ? ".text.mono" : ".text", foldOver);
    if (INLINE_IMAGE.test(url)) return h("img", { src: url, alt: "An image in the message" });
    return h(".text.soft", url ? `Image, not loaded: ${String(url).slice(0, 300)}` : `[${part.type}]`);
  });
}

function fieldsOf(values) {
  const shown = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return Object.entries(values).map(([name, value]) => text(`${name}: ${shown(value)}`, ".text.mono"));
}

function toolCall(call) {
  let body = text(call.arguments, ".text.mono");
  try {
    const values = JSON.parse(call.arguments);
    if (values?.constructor === Object) body = fieldsOf(values);
  } catch {
    // Shown as the model wrote them.
  }
  return h(".call", h("b.mono", call.name), body);
}

function messageCard(message, call, toolNames) {
  const role = message.role === "tool" ? `result of ${toolNames.get(message.tool_call_id) ?? "a tool"}` : message.role;
  const aside = (title, body) => h("details", h("summary", title), body);
  return h(
    `.message.${message.role}${message.is_error ? ".failed" : ""}`,
    h("p.role", role, call?.finish_reason === "length" && " · cut short"),
    message.reasoning && aside(`Reasoning: ${message.reasoning.slice(0, 200)}`, h(".text.soft", message.reasoning)),
    contentOf(message),
    message.tool_calls.map(toolCall),
    call?.original && aside("Before the intercept", [contentOf(call.original), call.original.tool_calls.map(toolCall)]),
  );
}

function traceView(trace, isOpen) {
  const parents = new Set(trace.nodes.map((node) => node.parent));
  const leaves = [...trace.nodes.keys()].filter((index) => !parents.has(index));
  const calls = new Map(trace.calls.map((call) => [call.node, call]));
  const toolNames = new Map(trace.nodes.flatMap((node) => node.message.tool_calls.map((call) => [call.id, call.name])));
  const body = h("div");
  const show = (branch) => {
    const path = [];
    for (let index = leaves[branch] ?? null; index !== null; index = trace.nodes[index].parent) path.unshift(index);
    fill(body, path.map((index) => messageCard(trace.nodes[index].message, calls.get(index), toolNames)));
  };
  show(leaves.length - 1);
  const tokens = trace.usage && counted(trace.usage.input_tokens + trace.usage.output_tokens, "token");
  const ending = trace.stop_condition !== "done" && `ended by ${trace.stop_condition}`;
  const facts = [trace.grades && `for ${trace.grades}`, trace.model, counted(trace.calls.length, "call"), tokens, ending];
  return h(
    "details.trace",
    isOpen && { open: "" },
    h("summary", h("b", trace.agent), ` · ${facts.filter(Boolean).join(" · ")}`),
    leaves.length > 1 && h(".bar", choice(leaves.map((_, n) => `Branch ${n + 1}`), leaves.length - 1, show)),
    body,
    trace.answer !== null && h(".message.assistant", h("p.role", "answer"), text(trace.answer)),
  );
}

function episodeView(episode, title) {
  const isSet = (value) => value !== null && (value.length ?? 1) > 0;
  const fields = Object.entries(episode.task.data).filter(([name, value]) => !name.endsWith("prompt") && isSet(value));
  const score = ([name, part]) => [
    h("p", h("b", name), ` ${+part.score.toFixed(4)}`, h("span.soft", part.weight !== 1 && ` × ${part.weight}`)),
    part.reason && text(part.reason, ".text.soft"),
  ];
  const folded = (name, values) =>
    Object.keys(values).length > 0 &&
    h("details", JSON.stringify(values).length < 600 && { open: "" }, h("summary", name), fieldsOf(values));
  return h(
    ".side",
    h(".bar", h("h2", title), h("span.soft.grow", episode.model), pill(episode.status), h("b", fixed(episode.reward))),
    episode.error && h(".card.bad", h("b", `${episode.error.kind} error`), h(".text.mono", episode.error.message)),
    h(
      ".card",
      Object.entries(episode.rewards).map(score),
      Object.entries(episode.metrics).map(([name, value]) => h("p.soft", `${name} ${value ?? "–"}`)),
      episode.network.map((to) => h("p.soft", `${to.allowed ? "allowed" : "refused"} in ${to.phase}: ${to.host} × ${to.count}`)),
      folded("The task's fields", Object.fromEntries(fields)),
      folded("Changed by the episode", episode.state),
    ),
    episode.traces.map((trace, index) => traceView(trace, index === episode.main_trace || (episode.error && !trace.grades))),
  );
}
