// The picture is laid out once, unfolded. Folding hides a frame's contents, and then closes up the rows and columns
// that nothing stands in any more. That keeps the order of all things, so nothing comes to cover anything else.
"use strict";

const WORDS_ZOOM = 0.42, READABLE_ZOOM = 0.75, LARGEST_FIT = 1.15, WIDEST_GAP = [36, 26], CHARACTER = 0.605;
const main = document.querySelector("main"), svg = main.querySelector("svg");
const numbers = (text) => (text.match(/-?[\d.]+/g) ?? []).map(Number);
const folded = new Set(main.dataset.folded.split(" "));
const view = { x: 0, y: 0, zoom: 1 };
let size = [1, 1], squeeze = [(x) => x, (y) => y];

const parts = [...svg.querySelectorAll("g")].map((group) => ({
  group,
  ...group.dataset,
  box: numbers(group.dataset.box ?? ""),
  strokes: [...group.children].map(strokeOf),
}));
const frames = parts.filter((part) => part.form === "frame");
for (const part of parts.filter((part) => part.name)) {
  part.label = svg.appendChild(document.createElementNS(svg.namespaceURI, "text"));
  part.label.textContent = part.name;
  part.label.classList.add("name");
}

// A stroke's points as they were laid out, and how to draw it through other points.
function strokeOf(element) {
  const read = (name) => Number(element.getAttribute(name));
  const write = (values) => Object.entries(values).forEach(([name, value]) => element.setAttribute(name, value));
  const [x, y] = [read("x"), read("y")];
  if (element.tagName === "rect") {
    const points = [x, y, x + read("width"), y + read("height")];
    return { points, solid: true, draw: ([x, y, right, bottom]) => write({ x, y, width: right - x, height: bottom - y }) };
  }
  if (element.tagName === "text") {
    const em = read("font-size"), points = [x, y - em, x + element.textContent.length * em * CHARACTER, y];
    return { points, solid: true, text: true, draw: (to) => write({ x: to[0], y: to[3] }) };
  }
  if (element.tagName === "path") {
    return { points: numbers(element.getAttribute("d")), draw: (to) => write({ d: `M${to.slice(0, 2)} C${to.slice(2)}` }) };
  }
  return { points: numbers(element.getAttribute("points")), draw: (to) => write({ points: to }) };
}

// The stretches along an axis (0 or 1) that a part needs. Of a frame, those are its edges and its caption.
function occupied(part, axis) {
  if (part.form !== "frame") {
    const solid = part.form ? [[...part.box.slice(0, 2), part.box[0] + part.box[2], part.box[1] + part.box[3]]] : [];
    const boxes = [...solid, ...part.strokes.filter((stroke) => stroke.solid).map((stroke) => stroke.points)];
    return boxes.map((box) => [box[axis], box[axis + 2]]);
  }
  const start = part.box[axis], end = start + part.box[axis + 2];
  const words = part.strokes.filter((stroke) => stroke.text).map(({ points }) => [points[axis] - 6, points[axis + 2] + 6]);
  return [[start, start + (axis ? part.box[4] : 22)], [end - 10, end], ...words];
}

// A function that shortens the gaps between stretches.
function closingUp(stretches, widestGap) {
  const knots = [];
  for (const [start, end] of stretches.sort((a, b) => a[0] - b[0])) {
    const [last, lastTo] = knots.at(-1) ?? [start - 20, 0];
    if (start > last) knots.push([start, lastTo + Math.min(start - last, widestGap)]);
    const [from, to] = knots.at(-1);
    if (end > from) knots.push([end, to + end - from]);
  }
  return (value) => {
    let low = 0, high = knots.length - 1;
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (knots[middle][0] <= value) low = middle; else high = middle;
    }
    const [[a, aTo], [b, bTo]] = [knots[low], knots[high]];
    return aTo + ((value - a) * (bTo - aTo)) / (b - a);
  };
}

function layOut() {
  const closed = new Set();
  for (const part of parts) {
    part.hidden = closed.has(part.parent);
    if (part.form === "frame" && (part.hidden || folded.has(part.id))) closed.add(part.id);
    part.group.style.display = part.hidden ? "none" : "";
    part.group.classList.toggle("folded", part.form === "frame" && folded.has(part.id));
  }
  const shown = parts.filter((part) => !part.hidden);
  const stretches = [0, 1].map((axis) => shown.flatMap((part) => occupied(part, axis)));
  squeeze = stretches.map((along, axis) => closingUp(along, closed.size ? WIDEST_GAP[axis] : Infinity));
  size = stretches.map((along, axis) => squeeze[axis](along.reduce((most, [, end]) => Math.max(most, end), 0)) + 20);
  for (const stroke of shown.flatMap((part) => part.strokes)) {
    stroke.draw(stroke.points.map((value, at) => squeeze[at % 2](value)));
  }
}

