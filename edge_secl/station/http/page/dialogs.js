// Questions that need an answer before anything changes.

import { element } from "./dom.js";
import { quoted } from "./words.js";

const SETTLING_MS = 600; // so that the second half of a double tap cannot answer the question that the first opened

export const sameName = (a, b) => a.localeCompare(b, undefined, { sensitivity: "accent" }) === 0;
export const typedName = (input) => input.value.normalize("NFC").replace(/\s+/g, " ").trim();

/**
 * Resolves to the `value` of the choice that was made, or to null. `content` are texts and elements.
 * A choice is {label, value = true, grave, plain}. The first one that is not grave is what Enter chooses.
 */
export function ask(title, content, choices, cancel = "Cancel") {
  const no = element("button", { type: "button", onclick: () => dialog.close() }, cancel);
  no.classList.toggle("apart", choices.some(({ plain }) => plain)); // or it would look like one of the choices
  let answer = null;
  const buttons = choices.map(({ label, value = true, grave, plain }) => {
    const className = grave ? "grave" : plain ? "" : "first";
    const made = element("button", { className, disabled: Boolean(grave), choice: value }, label);
    setTimeout(() => (made.disabled = false), SETTLING_MS);
    return made;
  });
  const parts = content.filter(Boolean).map((part) => (typeof part === "string" ? element("p", {}, part) : part));
  const onsubmit = ({ submitter }) => (answer = submitter.choice);
  const tools = element("div", { className: "tools wrap settling" }, no, ...buttons);
  setTimeout(() => tools.classList.remove("settling"), SETTLING_MS);
  const form = element("form", { method: "dialog", className: "card", onsubmit }, element("h2", {}, title), ...parts, tools);
  const dialog = element("dialog", { "aria-label": title }, form);
  document.body.append(dialog);
  dialog.showModal();
  form.querySelector("input[type=text]")?.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(answer);
    };
  });
}

/** A name must be new, even in another case. */
export function checkName(input, taken, what) {
  const name = typedName(input);
  const twin = taken.find((known) => sameName(known, name));
  input.setCustomValidity(twin ? `There is already a ${what} ${quoted(twin)}.` : name ? "" : "Give it a name.");
}

/** Returns the label, with its field as `control`. */
export function nameField(label, value, taken, what) {
  const input = element("input", { type: "text", value, maxLength: 255, required: true, autocomplete: "off" });
  input.oninput = () => checkName(input, taken, what);
  input.oninput();
  return element("label", { className: "field" }, label, input);
}

/** Each option is {value, title, text, checked}. `picked(options)` gives the values that are ticked. */
export function options(legend, type, some) {
  const option = ({ value, title, text, checked = false }) => {
    const input = element("input", { type, name: "option", value, checked, required: type === "radio" });
    return element("label", { className: "option" }, input, element("span", {}, element("strong", {}, title), text));
  };
  return element("fieldset", {}, element("legend", {}, legend), ...some.map(option));
}

export const picked = (fieldset) => [...fieldset.querySelectorAll(":checked")].map((input) => input.value);
