// The Review page: a verdict key, then Enter or a reason's digit.

import { Editor } from "./editor.js";
import { Viewer } from "./viewer.js";

const WITHIN_LIMITS = "Within the specification";
const REASONS = {
  OK: ["Not a defect", "Dust or dirt", WITHIN_LIMITS],
  NG: ["Defect confirmed", "Missed by the model", "Checked by hand"],
};

const byId = (id) => document.getElementById(id);
const page = byId("review").dataset;
const colours = new Map(JSON.parse(page.classes));
const viewer = new Viewer(byId("viewer"), JSON.parse(page.views));
const good = new Viewer(byId("good"));
const editor = new Editor(viewer, colours);
const form = byId("decision");
const seen = new Set();
let verdict = "";
let isLeaving = false;
let learnsByChoice = null;

const keys = {
  s: () => leaveFor(page.ifSkipped),
  f: () => viewer.fit(),
  h: () => viewer.layer("boxes").click(),
  v: () => viewer.choose((viewer.number + 1) % viewer.views.length),
  z: () => {
    editor.choose(editor.shown[(editor.shown.indexOf(editor.chosen) + 1) % editor.shown.length] ?? null);
    if (editor.chosen) viewer.closeUp(editor.chosen.points);
  },
  "+": () => viewer.zoom(2),
  "-": () => viewer.zoom(0.5),
  escape: () => editor.choose(null),
};

function leaveFor(link) {
  isLeaving = true;
  location.assign(link);
}

// The good part shows the same spot at the same zoom, measured from each part's own corner.
function alignGoodPart() {
  if (!viewer.view || !good.view) return;
  const [own, other] = [viewer, good].map(({ stage }) => stage.getBoundingClientRect());
  const centre = viewer.centre.map((c, i) => c - viewer.view.region[i] + good.view.region[i]);
  good.look(centre, viewer.scale * Math.min(other.width / Math.min(own.width, own.height), 1));
}

// Passing a part that the line stopped says that its boxes are false alarms, unless they were corrected or are allowed.
function areDismissed(number) {
  const isAllowed = page.recorded === "OK" ? !viewer.views[number].labelled : form.reason.value === WITHIN_LIMITS;
  return verdict === "OK" && !editor.isEdited(number) && !isAllowed;
}

// By view, the boxes that a label would have. Nobody vouches for a view that they have not looked at.
function labels() {
  const entries = [...seen].flatMap((number) => {
    const boxes = areDismissed(number) ? [] : editor.boxes[number].map(({ label, points }) => ({ label, points }));
    const isKnown = verdict === "OK" || boxes.length || editor.isEdited(number);
    return viewer.views[number].inspected && viewer.views[number].width && isKnown ? [[number, boxes]] : [];
  });
  return Object.fromEntries(entries);
}

function isCorrection() {
  if (editor.boxes.some((_, number) => editor.isEdited(number))) return true;
  const isNews = verdict !== page.recorded || page.queue === "labels" || viewer.views.some((view) => view.labelled);
  const named = Object.values(labels()).flat().every((box) => colours.has(box.label));
  return Boolean(verdict) && isNews && named && Object.keys(labels()).length > 0;
}

function update() {
  byId("learn").checked = learnsByChoice ?? isCorrection();
  byId("remove").disabled = !editor.chosen;
  byId("undo").disabled = !editor.canUndo;
  byId("turned").ariaPressed = editor.drawsRotated;
  viewer.root.classList.toggle("dismissed", areDismissed(viewer.number));
  if (document.activeElement !== byId("class")) byId("class").value = editor.chosen?.label ?? editor.label;
}

function decide(chosen) {
  verdict = chosen;
  form.reason.required = JSON.parse(page.needsReason).includes(verdict);
  byId("prompt").textContent = form.reason.required ? "An override needs a reason" : "Reason, if you like";
  for (const button of form.querySelectorAll(".choice")) button.ariaPressed = button.value === verdict;
  byId("reasons").replaceChildren(...REASONS[verdict].map(reasonButton));
  byId("save").disabled = false;
  update();
}

function reasonButton(reason, number) {
  const button = Object.assign(document.createElement("button"), { type: "button" });
  button.append(Object.assign(document.createElement("kbd"), { textContent: number + 1 }), reason);
  button.onclick = keys[number + 1] = () => {
    form.reason.value = reason;
    form.requestSubmit();
  };
  return button;
}

async function save(event) {
  event.preventDefault();
  if (!verdict || isLeaving) return;
  isLeaving = true;
  update();
  const body = JSON.stringify({ verdict, reason: form.reason.value, labels: byId("learn").checked ? labels() : {} });
  const headers = { "content-type": "application/json" };
  const answer = await fetch(page.url, { method: "POST", headers, body }).catch(() => null);
  if (answer?.ok) return leaveFor(page.ifDecided);
  const problem = answer ? await answer.text() : "The console does not answer.";
  Object.assign(byId("problem"), { textContent: `Not saved. ${problem}`, hidden: false });
  isLeaving = false;
}

function offerChanges() {
  const classes = [...colours.keys()];
  editor.enable();
  editor.label = classes[0] ?? "";
  editor.addEventListener("changed", update);
  Object.assign(keys, {
    o: () => decide("OK"),
    n: () => decide("NG"),
    enter: () => form.requestSubmit(),
    t: () => form.reason.focus(),
    l: () => byId("learn").click(),
    c: () => {
      editor.name(classes[(classes.indexOf(byId("class").value) + 1) % classes.length] ?? "");
      update();
    },
    r: () => {
      editor.drawsRotated = !editor.drawsRotated;
      update();
    },
    u: () => editor.undo(),
    delete: () => editor.remove(),
    backspace: () => editor.remove(),
    "[": () => editor.turn(-2),
    "]": () => editor.turn(2),
  });
  for (const [id, key] of Object.entries({ skip: "s", turned: "r", remove: "delete", undo: "u" })) {
    byId(id).onclick = keys[key];
  }
  for (const button of form.querySelectorAll(".choice")) button.onclick = () => decide(button.value);
  byId("learn").onchange = (event) => (learnsByChoice = event.target.checked);
  byId("class").oninput = (event) => editor.name(event.target.value.trim());
  viewer.stage.addEventListener("pointerdown", () => document.activeElement.blur());
  form.onsubmit = save;
}

// A button that was clicked keeps the focus, and Enter would press it again instead of saving.
addEventListener("click", (event) => event.detail && event.target.closest("button, [type=checkbox]")?.blur());
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.target.matches("input:not([type=checkbox])")) {
    if (key !== "escape" && !(key === "enter" && event.target === byId("class"))) return;
    event.preventDefault();
    return event.target.blur();
  }
  const isHeld = event.repeat && !"[]+-".includes(key); // a held key must not decide the next part too
  const isTheBrowsers = event.ctrlKey || event.metaKey || event.altKey || (key === "enter" && event.target.matches("a, button"));
  if (!Object.hasOwn(keys, key) || isHeld || isTheBrowsers || isLeaving) return;
  event.preventDefault();
  keys[key]();
});

viewer.addEventListener("moved", alignGoodPart);
viewer.addEventListener("chosen", () => {
  const reference = viewer.views[viewer.number].good;
  seen.add(viewer.number);
  good.show(reference, "No part has passed on this line and camera yet.");
  good.root.querySelector(".caption").title = reference?.serial ?? "";
  if (form) update();
});
if (form) offerChanges();
viewer.choose(0);
byId("review").dataset.ready = "";
