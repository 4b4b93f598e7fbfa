// The card that shows an answer, on the line and while teaching.

import { write } from "./dom.js";

const LONG = 14; // letters of a headline that fit at its full size
const WORDY = 32; // letters of a reason that do

/** An `old` answer loses its colour, unless it is a fail. */
export function drawAnswer(card, [tone, headline, reason], old) {
  const word = card.querySelector(".headline");
  card.dataset.tone = tone;
  card.classList.toggle("old", Boolean(old));
  card.querySelector(".sign use").setAttribute("href", `#i-${tone}`);
  card.classList.toggle("wordy", reason.length > WORDY);
  word.classList.toggle("long", headline.length > LONG);
  write(word, headline);
  write(card.querySelector("[id$=reason]"), reason);
}
