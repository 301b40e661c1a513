// Draws the files that an episode kept. The page holds the text of each, up to a limit.
const MOST_OPEN_LINES = 60;

const isPatch = (file) => /\.(patch|diff)$/.test(file.name);

// A line is added or removed only inside a hunk. Before it, the same signs start the names of the file.
function patchLines(patch) {
  let isInHunk = false;
  return patch.split(/(?<=\n)/).map((line) => {
    if (line.startsWith("@@")) {
      isInHunk = true;
      return h("span.line.soft", line);
    }
    if (line.startsWith("diff ")) {
      isInHunk = false;
      return h("b.line", line);
    }
    if (isInHunk && line[0] === "+") return h("span.line.added", line);
    if (isInHunk && line[0] === "-") return h("span.line.removed", line);
    return line;
  });
}

function fileView(file) {
  const size = file.bytes === undefined ? "missing" : counted(file.bytes, "byte");
  const title = h("p", h("b.searched", file.name), " ", h("span.soft.mono", file.path), h("span.soft", ` · ${size}`));
  const note = file.note && h("p.soft.small", file.note);
  if (!file.text) return h(".file", title, note);
  if (!isPatch(file)) return aside(title, [note, text(file.text, ".text.mono.content", { isOutput: true })]);
  const lines = patchLines(file.text);
  return aside(title, [note, h(".text.mono.content", lines)], lines.length <= MOST_OPEN_LINES);
}

function filesView(files) {
  const patchesFirst = [...files.filter(isPatch), ...files.filter((file) => !isPatch(file))];
  const isOpen = files.length <= 12 || files.some(isPatch);
  return files.length > 0 && aside(counted(files.length, "file"), h(".files", patchesFirst.map(fileView)), isOpen);
}
