// Fetches this page again every two seconds, and changes only what differs, so focus, scrolling and tooltips stay.
"use strict";

const EVERY_MS = 2000;
const PATIENCE_MS = 10000;
const [main, state, pause, search] = ["main", "state", "pause", "search"].map((id) => document.getElementById(id));
let paused = false;

/** @param {string} name @param {string} words */
function show(name, words) {
  if (state.className !== name || state.textContent !== words) {
    state.className = name;
    state.textContent = words;
  }
}

/** Makes the children of `old` equal to those of `fresh`. @param {Element} old @param {Element} fresh */
function patch(old, fresh) {
  const [have, want] = [[...old.childNodes], [...fresh.childNodes]];
  have.slice(want.length).forEach((node) => node.remove());
  want.forEach((node, index) => {
    const mine = have[index];
    if (!mine) {
      old.append(node);
    } else if (mine.isEqualNode(node)) {
      return;
    } else if (mine instanceof Element && mine.cloneNode().isEqualNode(node.cloneNode())) {
      patch(mine, node);
    } else {
      mine.replaceWith(node);
    }
  });
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("main");
  if (!fresh) throw new Error(`status ${response.status}`);
  if (paused) return;
  const { className, textContent } = page.getElementById("state");
  // Text that is selected is about to be copied, so the page stands still. Trouble is still told.
  if (!getSelection().isCollapsed) {
    return className === "live" ? show("paused", "Paused while text is selected") : show(className, textContent);
  }
  const focused = document.activeElement;
  const [link, section] = [focused.getAttribute("href"), focused.closest("section")?.id];
  patch(main, fresh);
  document.title = page.title;
  // A gang that has moved in the queue, or has left it to run, keeps the focus.
  if (link && !focused.isConnected) {
    const same = [...main.querySelectorAll("a")].filter((it) => it.getAttribute("href") === link);
    (same.find((it) => it.closest("section")?.id === section) ?? same[0])?.focus({ preventScroll: true });
  }
  show(className, textContent);
}

async function tick() {
  if (!paused && !document.hidden) {
    await refresh().catch(() => paused || show("lost", "No answer from Muster; retrying"));
  }
  setTimeout(tick, EVERY_MS);
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  show("paused", paused ? "Paused" : "Resuming");
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.select();
  }
});
setTimeout(tick, EVERY_MS);
