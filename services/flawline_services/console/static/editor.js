// Drawing and correcting boxes on a viewer. A box is four corners, clockwise on screen, in pixels of the frame.

import { svg } from "./viewer.js";

const LEAST_DRAG = 4; // on screen
const UNNAMED = "#ffffff";

const plus = (a, b, times = 1) => [a[0] + times * b[0], a[1] + times * b[1]];
const minus = (a, b) => plus(a, b, -1);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1];
const middle = (a, b) => plus(a, minus(b, a), 0.5);
const unit = (a) => (Math.hypot(...a) ? plus([0, 0], a, 1 / Math.hypot(...a)) : [1, 0]);
const across = ([x, y]) => [-y, x];
const isUpright = (points) => minus(points[1], points[0]).some((step) => Math.abs(step) < 0.05);

// From two opposite corners, with its first side in the direction `along`.
function spanning(a, b, along) {
  const [centre, diagonal] = [middle(a, b), minus(b, a)];
  const [long, wide] = [along, across(along)].map((axis) => Math.abs(dot(diagonal, axis)) / 2);
  const signs = [[-1, -1], [1, -1], [1, 1], [-1, 1]];
  return signs.map(([i, j]) => plus(plus(centre, along, i * long), across(along), j * wide));
}

function turned(points, radians) {
  const [centre, axis] = [middle(points[0], points[2]), [Math.cos(radians), Math.sin(radians)]];
  return points.map((point) => minus(point, centre)).map(([x, y]) => plus(plus(centre, axis, x), across(axis), y));
}

export class Editor extends EventTarget {
  #undone = [];
  chosen = null;
  drawsRotated = false;
  label = "";

  constructor(viewer, colours) {
    super();
    Object.assign(this, { viewer, colours });
    this.boxes = viewer.views.map((view) => structuredClone(view.labelled ?? view.defects));
    this.original = this.boxes.map((boxes) => JSON.stringify(boxes));
    viewer.addEventListener("drawn", () => this.#draw());
    viewer.addEventListener("chosen", () => this.choose(null));
  }

  get shown() {
    return this.boxes[this.viewer.number];
  }

  get canUndo() {
    return this.#undone.length > 0;
  }

  isEdited(number) {
    return JSON.stringify(this.boxes[number]) !== this.original[number];
  }

  enable() {
    this.isEnabled = true;
    this.viewer.stage.classList.add("drawing");
    this.viewer.beginDrag = (event) => this.#beginDrag(event);
  }

  choose(box) {
    this.chosen = box;
    this.viewer.draw();
    this.dispatchEvent(new Event("changed"));
  }

  name(label) {
    this.label = label;
    if (this.chosen) this.#change((box) => Object.assign(box, this.#named(label)));
  }

  turn(degrees) {
    this.#change((box) => (box.points = turned(box.points, (degrees * Math.PI) / 180)));
  }

  remove() {
    this.#change((box) => this.shown.splice(this.shown.indexOf(box), 1));
    this.choose(null);
  }

  undo() {
    this.boxes = this.#undone.pop() ?? this.boxes;
    this.choose(null);
  }

  #change(apply) {
    if (!this.chosen) return;
    this.#undone.push(structuredClone(this.boxes));
    apply(this.chosen);
    this.choose(this.chosen);
  }

  #named(label) {
    return { label, colour: this.colours.get(label) ?? UNNAMED, score: undefined };
  }

  #beginDrag(event) {
    const { viewer } = this;
    viewer.layer("boxes").checked = true;
    const [start, before] = [viewer.placeOf(event), structuredClone(this.boxes)];
    const { handle, box } = event.target.closest("[data-box]")?.dataset ?? {};
    const under = this.shown[box] ?? null;
    const reshape = under && under === this.chosen ? this.#reshaping(handle, start) : null;
    let hasMoved = false;
    return {
      move: (place) => {
        if (!hasMoved && Math.hypot(...minus(place, start)) * viewer.scale < LEAST_DRAG) return;
        if (!hasMoved && !reshape) this.shown.push((this.chosen = this.#named(this.label)));
        hasMoved = true;
        this.chosen.points = reshape ? reshape(place) : this.#drawn(this.#inside(start), this.#inside(place));
        this.chosen.score = undefined;
        viewer.draw();
      },
      end: () => {
        if (hasMoved) this.#undone.push(before);
        this.choose(hasMoved ? this.chosen : under);
      },
      cancel: () => {
        this.boxes = before;
        this.choose(null);
      },
    };
  }

  // A rotated box is drawn along its defect, and starts out thin.
  #drawn(start, end) {
    if (!this.drawsRotated) return spanning(start, end, [1, 0]);
    const [along, half] = [unit(minus(end, start)), Math.max(8 / this.viewer.scale, 2)];
    return spanning(plus(start, across(along), -half), plus(end, across(along), half), along);
  }

  #reshaping(handle, start) {
    const { points } = this.chosen;
    const centre = middle(points[0], points[2]);
    const bearing = (place) => Math.atan2(place[1] - centre[1], place[0] - centre[0]);
    if (handle === undefined) return (place) => points.map((point) => plus(point, minus(place, start)));
    if (handle === "turn") return (place) => turned(points, bearing(place) - bearing(start));
    const [opposite, along] = [points[(Number(handle) + 2) % 4], unit(minus(points[1], points[0]))];
    return (place) => spanning(opposite, isUpright(points) ? this.#inside(place) : place, along);
  }

  #inside([x, y]) {
    const { width, height } = this.viewer.view;
    return [Math.min(Math.max(x, 0), width), Math.min(Math.max(y, 0), height)];
  }

  #draw() {
    if (!this.viewer.layer("boxes").checked) return;
    const layer = svg("g", { class: "boxes" });
    for (const box of [...this.shown.filter((each) => each !== this.chosen), this.chosen].filter(Boolean)) {
      const outline = layer.appendChild(this.viewer.outline(box));
      outline.dataset.box = this.shown.indexOf(box);
      if (box !== this.chosen || !this.isEnabled) continue;
      outline.classList.add("chosen");
      layer.append(...this.#handles(box.points.map((point) => this.viewer.onScreen(point)), outline.dataset.box));
    }
    this.viewer.overlay.append(layer);
  }

  #handles(corners, box) {
    const side = middle(corners[2], corners[3]);
    const knob = plus(side, across(unit(minus(corners[1], corners[0]))), 26);
    const r = matchMedia("(pointer: coarse)").matches ? 10 : 5;
    const handle = ([cx, cy], name) => svg("circle", { class: "handle", cx, cy, r, "data-box": box, "data-handle": name });
    const stem = svg("line", { x1: side[0], y1: side[1], x2: knob[0], y2: knob[1] });
    return [stem, ...corners.map(handle), handle(knob, "turn")];
  }
}
