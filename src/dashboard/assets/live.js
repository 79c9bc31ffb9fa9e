// Keeps a page current by fetching it again and changing only what differs, so that focus,
// selected text and whatever has been typed stay as they are.

const EVERY_MS = 2000;
const PATIENCE_MS = 15000;

function patch(shown, fresh) {
  if (shown.nodeName !== fresh.nodeName || shown.id !== fresh.id) {
    shown.replaceWith(fresh);
  } else if (shown.nodeType !== Node.ELEMENT_NODE) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
  } else if (shown.id !== "controls") {
    for (const name of shown.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    const [old, wanted] = [[...shown.childNodes], [...fresh.childNodes]];
    wanted.forEach((child, index) => (index < old.length ? patch(old[index], child) : shown.append(child)));
    old.slice(wanted.length).forEach((child) => child.remove());
  }
}

// The last figures stay in view, marked as old.
function markStale(reason) {
  const banner = document.getElementById("stale");
  banner.textContent = `${reason}. This page is ${document.getElementById("clock").textContent}, and keeps trying.`;
  banner.hidden = document.getElementById("problem") !== null;
}

async function refresh() {
  const response = await fetch(location.origin + location.pathname + location.search, {
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.ok && page.body.hasAttribute("data-live")) {
    document.title = page.title;
    patch(document.body, page.body);
  } else {
    const problem = page.querySelector("#problem h1");
    markStale(problem ? problem.textContent : `The answer was not the dashboard's (HTTP ${response.status})`);
  }
}

async function keepCurrent() {
  if (!document.hidden) await refresh().catch(() => markStale("The dashboard does not answer"));
  setTimeout(keepCurrent, EVERY_MS);
}

if (document.body.hasAttribute("data-live")) setTimeout(keepCurrent, EVERY_MS);
