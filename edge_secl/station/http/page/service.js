// Requests to the service, and its refusals in plain words.

import { update } from "./state.js";

const SENTENCE = /.+?(\.(?=\s)|$)\s*/g;
const QUOTED_NAME = /(^|\s)('[^']*'|"[^"]*")/g;
const COMMAND_OR_FLAG = /`|(^|[\s(])--[a-z]/;

/** The service's words, without the sentences that name a command or a flag: no one at the line has a terminal. */
export function forThePage(text) {
  const fit = (sentence) => !COMMAND_OR_FLAG.test(sentence.replace(QUOTED_NAME, ""));
  const lines = (text ?? "").split("\n").map((line) => (line.match(SENTENCE) ?? []).filter(fit).join("").trim());
  return lines.filter(Boolean).join("\n");
}

/**
 * `message` is for the person at the line, `advice` says what to do, and `detail` is for whoever they call.
 * `cost` is the harm for which a lesson was refused.
 */
export class Fault extends Error {
  constructor(message, advice = "", { detail = "", status = null, cost = null } = {}) {
    super(message);
    Object.assign(this, { advice, detail: forThePage(detail), status, cost });
  }

  /** The same request may work in a moment. */
  get passing() {
    return [UNANSWERED, 408, 503].includes(this.status);
  }
}

export const UNANSWERED = 0;
const WORDS = {
  [UNANSWERED]: ["The device does not answer", "Check that it is on, and on this network."],
  400: ["The device could not use this", "Show Details to whoever set it up."],
  401: ["The device is locked", "Enter its token."],
  403: ["The device does not allow this", "Ask whoever set it up."],
  404: ["The device no longer has this task", "Choose another."],
  408: ["The network is too slow", "Move closer to the Wi-Fi, or use smaller pictures."],
  409: ["The model was changed from somewhere else", "Nothing was lost."],
  413: ["This is too large for the device", "Use a smaller picture, or fewer."],
  503: ["The device is busy", "It will be asked again in a moment."],
};
const FAILED = ["Something went wrong on the device", "Try again. If it goes on, show Details to whoever set it up."];

function fault(status, { error, cost } = {}) {
  return new Fault(...(WORDS[status] ?? FAILED), { detail: error, status, cost });
}

/** Resolves to `read` of the response, or throws a Fault. Query values that are empty are left out. */
export async function call(path, request = {}) {
  const { query = {}, body, method = body ? "POST" : "GET", id, seconds = 30, read = json } = request;
  const token = sessionStorage.getItem("token");
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(id && { "Idempotency-Key": id }) };
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const patience = new AbortController(); // Safari before 16 has no AbortSignal.timeout
  const timer = setTimeout(() => patience.abort(), 1000 * seconds);
  let response, refusal;
  try {
    const options = { method, body, headers, cache: "no-store", signal: patience.signal };
    response = await fetch(`${path}?${given}`, options);
    if (response.ok) return await read(response);
    refusal = await response.json();
  } catch {
    // No connection, no answer in time, or a page from a proxy in place of the service's JSON.
  } finally {
    clearTimeout(timer);
  }
  if (response?.status === 401) update({ link: "locked" });
  const fromService = typeof refusal?.error === "string";
  if (fromService || [401, 413].includes(response?.status)) throw fault(response.status, fromService ? refusal : {});
  throw fault(UNANSWERED, { error: response && `Something between here and the device answered ${response.status}.` });
}

function json(response) {
  return response.json();
}
