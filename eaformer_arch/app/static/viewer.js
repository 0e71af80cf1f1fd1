// The picture: the divider between before and after, zoom and pan.

import { getElement, onClick, setSource, setText } from "./dom.js";

const ZOOM_STEP = 1.5;
const MAX_SCALE = 16;
const PAN_STEP = 60;
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const [stage, divider, before, base, after] = ["stage", "divider", "before", "base", "after"].map(getElement);
// `scale` is null while the picture is fitted. `x` and `y` are the point at the centre, as fractions.
const view = { scale: null, x: 0.5, y: 0.5, split: 50, size: "" };

const clamp = (value, min, max) => Math.min(max, Math.max(min, value));
const getFitScale = () =>
  Math.min(stage.clientWidth / before.naturalWidth, stage.clientHeight / before.naturalHeight, 2);
const getScale = () => view.scale ?? getFitScale();

export function showImages(beforeUrl, afterUrl, strength) {
  setSource(before, beforeUrl);
  stage.classList.toggle("split", Boolean(afterUrl));
  stage.style.setProperty("--strength", strength);
  if (!afterUrl) return;
  setSource(base, beforeUrl);
  setSource(after, afterUrl);
}

function updateLayout() {
  if (!before.naturalWidth || !stage.clientWidth) return;
  const scale = getScale();
  const [width, height] = [before.naturalWidth * scale, before.naturalHeight * scale];
  const [marginX, marginY] = [stage.clientWidth / width, stage.clientHeight / height].map((r) => Math.min(r, 1) / 2);
  view.x = clamp(view.x, marginX, 1 - marginX);
  view.y = clamp(view.y, marginY, 1 - marginY);
  stage.style.setProperty("--width", `${width}px`);
  stage.style.setProperty("--left", `${stage.clientWidth / 2 - view.x * width}px`);
  stage.style.setProperty("--top", `${stage.clientHeight / 2 - view.y * height}px`);
  stage.classList.toggle("zoomed", scale > getFitScale());
  stage.classList.toggle("magnified", scale > 2);
  setText(getElement("zoom-level"), `${Math.round(100 * scale)}%`);
}

function panBy(dx, dy) {
  if (!before.naturalWidth) return;
  view.x += dx / (before.naturalWidth * getScale());
  view.y += dy / (before.naturalHeight * getScale());
  updateLayout();
}

// Keep the point at (dx, dy) from the stage's centre in position.
function zoomBy(factor, dx = 0, dy = 0) {
  if (!before.naturalWidth) return;
  const previousScale = getScale();
  view.scale = clamp(previousScale * factor, Math.min(getFitScale(), 1), MAX_SCALE);
  const growth = view.scale / previousScale - 1;
  panBy(dx * growth, dy * growth);
}

function setScale(scale) {
  view.scale = scale;
  updateLayout();
}

function setSplit(percent) {
  view.split = clamp(percent, 0, 100);
  stage.style.setProperty("--split", `${view.split}%`);
  divider.ariaValueNow = String(Math.round(view.split));
}

before.addEventListener("load", () => {
  const size = `${before.naturalWidth}x${before.naturalHeight}`;
  if (size !== view.size) Object.assign(view, { scale: null, x: 0.5, y: 0.5, size });
  updateLayout();
});
new ResizeObserver(updateLayout).observe(stage);
onClick("zoom-in", () => zoomBy(ZOOM_STEP));
onClick("zoom-out", () => zoomBy(1 / ZOOM_STEP));
onClick("zoom-fit", () => setScale(null));
onClick("zoom-actual", () => setScale(1));

stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  const box = stage.getBoundingClientRect();
  const factor = ZOOM_STEP ** clamp(-event.deltaY / 200, -1, 1);
  zoomBy(factor, event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2);
}, { passive: false });

stage.addEventListener("pointerdown", (start) => {
  let previous = start;
  stage.setPointerCapture(start.pointerId);
  stage.onpointermove = (event) => {
    const box = stage.getBoundingClientRect();
    if (start.target === divider) setSplit((100 * (event.clientX - box.left)) / box.width);
    else panBy(previous.clientX - event.clientX, previous.clientY - event.clientY);
    previous = event;
  };
});
for (const type of ["pointerup", "pointercancel"]) stage.addEventListener(type, () => (stage.onpointermove = null));

stage.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = DIRECTIONS[event.key];
  const isDivider = event.target === divider;
  if (direction && isDivider) setSplit(view.split + 5 * (direction[0] - direction[1]));
  else if (direction) panBy(PAN_STEP * direction[0], PAN_STEP * direction[1]);
  else if (isDivider && ["Home", "End"].includes(event.key)) setSplit(event.key === "Home" ? 0 : 100);
  else if (["+", "=", "-"].includes(event.key)) zoomBy(event.key === "-" ? 1 / ZOOM_STEP : ZOOM_STEP);
  else return;
  event.preventDefault();
});
setSplit(50);
