// Asks for a complaint's replays: first of the returned part, then step by step of the parts around it.

import { Viewer } from "./viewer.js";

const { dataset } = document.getElementById("complaint");
const viewer = new Viewer(document.getElementById("viewer"), JSON.parse(dataset.views));
const [replay, suspects] = ["replay", "suspects"].map((id) => document.getElementById(id));
const [progress, status, stop, table] = ["progress", "[role=status]", ".progress button", "table"].map((selector) =>
  suspects.querySelector(selector),
);

async function ask(url) {
  const answer = await fetch(url);
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

async function replayPart() {
  const { html, today, version } = await ask(dataset.replay);
  replay.innerHTML = html;
  viewer.views.forEach((view, number) => (view.today = today[number]));
  viewer.draw();
  return version;
}

// Every step names the version, so that a promotion meanwhile does not mix two models in one list.
async function replayOthers(version) {
  const url = new URL(dataset.suspects, location);
  url.searchParams.set("version", version);
  const sums = { found: 0, judged: 0, unreadable: 0 };
  stop.hidden = false;
  stop.onclick = () => (stop.hidden = true);
  for (let left = 1; left && !stop.hidden; ) {
    const step = await ask(url);
    table.tBodies[0].insertAdjacentHTML("beforeend", step.html);
    table.hidden = !table.tBodies[0].rows.length;
    for (const name in sums) sums[name] += step[name];
    left = step.left;
    url.searchParams.set("after", step.after);
    progress.value = sums.judged / (sums.judged + left || 1);
    const [found, judged, unreadable, more] = [...Object.values(sums), left].map((n) => n.toLocaleString("en"));
    status.textContent = [
      `Version ${version} would stop ${found} of ${judged} that passed.`,
      sums.unreadable ? `Another ${unreadable} cannot be cleared: their pictures have expired or are lost.` : "",
      left ? `The list is not complete: ${more} more have not been replayed.` : "",
    ].join(" ");
  }
}

viewer.choose(0);
try {
  await replayOthers(await replayPart());
} catch (error) {
  const waiting = replay.querySelector(".working");
  if (waiting) Object.assign(waiting, { className: "problem", textContent: error.message });
  status.append(` The replay has stopped: ${error.message}`);
}
progress.hidden = stop.hidden = true;
