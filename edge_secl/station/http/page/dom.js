// Names of tasks and classes are the user's own text: they reach the page through textContent alone.

const DOUBLE_TAP_MS = 600;
const drawn = new WeakMap(); // for each list, its rows by what they show

export const $ = (id) => document.getElementById(id);
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Properties such as `aria-label` are set as attributes. Children that are false or empty are left out. */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") made.setAttribute(name, value);
    else made[name] = value;
  }
  made.append(...children.filter(Boolean));
  return made;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${name}`);
  svg.append(use);
  return svg;
}

/** A double tap is one tap. The time is the tap's own, however long the page took to hear of it. */
export function once(act) {
  let last = -Infinity;
  return (event) => {
    if (event.timeStamp - last < DOUBLE_TAP_MS) return;
    last = event.timeStamp;
    act(event);
  };
}

export function button(label, act, properties = {}) {
  return element("button", { type: "button", onclick: once(act), ...properties }, ...[label].flat());
}

/** Only when it changes, or a screen reader would say it again for every frame. */
export function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** Shows each element whose id has a true value, and hides the others. */
export function show(byId) {
  for (const [id, visible] of Object.entries(byId)) $(id).hidden = !visible;
}

/** Children that stay are not touched, so that a finger, a scroll and the keyboard's focus stay on them. */
export function fill(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, i) => parent.children[i] === child || parent.insertBefore(child, parent.children[i] ?? null));
}

/** A row for each item, which is made anew only when its `key` changes. Returns the rows. */
export function list(parent, items, make, key = JSON.stringify) {
  const before = drawn.get(parent) ?? new Map();
  const rows = new Map(items.map((item) => [key(item), before.get(key(item)) ?? make(item)]));
  const place = [...parent.children].findIndex((row) => row.contains(document.activeElement));
  drawn.set(parent, rows);
  fill(parent, [...rows.values()]);
  if (place >= 0 && !parent.contains(document.activeElement)) focusIn(parent.children[place] ?? parent.lastElementChild);
  return [...rows.values()];
}

function focusIn(row) {
  if (row && !row.matches("button")) row.tabIndex = row.hasAttribute("tabindex") ? row.tabIndex : -1;
  row?.focus({ preventScroll: true });
}

/** `box` is in fractions of the picture. */
export function place(target, { x, y, width, height }) {
  const length = (share) => `${100 * share}%`;
  Object.assign(target.style, { left: length(x), top: length(y), width: length(width), height: length(height) });
}
