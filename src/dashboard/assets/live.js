// Keeps a page current by fetching it again and changing only what differs, so that focus,
// selected text and whatever has been typed stay as they are.

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;

// A node is only ever updated from one with the same identity. So a row follows its key when a
// table re-sorts, and a link never turns into a link to something else.
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return JSON.stringify([node.nodeName, node.id, node.getAttribute("data-row"), node.getAttribute("href")]);
}

const holdsFocus = (node) => node.contains(document.activeElement);

// The children that `shown` should have: its own, updated, where it has them.
function matchChildren(shown, fresh) {
  const spare = new Map([...shown.childNodes].map((child) => [identity(child), []]));
  for (const child of shown.childNodes) spare.get(identity(child)).push(child);
  return [...fresh.childNodes].map((child) => {
    const own = (spare.get(identity(child)) || []).shift();
    if (own) patch(own, child);
    return own || child;
  });
}

function patchChildren(shown, fresh) {
  const wanted = matchChildren(shown, fresh);
  [...shown.childNodes].forEach((child, index) => {
    if (wanted.includes(child)) return;
    if (!holdsFocus(child) || !child.hasAttribute("data-row")) return child.remove();
    // A row that has left the list stays, dimmed, for as long as it has the focus.
    child.classList.add("gone");
    wanted.splice(index, 0, child);
  });
  // Moving a node takes the focus from it, so the others move around the one that has it.
  let next = null;
  for (const child of wanted.reverse()) {
    const inPlace = child.parentNode === shown && (child.nextSibling === next || holdsFocus(child));
    if (!inPlace) shown.insertBefore(child, next);
    next = child;
  }
}

function patch(shown, fresh) {
  if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (!shown.hasAttribute("data-keep")) {
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    patchChildren(shown, fresh);
  }
}

// The last figures stay in view, marked as old.
function markStale(reason) {
  const banner = document.getElementById("stale");
  banner.textContent = `${reason}. This page is ${document.getElementById("clock").textContent}, and keeps trying.`;
  banner.hidden = false;
}

async function refresh() {
  const response = await fetch(location.origin + location.pathname + location.search, {
    headers: { "X-Jobgate-Update": "1" },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const problem = page.querySelector("#problem h1");
  const hasFigures = document.getElementById("problem") === null;
  if (page.getElementById("clock") === null) {
    markStale(`The answer was not the dashboard's (HTTP ${response.status})`);
  } else if (problem && hasFigures) {
    markStale(problem.textContent);
  } else {
    document.title = page.title;
    patch(document.body, page.body);
  }
}

async function keepCurrent() {
  if (!document.hidden) await refresh().catch(() => markStale("The dashboard does not answer"));
  if (document.body.hasAttribute("data-live")) setTimeout(keepCurrent, EVERY_MS);
}

if (document.body.hasAttribute("data-live")) setTimeout(keepCurrent, EVERY_MS);
