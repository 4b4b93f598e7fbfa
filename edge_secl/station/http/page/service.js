// Requests to the service, and its refusals in plain words.

import { update } from "./state.js";
import { forThePage } from "./words.js";

/** `message` says what is wrong, and `advice` why or what to do. `cost` is the harm for which a lesson was refused. */
export class Fault extends Error {
  constructor(message, advice = "", { status = null, cost = null, busy = false } = {}) {
    super(message);
    Object.assign(this, { advice, status, cost, busy });
  }

  /** The same request may work in a moment. */
  get passing() {
    return this.busy || [UNANSWERED, 408].includes(this.status);
  }
}

export const UNANSWERED = 0;
// The advice stands in where the service's own words are all about commands.
const WORDS = {
  [UNANSWERED]: ["The device does not answer", "Check that it is on, and on this network."],
  400: ["The device could not use this", "Ask whoever set it up."],
  401: ["The device is locked", "Enter its token."],
  403: ["The device does not allow this", "Ask whoever set it up."],
  404: ["The device no longer has this", "Choose another task."],
  408: ["The network is too slow", "Move closer to the Wi-Fi, or use smaller pictures."],
  409: ["The model was changed from somewhere else", "Nothing was lost."],
  413: ["This is too large for the device", "Use a smaller picture, or fewer."],
  503: ["The device cannot do this now", "Try again in a moment."],
};
const FAILED = ["Something went wrong on the device", "Try again. If it goes on, ask whoever set it up."];

function fault(status, { error, cost } = {}, busy = false) {
  const [message, advice] = WORDS[status] ?? FAILED;
  return new Fault(message, (status !== 401 && forThePage(error)) || advice, { status, cost, busy });
}

/** Not randomUUID, which a browser has only on localhost or HTTPS. */
export const newKey = () =>
  [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** A list gives a parameter for each of its values. Empty values and false are left out. */
function queryOf(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  return new URLSearchParams(pairs.filter(([, value]) => value || value === 0));
}

/** Resolves to `read` of the response, or throws a Fault. With a `key` it is a post that may be sent again. */
export async function call(path, request = {}) {
  const { query = {}, body, key, method = body || key ? "POST" : "GET", seconds = 30, read = json } = request;
  const token = sessionStorage.getItem("token");
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(key && { "Idempotency-Key": key }) };
  const patience = new AbortController(); // Safari before 16 has no AbortSignal.timeout
  const timer = setTimeout(() => patience.abort(), 1000 * seconds);
  let response, refusal;
  try {
    response = await fetch(`${path}?${queryOf(query)}`, { method, body, headers, cache: "no-store", signal: patience.signal });
    if (response.ok) return await read(response);
    refusal = await response.json();
  } catch {
    // No connection, no answer in time, or a page from a proxy in place of the service's JSON.
  } finally {
    clearTimeout(timer);
  }
  if (response?.status === 401) update({ link: "locked" });
  if (typeof refusal?.error === "string") throw fault(response.status, refusal, response.headers.has("Retry-After"));
  throw fault([401, 413].includes(response?.status) ? response.status : UNANSWERED);
}

function json(response) {
  return response.status === 204 ? null : response.json();
}
