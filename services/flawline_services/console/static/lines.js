// Keeps the Lines page up to date, and says so when it cannot.

const EVERY_MS = 2000;
const STALE_AFTER_MS = 7000;
const PICTURES_WITHIN_MS = 1500;

const board = document.getElementById("board");
const stale = document.getElementById("stale");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let freshAt = Date.now();
let cause = "";

async function refresh() {
  cause = "The console does not answer.";
  const answer = await fetch(`/board${location.search}`, { signal: AbortSignal.timeout(STALE_AFTER_MS) });
  const text = await answer.text();
  if (!answer.ok) {
    cause = text.slice(0, 200);
    return;
  }
  const fresh = new DOMParser().parseFromString(text, "text/html").getElementById("board");
  const loading = [...fresh.querySelectorAll("img")].map((img) => load(img.getAttribute("src")));
  await Promise.race([Promise.allSettled(loading), pause(PICTURES_WITHIN_MS)]);
  morph(board, fresh);
  freshAt = Date.now();
}

function load(src) {
  return Object.assign(new Image(), { src }).decode();
}

// Only what differs is replaced, so that nothing flickers or loses the focus. A picture is never reused, since it
// would show the last part under the next one's verdict until it has loaded.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  const isAlike = old.nodeName === fresh.nodeName && old.childNodes.length === fresh.childNodes.length;
  if (old === board && !isAlike) old.replaceChildren(...fresh.childNodes);
  else if (!isAlike || !old.childNodes.length) return old.replaceWith(fresh);
  else [...fresh.childNodes].forEach((child, i) => morph(old.childNodes[i], child));
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
}

function showAge() {
  stale.hidden = Date.now() - freshAt < STALE_AFTER_MS;
  stale.lastElementChild.textContent = `This is how things stood at ${board.dataset.at}. ${cause}`;
}

setInterval(showAge, 500);
for (;;) {
  await pause(EVERY_MS);
  if (!document.hidden) await refresh().catch(() => {});
  showAge();
}
