// Keeps a page current by fetching it again and changing only what differs, so that focus,
// selected text and whatever has been typed stay as they are.

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;
// For how long a change must be on the page to count as seen.
const TIME_TO_NOTICE_MS = 1500;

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

// A form says which controls its sender has seen, and is refused if they have changed. That moves on with the page, a
// moment behind it. It stays as it was for a form that is being filled in.
const seenIn = (page) => (page.querySelector("aside [name=seen]") || {}).value;
const seenAtFirstKey = new WeakMap();
let seen = seenIn(document);

function markForms() {
  for (const field of document.querySelectorAll("aside [name=seen]")) {
    if (seen && !field.closest(".gone")) field.value = seenAtFirstKey.get(field.form) || seen;
  }
}

function comeToSee(fresh) {
  markForms();
  setTimeout(() => {
    seen = fresh;
    markForms();
  }, TIME_TO_NOTICE_MS);
}

document.addEventListener("input", ({ target }) => {
  if (target.form && !seenAtFirstKey.has(target.form)) seenAtFirstKey.set(target.form, seen);
});

// The second half of a double click would replace the answer to the first.
let lastSent = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - lastSent < EVERY_MS) event.preventDefault();
  else lastSent = event.timeStamp;
});

// The answer to a form becomes an ordinary visit to its page, so that reloading sends nothing again.
const answered = document.querySelector("#outcome[data-place]");
if (answered) history.replaceState(null, "", new URL(answered.dataset.place, document.URL));

// In one column, an open form would push the lists off the screen.
if (matchMedia("(max-width: 860px)").matches) {
  for (const fold of document.querySelectorAll("#controls details")) fold.open = false;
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
    const fresh = seenIn(page);
    patch(document.body, page.body);
    comeToSee(fresh);
  }
}

async function keepCurrent() {
  if (!document.hidden) await refresh().catch(() => markStale("The dashboard does not answer"));
  if (document.body.hasAttribute("data-live")) setTimeout(keepCurrent, EVERY_MS);
}

if (document.body.hasAttribute("data-live")) setTimeout(keepCurrent, EVERY_MS);