function show() {
  svg.setAttribute("viewBox", [view.x, view.y, main.clientWidth / view.zoom, main.clientHeight / view.zoom].join(" "));
  svg.classList.toggle("far", view.zoom < WORDS_ZOOM);
  const taken = [], em = 12 / view.zoom;
  for (const { label, box, hidden, name } of parts.filter((part) => part.label)) {
    const x = (squeeze[0](box[0]) + squeeze[0](box[0] + box[2])) / 2, y = squeeze[1](box[1] + box[4] / 2);
    const reach = (name.length * em * CHARACTER) / 2;
    const isFree = !hidden && taken.every((other) => Math.abs(other.y - y) > em || Math.abs(other.x - x) > other.reach + reach);
    if (isFree) taken.push({ x, y, reach });
    Object.entries({ x, y, "font-size": em, visibility: isFree ? "visible" : "hidden" }).forEach((pair) => label.setAttribute(...pair));
  }
}

function fit() {
  view.zoom = Math.min(main.clientWidth / size[0], main.clientHeight / size[1], LARGEST_FIT) || 1;
  view.x = (size[0] - main.clientWidth / view.zoom) / 2;
  view.y = (size[1] - main.clientHeight / view.zoom) / 2;
  show();
}

// Folded kernels keep their names at any zoom. Anything else starts at its top, large enough to read.
function start() {
  fit();
  if (view.zoom >= READABLE_ZOOM || frames.some((frame) => folded.has(frame.id))) return;
  zoomBy(READABLE_ZOOM / view.zoom);
  view.y = 0;
  show();
}

function zoomBy(factor, x = main.clientWidth / 2, y = main.clientHeight / 2) {
  const zoom = Math.min(Math.max(view.zoom * factor, 0.005), 4);
  view.x += x / view.zoom - x / zoom;
  view.y += y / view.zoom - y / zoom;
  view.zoom = zoom;
  show();
}

// The frame's bar stays under the pointer.
function toggle(frame) {
  const place = () => [(squeeze[0](frame.box[0]) + squeeze[0](frame.box[0] + frame.box[2])) / 2, squeeze[1](frame.box[1])];
  const before = place();
  if (!folded.delete(frame.id)) folded.add(frame.id);
  layOut();
  view.x += place()[0] - before[0];
  view.y += place()[1] - before[1];
  show();
}

function foldOnly(chosen) {
  folded.clear();
  chosen.forEach((frame) => folded.add(frame.id));
  layOut();
  fit();
}

let dragged = 0;
main.onpointerdown = () => (dragged = 0);
main.onpointermove = (event) => {
  if (!event.buttons) return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  view.x -= event.movementX / view.zoom;
  view.y -= event.movementY / view.zoom;
  show();
};
main.onclick = (event) => {
  const frame = frames.find((frame) => frame.group.contains(event.target));
  const y = view.y + (event.clientY - main.offsetTop) / view.zoom;
  if (frame && dragged < 5 && (folded.has(frame.id) || y <= squeeze[1](frame.box[1] + frame.box[4]))) toggle(frame);
};
main.addEventListener("wheel", (event) => {
  const isInNotebook = window !== window.top;
  if (event.ctrlKey) {
    zoomBy(Math.exp(-event.deltaY / 500), event.clientX, event.clientY - main.offsetTop);
  } else if (isInNotebook) {
    return; // the notebook scrolls
  } else {
    view.x += event.deltaX / view.zoom;
    view.y += event.deltaY / view.zoom;
    show();
  }
  event.preventDefault();
}, { passive: false });

const kernels = frames.filter((frame) => frame.name);
const actions = {
  in: () => zoomBy(1.25),
  out: () => zoomBy(0.8),
  fit,
  collapse: () => foldOnly(kernels.length ? kernels : frames.filter((frame) => frame.parent !== "0")),
  expand: () => foldOnly([]),
};
Object.entries(actions).forEach(([id, action]) => (document.getElementById(id).onclick = action));
layOut();
start();
new ResizeObserver(start).observe(main);
