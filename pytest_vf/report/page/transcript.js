// Draws one trace: its calls, a button for each of its branches, and the branch that is picked.

function callsTable({ calls }) {
  const tokens = ({ usage }) => whole(usage && usage.input_tokens + usage.output_tokens);
  const kind = (call) => call.node === null && (call.finish_reason === "stop" ? "an embedding" : "abandoned");
  const notes = (call) => [kind(call), ...flagsOf(call)].filter(Boolean).join(", ");
  const row = (call) => [modelsOf(call), notes(call), tokens(call), seconds(call.seconds)];
  const isMixed = new Set(calls.map(modelsOf)).size > 1 || calls.some(kind);
  if (calls.length < 2 && !isMixed) return null;
  const table = grid(["model", "", "tokens", "time"], calls.map(row), (name) => ["tokens", "time"].includes(name));
  return aside("Calls", h(".card.calls", table), isMixed && calls.length <= 8);
}

// The rows of these traces, and the one to show: that of the address, else the first that differs, else the last.
function branchChoice(traces, asked) {
  const rows = aligned(traces);
  const differs = rows.map((row) => rowDiffers(row, traces));
  let shown = differs.includes(true) ? differs.indexOf(true) : rows.length - 1;
  if (rows[asked - 1]) shown = asked - 1;
  return { rows, differs, shown };
}

function branchButtons({ rows, differs, shown }, column, place) {
  const visible = new Set(rows[shown][column]?.messages);
  const button = (row, at) => {
    const branch = row[column];
    const onclick = () => go({ ...place, branch: at + 1, turn: null }, { replace: true });
    const note = branch ? differs[at] && (row.filter(Boolean).length > 1 ? "differs" : "only here") : "not called";
    const { model } = branch ?? row.find(Boolean);
    const element = h("button.branch", `Branch ${at + 1}`, model && `: ${model}`, note && h("i", ` · ${note}`));
    setAttributes(element, { "aria-pressed": at === shown, onclick });
    const hidden = () => (branch?.messages ?? []).filter((message) => !visible.has(message));
    textsBehind.set(element, () => hidden().flatMap((message) => [...textsOfMessage(message)].filter(Boolean)));
    return element;
  };
  return h(".bar", rows.map(button));
}

function factsOf(trace) {
  const hits = trace.calls.filter((call) => call.cached).length;
  return [
    trace.title && head(trace.title, 300),
    trace.grades && `for ${trace.grades}`,
    trace.model,
    counted(trace.calls.length, "call"),
    hits && `${hits} from the cache`,
    trace.usage && counted(trace.usage.input_tokens + trace.usage.output_tokens, "token"),
    trace.stop_condition && trace.stop_condition !== "done" && `ended by ${trace.stop_condition}`,
  ].filter(Boolean);
}

// What an agent or an app gave back, if that is not simply its last message.
function givenView(name, value, options) {
  const body = value.trim() ? text(value, ".text", options) : h("p.soft", "This is empty.");
  return h(".message.assistant", h("p.role", name), body);
}

// `choice` is from `branchChoice`, and `column` is this trace's place in its rows.
function traceView(trace, { choice, column, place, isOpen, ending }) {
  const row = choice.rows[choice.shown] ?? [];
  const twin = row.find((other, at) => other && at !== column);
  const hasChoice = choice.rows.length > 1;
  const missing =
    row.some(Boolean) && h("p.soft.absent", `This side made no such call to ${twin?.model || "a model"}.`);
  return h(
    "details.trace",
    Boolean(isOpen) && { open: "" },
    h(
      "summary",
      h("b", trace.agent),
      factsOf(trace).map((fact) => ` · ${fact}`),
    ),
    hasChoice && branchButtons(choice, column, place),
    row[column] ? branchView(row[column], twin, { ...place, branch: hasChoice ? choice.shown + 1 : null }) : missing,
    ending,
    callsTable(trace),
  );
}
