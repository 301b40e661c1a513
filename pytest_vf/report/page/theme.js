// The light or dark theme. It is the system's until the reader picks one, which the browser then remembers.
const THEME_KEY = "pytest-vf-theme";
const root = document.documentElement;

// A browser may refuse storage, as it does in a sandboxed frame. The choice then lasts until a reload.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = root.dataset.theme || system;
  root.dataset.theme = current === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
}

root.dataset.theme = withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
