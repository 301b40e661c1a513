const run = JSON.parse(byId("data").textContent);
const packed = document.querySelectorAll("script.chunk");

function unpack(number) {
  const text = atob(packed[number].textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const episodeAt = async ([chunk, index]) => (await unpack(chunk))[index];

const holds = (value, words) =>
  typeof value === "string"
    ? value.toLowerCase().includes(words)
    : value !== null && typeof value === "object" && Object.values(value).some((inner) => holds(inner, words));

// The places of the episodes in whose messages, reasons or error the words stand.
async function searchTranscripts(words, isStale) {
  const found = new Set();
  for (let chunk = 0; chunk < packed.length && !isStale(); chunk++) {
    (await unpack(chunk)).forEach((episode, index) => {
      const messages = episode.traces.flatMap((trace) => trace.nodes.map((node) => node.message));
      const said = messages.map((message) => [message.content, message.reasoning, message.tool_calls]);
      if (holds([said, episode.rewards, episode.error?.message], words)) found.add(`${chunk},${index}`);
    });
  }
  return found;
}
