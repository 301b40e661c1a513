// The run's data. Its index is read at once, and a chunk of episodes is unpacked when one of them is opened.
const run = JSON.parse(byId("data").textContent);
const packed = document.querySelectorAll("script.chunk");

function unpack(number) {
  const text = atob(packed[number].textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const episodeAt = async ([chunk, index]) => (await unpack(chunk))[index];

const cellNamed = (label) => run.cells.find((cell) => cell.label === label);
const siblingsOf = (cell) => run.cells.filter((other) => other.taskset === cell.taskset);
const countedOf = (task) => task.episodes.filter((episode) => !episode.confirming);

function taskOf(cell, id) {
  cell.byId ??= new Map(cell.tasks.map((task) => [task.id, task]));
  return cell.byId.get(id);
}
