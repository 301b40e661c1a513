// Draws one side of the open task: an episode's scores, its task, its files and its traces.
// A side has its `episode`, or else a baseline's `summary`. `other` is the side that it is compared with.

const errorTitle = (error) => `${error.kind} error${error.phase ? ` in ${error.phase}` : ""}`;
const errorCard = (error) => h(".card.bad", h("b.searched", errorTitle(error)), text(error.message, ".text.mono"));

// A trace's answer, such as an eval test's output, or else its last reply. A baseline's file keeps the same.
function replyOf(trace) {
  const call = trace?.calls.findLast((one) => one.node !== null);
  return trace?.answer ?? (call && textOf(trace.nodes[call.node].message).join("\n"));
}

function rewardLines([name, part], hasLead) {
  const notes = [part.weight !== 1 && ` × ${part.weight}`, part.kept && " · kept from before the rescore"];
  const isInTheLead = hasLead && name === "passed";
  return [
    h("p", h("b", name), ` ${+part.score.toFixed(4)}`, h("span.soft", notes)),
    part.reason && !isInTheLead && text(part.reason, ".text.soft"),
  ];
}

function membersView(name, members, others) {
  const body = h("div", fieldsOf(members, others));
  const isOpen = JSON.stringify(members).length < 600 || body.querySelector(".differs");
  return members.length > 0 && aside(name, body, isOpen);
}

function factsView({ episode, shown }, other, hasLead) {
  const { error, previous } = episode;
  const connections = (to) => `${to.allowed ? "allowed" : "refused"} in ${to.phase}: ${to.host} × ${to.count}`;
  return [
    error && !hasLead && errorCard(error),
    h(
      ".card",
      shown.replaced && h("p.soft", "A later try replaced this one, which is in no mean."),
      previous &&
        h(
          "p.rescored",
          `Rescored from ${previous.reward === null ? "an error" : fixed(previous.reward)} to ${fixed(episode.reward)}.`,
        ),
      episode.confirming && h("p.soft", "This was played to confirm a suspect, and is in no mean."),
      episode.xfail && h("p.soft", "This test is expected to fail."),
      Object.entries(episode.rewards).map((pair) => rewardLines(pair, hasLead)),
      Object.entries(episode.metrics).map(([name, value]) => h("p.soft.searched", `${name} ${value ?? "–"}`)),
      episode.network.map((to) => h("p.soft", connections(to))),
      filesView(episode.files),
      membersView("The task's fields", episode.fields, other?.episode?.fields),
      membersView("Changed by the episode", episode.state, other?.episode?.state),
    ),
  ];
}

// The main traces of all sides share one `choice` of a branch. Any other trace has its own.
function tracesView({ episode, number: side }, other, choice, hasLead) {
  const main = mainTrace(episode);
  const theirs = mainTrace(other?.episode);
  const viewOf = (trace, number) => {
    const ending = (twin) => [
      trace.answer !== null &&
        trace.answer !== trace.output &&
        givenView("answer", trace.answer, { other: twin?.answer }),
      trace.output !== null && givenView("output", trace.output, { other: twin?.output }),
    ];
    if (trace === main) {
      const isInTheLead = hasLead && trace.output === trace.answer;
      return traceView(trace, {
        choice,
        column: side,
        place: { side, trace: null },
        isOpen: true,
        ending: !isInTheLead && ending(theirs),
      });
    }
    const isNamed = view.trace === `${number}` && view.side === `${side}`;
    return traceView(trace, {
      choice: branchChoice([trace], isNamed ? view.branch : undefined),
      column: 0,
      place: { side, trace: number },
      isOpen: isNamed || (episode.error && !trace.grades),
      ending: ending(),
    });
  };
  const unsent = episode.prompt?.map((message) => messageCard(message)) ?? [];
  return [
    unsent.length > 0 && h(".trace", h("p.soft", "No model got this prompt."), unsent),
    episode.traces.map(viewOf),
  ];
}

const scoresView = ({ rewards }) => {
  const scores = rewards.map((reward) => (reward === null ? "an error" : +reward.toFixed(4)));
  return h(".card", h("p", h("b", "Its rollouts scored "), scores.join(", ")));
};

// The one output that a baseline's file keeps, marked against the other side's reply.
function keptView({ output }, reply) {
  if (!output) {
    return h(
      "p.soft",
      "This baseline is a summary, which holds no answers. A run's folder has them, and a baseline.json keeps one.",
    );
  }
  const kept = output.start + output.gap + output.end;
  // For a reply without text, the file keeps its tool calls, which no reply would match.
  const runs = differencesOfKept(output, reply?.trim() ? reply : undefined);
  return [
    givenView("its best output", kept, { runs }),
    output.gap &&
      h("p.soft.small", "The baseline's file keeps only the start and the end, so the middle is not compared."),
  ];
}
