// Names of tasks and classes are the user's own text: they reach the page through textContent alone.

export const $ = (id) => document.getElementById(id);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const quoted = (name) => `“${name}”`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Only when it changes, or a screen reader would say it again for every frame. */
export function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Shows each element whose id has a true value, and hides the others. */
export function show(byId) {
  for (const [id, visible] of Object.entries(byId)) $(id).hidden = !visible;
}

/** Leaves the same children in place, so that a finger or the keyboard's focus stays on them. */
export function fill(parent, children) {
  const same = children.length === parent.children.length && children.every((child, i) => child === parent.children[i]);
  if (same) return;
  const focused = document.activeElement;
  parent.replaceChildren(...children);
  if (children.includes(focused)) focused.focus({ preventScroll: true });
}

/** `box` is in fractions of the picture. */
export function place(target, { x, y, width, height }) {
  const length = (share) => `${100 * share}%`;
  Object.assign(target.style, { left: length(x), top: length(y), width: length(width), height: length(height) });
}
