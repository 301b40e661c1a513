// One episode: its scores, its task and its traces. `other` is the episode of another side, to mark what differs.
const mainTrace = (episode) => episode && (episode.traces[episode.main_trace] ?? episode.traces[0]);

function rewardLines([name, part], harness) {
  const isAssertion = harness === "pytest" && name === "passed";
  return [
    h("p", h("b", name), ` ${+part.score.toFixed(4)}`, h("span.soft", part.weight !== 1 && ` × ${part.weight}`, part.kept && " · kept from before the rescore")),
    part.reason && text(part.reason, isAssertion ? ".text.mono.assertion" : ".text.soft"),
  ];
}

function fileList(files) {
  const lines = Object.entries(files).map(([name, path]) => h("p", h("b", marked(name)), " ", h("span.soft.mono", path)));
  return lines.length > 0 && aside("Files, in the run's folder", h(".files", lines), lines.length <= 12);
}

function episodeView(episode, other) {
  const folded = (name, members, others) => {
    const body = h("div", fieldsOf(members, others));
    return members.length > 0 && aside(name, body, JSON.stringify(members).length < 600 || body.querySelector("mark, .differs"));
  };
  const { error, previous } = episode;
  const isOpen = (trace) => trace === mainTrace(episode) || (error && !trace.grades);
  return [
    error && h(".card.bad", h("b", `${error.kind} error`, error.phase && ` in ${error.phase}`), h(".text.mono", marked(error.message))),
    h(
      ".card",
      previous && h("p.rescored", `Rescored from ${previous.reward === null ? "an error" : fixed(previous.reward)} to ${fixed(episode.reward)}.`),
      episode.confirming && h("p.soft", "This was played to confirm a suspect, and is in no mean."),
      episode.xfail && h("p.soft", "This test is expected to fail."),
      Object.entries(episode.rewards).map((pair) => rewardLines(pair, episode.harness)),
      Object.entries(episode.metrics).map(([name, value]) => h("p.soft", marked(`${name} ${value ?? "–"}`))),
      episode.network.map((to) => h("p.soft", `${to.allowed ? "allowed" : "refused"} in ${to.phase}: ${to.host} × ${to.count}`)),
      fileList(episode.files),
      folded("The task's fields", episode.fields, other?.fields),
      folded("Changed by the episode", episode.state, other?.state),
    ),
    episode.prompt?.length > 0 && h(".trace", h("p.soft", "No model got this prompt."), episode.prompt.map((message) => messageCard(message))),
    episode.traces.map((trace) => traceView(trace, isOpen(trace), trace === mainTrace(episode) ? mainTrace(other) : undefined)),
  ];
}

// A baseline of which only the summary is at hand. Its file holds one shortened output.
function summaryView({ rewards, output }, other) {
  const trace = mainTrace(other);
  const reply = trace?.answer ?? trace?.nodes.findLast((node) => node.message.role === "assistant")?.message;
  const theirs = typeof reply === "string" ? reply : reply && textOf(reply).join("");
  return [
    h(".card", h("p", h("b", "Its rollouts scored "), rewards.map((reward) => (reward === null ? "an error" : +reward.toFixed(4))).join(", "))),
    output === null
      ? h("p.soft", "This baseline is a summary, which holds no answers. A run's folder has them, and a baseline.json keeps one.")
      : h(".message.assistant", h("p.role", "its best output"), output ? text(output, ".text", { other: theirs }) : h("p.soft", "The reply is empty.")),
  ];
}

// So that the new reply is marked against a summary's output too.
function asEpisode(output) {
  const nodes = [{ parent: null, message: { role: "assistant", content: output, tool_calls: [] } }];
  return { traces: [{ nodes, answer: output, output }], main_trace: 0 };
}
