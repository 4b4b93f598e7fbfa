// Drawing and moving a box by finger, mouse or arrow keys. All is in fractions of the picture.

import { $ } from "../dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SLIP = 6; // pixels of the screen that a tap may move

const within = (value, least, most) => Math.min(Math.max(value, least), most);

export const between = (a, b) => ({ x: Math.min(a.x, b.x), y: Math.min(a.y, b.y), width: Math.abs(a.x - b.x), height: Math.abs(a.y - b.y) });

export const moved = (box, across, down) => ({ ...box, x: within(box.x + across, 0, 1 - box.width), y: within(box.y + down, 0, 1 - box.height) });

export const resized = (box, across, down, least) => ({
  ...box,
  width: within(box.width + across, Math.min(least, box.width), 1 - box.x),
  height: within(box.height + down, Math.min(least, box.height), 1 - box.y),
});

/** The box after an arrow key, which with Shift resizes it. Null for any other key. */
export function nudged(box, { key, shiftKey }, step, least) {
  if (!(key in ARROWS)) return null;
  const [across, down] = ARROWS[key].map((way) => way * step);
  return shiftKey ? resized(box, across, down, least) : moved(box, across, down);
}

function pointOf(event) {
  const { left, top, width, height } = $("frame").getBoundingClientRect();
  return { x: within((event.clientX - left) / width, 0, 1), y: within((event.clientY - top) / height, 0, 1) };
}

/** Tells `dragged(from, to)` while this pointer is down. Resolves to whether it was a drag, and not a tap. */
export function follow(down, dragged) {
  const [from, listening] = [pointOf(down), new AbortController()];
  const listen = (type, act) => addEventListener(type, (event) => event.pointerId === down.pointerId && act(event), { signal: listening.signal });
  let isDrag = false;
  listen("pointermove", (event) => {
    isDrag ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > SLIP;
    if (isDrag) dragged(from, pointOf(event));
  });
  return new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel"]) listen(type, () => resolve(isDrag));
  }).finally(() => listening.abort());
}
