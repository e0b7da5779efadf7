// Shows one view of a part at any zoom. It asks only for the tiles in sight, so a 16K frame is as light as any.
// Places are pixels of the frame unless they are called "on screen".

const MOST_ZOOM = 64;

export function svg(name, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

export class Viewer extends EventTarget {
  #pointers = new Map();
  #tiles = new Map();
  #fitted = true;
  #asking = 0;
  centre = [0, 0];
  scale = 1;

  constructor(root, views = []) {
    super();
    Object.assign(this, { root, views, stage: root.querySelector(".stage svg"), picture: svg("g"), overlay: svg("g") });
    this.stage.append(this.picture, this.overlay);
    new ResizeObserver(() => (this.#fitted ? this.fit() : this.draw())).observe(this.stage);
    this.#listen();
    if (views.length > 1) root.querySelector(".tabs").append(...views.map((view, number) => this.#tab(view, number)));
  }

  choose(number) {
    this.number = number;
    [...this.root.querySelector(".tabs").children].forEach((tab, i) => (tab.ariaPressed = i === number));
    this.show(this.views[number]);
    this.dispatchEvent(new Event("chosen"));
  }

  show(view, otherwise = "There is no picture.") {
    this.view = view?.width ? view : null;
    this.#tiles.clear();
    this.picture.replaceChildren();
    this.overlay.replaceChildren();
    this.#say(this.view ? "" : view?.problem || otherwise);
    this.fit();
  }

  fit() {
    if (this.view) this.frame(this.view.region, 1.04);
    this.#fitted = true;
  }

  frame([left, top, right, bottom], room) {
    const { width, height } = this.stage.getBoundingClientRect();
    const scale = Math.min(width / (right - left), height / (bottom - top)) / room;
    this.look([(left + right) / 2, (top + bottom) / 2], scale);
  }

  closeUp(points) {
    const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
    this.frame([Math.min(...xs) - 8, Math.min(...ys) - 8, Math.max(...xs) + 8, Math.max(...ys) + 8], 2.5);
  }

  look([x, y], scale) {
    if (!this.view) return;
    const { width, height } = this.view;
    this.scale = this.#limited(scale);
    this.centre = [Math.min(Math.max(x, 0), width), Math.min(Math.max(y, 0), height)];
    this.#fitted = false;
    this.draw();
    this.dispatchEvent(new Event("moved"));
  }

  zoom(factor, around = this.centre) {
    if (!this.view) return;
    const scale = this.#limited(this.scale * factor);
    this.look(this.centre.map((c, i) => around[i] + ((c - around[i]) * this.scale) / scale), scale);
  }

  placeOf({ clientX, clientY }) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [clientX - left, clientY - top].map((onScreen, i) => (onScreen - this.origin[i]) / this.scale);
  }

  onScreen(place) {
    return place.map((value, i) => value * this.scale + this.origin[i]);
  }

  layer(name) {
    return this.root.querySelector(`[data-layer="${name}"]`);
  }

  outline({ points, colour, label, score }) {
    const corners = points.map((point) => this.onScreen(point));
    const [x, y] = [0, 1].map((axis) => Math.min(...corners.map((corner) => corner[axis])));
    const caption = score === undefined ? label : `${label} ${score.toFixed(2)}`;
    const polygon = svg("polygon", { points: corners.join(" "), stroke: colour });
    return svg("g", {}, polygon, svg("text", { x, y: y - 6, fill: colour }, caption));
  }

  draw() {
    if (!this.view) return;
    const { width, height } = this.stage.getBoundingClientRect();
    this.origin = [width, height].map((side, i) => side / 2 - this.centre[i] * this.scale);
    this.#drawTiles(width, height);
    const names = ["zones", "faint", "defects", "today"].filter((name) => this.layer(name)?.checked);
    const layers = names.map((name) => svg("g", { class: name }, ...(this.view[name] ?? []).map(this.outline, this)));
    const [left, top, right, bottom] = this.view.region;
    if (right - left < this.view.width || bottom - top < this.view.height) {
      const points = [[left, top], [right, top], [right, bottom], [left, bottom]];
      layers.unshift(svg("g", { class: "region" }, this.outline({ points, colour: "#fff", label: "" })));
    }
    this.overlay.replaceChildren(...layers);
    const percent = (100 * this.scale).toFixed(this.scale < 0.1 ? 1 : 0);
    this.root.querySelector(".scale").textContent = `${this.view.width} × ${this.view.height} px at ${percent}%`;
    this.dispatchEvent(new Event("drawn"));
  }

  // The coarsest tile stays underneath, so there is something to see while finer ones load.
  #drawTiles(screenWidth, screenHeight) {
    const { width, height, tile } = this.view;
    const coarsest = Math.max(Math.ceil(Math.log2(Math.max(width, height) / tile)), 0);
    const level = Math.min(Math.max(Math.floor(-Math.log2(this.scale * devicePixelRatio)), 0), coarsest);
    const side = tile * 2 ** level;
    const [columns, rows] = [[screenWidth, width], [screenHeight, height]].map(([screen, frame], i) => {
      const first = Math.floor(Math.max(-this.origin[i] / this.scale, 0) / side);
      const stop = Math.ceil(Math.min((screen - this.origin[i]) / this.scale, frame) / side);
      return Array.from({ length: stop - first }, (_, n) => first + n);
    });
    const inSight = rows.flatMap((row) => columns.map((column) => [level, column, row]));
    const wanted = new Map([[coarsest, 0, 0], ...inSight].map((name) => [name.join("/"), name]));
    for (const [path, image] of this.#tiles) {
      if (!wanted.has(path)) this.#tiles.delete(path) && image.remove();
    }
    for (const [path, name] of wanted) {
      if (!this.#tiles.has(path)) this.#tiles.set(path, this.picture.appendChild(this.#tile(...name)));
    }
    this.picture.setAttribute("transform", `translate(${this.origin}) scale(${this.scale})`);
    this.picture.classList.toggle("sharp", this.scale >= 3);
  }

  #tile(level, column, row) {
    const view = this.view;
    const [side, href] = [view.tile * 2 ** level, `${view.url}/tiles/${level}/${column}/${row}`];
    const [x, y] = [column * side, row * side];
    const size = { width: Math.min(side, view.width - x), height: Math.min(side, view.height - y) };
    const image = svg("image", { x, y, ...size, href, preserveAspectRatio: "none" });
    image.addEventListener("error", async () => {
      const answer = await fetch(href).catch(() => null);
      if (view !== this.view || answer?.ok) return;
      image.remove();
      this.#say(answer ? await answer.text() : "The console does not answer.");
    });
    return image;
  }

  #limited(scale) {
    const { width, height } = this.stage.getBoundingClientRect();
    const whole = Math.min(width / this.view.width, height / this.view.height);
    return Math.min(Math.max(scale, Math.min(whole / 1.5, 1), 1e-4), MOST_ZOOM);
  }

  #say(trouble) {
    Object.assign(this.root.querySelector(".trouble"), { textContent: trouble, hidden: !trouble });
  }

  #tab(view, number) {
    const isAlone = this.views.filter((other) => other.camera === view.camera).length === 1;
    const textContent = isAlone ? view.camera : `${view.camera} ${number + 1}`;
    return Object.assign(document.createElement("button"), { textContent, onclick: () => this.choose(number) });
  }

  #listen() {
    const zooms = { in: () => this.zoom(2), out: () => this.zoom(0.5), pixels: () => this.zoom(1 / this.scale) };
    for (const button of this.root.querySelectorAll("[data-zoom]")) {
      button.onclick = zooms[button.dataset.zoom] ?? (() => this.fit());
    }
    for (const box of this.root.querySelectorAll("[data-layer]")) box.onchange = () => this.draw();
    this.stage.addEventListener("wheel", (event) => {
      if (!this.view) return;
      event.preventDefault();
      this.zoom(2 ** (-event.deltaY / (event.deltaMode ? 10 : 300)), this.placeOf(event));
    });
    this.stage.onpointerdown = (event) => {
      if (!this.view) return;
      this.stage.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, event);
      this.drag?.cancel();
      this.drag = this.#pointers.size === 1 && !event.shiftKey && !event.button ? this.beginDrag?.(event) : null;
    };
    this.stage.onpointermove = (event) => this.view && this.#move(event);
    this.stage.onpointerup = this.stage.onpointercancel = (event) => {
      this.#pointers.delete(event.pointerId);
      this.drag?.[event.type === "pointerup" ? "end" : "cancel"]();
      this.drag = null;
    };
  }

  // One pointer moves the picture, unless an editor has taken the drag. Two also pinch.
  #move(event) {
    const [before, place] = [this.#pointers.get(event.pointerId), this.placeOf(event)];
    this.#readPixel(place.map(Math.floor));
    if (!before) return;
    this.#pointers.set(event.pointerId, event);
    if (this.drag) return this.drag.move(place);
    const from = this.placeOf(before);
    const other = [...this.#pointers.values()].find((each) => each.pointerId !== event.pointerId);
    const apart = (one) => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1;
    this.look(this.centre.map((c, i) => c + (from[i] - place[i]) / this.#pointers.size), this.scale);
    if (other) this.zoom(apart(event) / apart(before), this.placeOf(other).map((c, i) => (c + place[i]) / 2));
  }

  #readPixel([x, y]) {
    const [readout, { url, width, height }] = [this.root.querySelector(".pixel"), this.view];
    const isInside = x >= 0 && y >= 0 && x < width && y < height;
    const place = (readout.textContent = isInside ? `x ${x}, y ${y}` : "");
    clearTimeout(this.#asking);
    if (!isInside) return;
    this.#asking = setTimeout(async () => {
      const answer = await fetch(`${url}/pixels/${x}/${y}`).catch(() => null);
      const levels = answer?.ok && (await answer.json());
      if (levels && readout.textContent === place) readout.append(`: level ${levels.join(" ")}`);
    }, 150);
  }
}
