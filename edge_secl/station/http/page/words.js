// The page's wording: numbers and names, the service's messages made fit for the line, and answers in a few words.

const QUOTED_NAME = /(^|[\s(])(?:'([^']*)'|"([^"]*)")(?=[\s.,:;)]|$)/g;
const SENTENCE = /.+?(\.(?=\s)|$)\s*/g;
const FOR_A_TERMINAL = /`|(^|[\s(])(--[a-z]|\$[A-Z]|curl\b|edge-secl\b)|\w=\w/;
const LAST_CHOICE = /, or (?:(?!, or ).)*$/;
const PLAIN = { "--timeout": "the time limit", "--region": "the region", "--keep-limit": "the limit", "`unknown`": "“Not recognised”" };
const NAMED_SETTING = new RegExp(`(than |and |within )(${Object.keys(PLAIN).join("|")})`, "g");
const PHASE = / in the phase `[^`]*`/; // in which memory ran short
const UNITS = Object.entries({ days: 86400, h: 3600, min: 60, s: 1 });

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;
export const quoted = (name) => `“${name}”`;
export const names = (some) => some.map(quoted).join(", ");
export const sentences = (...parts) => parts.filter(Boolean).join(" ");
export const moment = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function ago(seconds) {
  const [unit, length] = UNITS.find(([, length]) => seconds >= 2 * length) ?? UNITS.at(-1);
  return `${Math.floor(seconds / length)} ${unit} ago`;
}

/** The service's words, without what names a command or a flag: no one at the line has a terminal. */
export function forThePage(text) {
  const kept = []; // the user's own names, which may look like anything
  const masked = (text ?? "").replace(QUOTED_NAME, (_, before, a, b) => `${before}\0${kept.push(a ?? b) - 1}\0`);
  const fit = (masked.replace(/\s+/g, " ").match(SENTENCE) ?? []).map(withoutCommands).filter(Boolean).join(" ");
  return (fit.charAt(0).toUpperCase() + fit.slice(1)).replace(/\0(\d+)\0/g, (_, place) => quoted(kept[place]));
}

function withoutCommands(sentence) {
  let text = sentence.trim().replace(NAMED_SETTING, (_, before, word) => before + PLAIN[word]).replace(PHASE, "");
  while (FOR_A_TERMINAL.test(text) && LAST_CHOICE.test(text)) text = text.replace(LAST_CHOICE, ".");
  return FOR_A_TERMINAL.test(text) ? "" : text;
}

const DEFECT_CLASSES = { good: "Good part", defect: "Has a defect" };
export const className = (kind, name) => (kind === "defect" && DEFECT_CLASSES[name]) || name;

/** What a lesson said of its pictures, such as `3 pictures as “bolt”`. */
export function lessonInWords(kind, label, pictures) {
  const some = counted(pictures, "picture");
  if (kind === "objects") return label ? `${some} with ${label}` : `the boxes of ${some}`;
  return label ? `${some} as ${kind === "defect" ? { good: "good", defect: "defective" }[label] : quoted(label)}` : some;
}

const range = ([least, most]) => (most === null ? `at least ${least}` : least === most ? most : `${least} to ${most}`);
export const expectedCounts = (expected) =>
  Object.entries(expected).map(([label, bounds]) => `${range(bounds)} ${quoted(label)}`).join(", ");

// For each of the station's reasons: a word or two for a small picture, and a sentence.
const REASONS = {
  surface_flaw: ["Surface flaw", "A flaw on its surface."],
  layout_flaw: ["Wrong shape", "Something is missing, misplaced or misshapen."],
  amount_flaw: ["Wrong amount", "There is too much or too little of something."],
  colour_flaw: ["Wrong colour", "A wrong colour."],
  unknown: ["Not recognised", "It is unlike all that was taught."],
  pass_mark: ["Not sure enough", "It falls short of the pass mark."],
  wrong_count: ["Wrong count", "The counts are wrong."],
  too_dark: ["Too dark", "The picture is too dark. Check the lamp and the lens."],
  other_job: ["Other product", "It is another job’s product."],
  error: ["Not judged", "It could not be judged."],
};

export function shortReason({ reason, label }) {
  return reason === "bad_class" ? label : (REASONS[reason]?.[0] ?? reason?.replaceAll("_", " ") ?? "Fail");
}

/** An answer as [tone, headline, reason]. The tone also names its sign, so colour is never the only signal. */
export function inWords(answer) {
  const { label, confidence, unknown, verdict, reason, error, probabilities } = answer;
  const [findsDefects, why] = ["score" in answer, REASONS[reason]?.[1]];
  const sure = confidence > 0.99 ? "Over 99% sure." : `${percent(confidence)} sure.`;
  if (error) return ["fail", "Fail", sentences(REASONS.error[1], forThePage(error))];
  if (["other_job", "too_dark"].includes(reason)) return ["fail", "Fail", why];
  if (answer.counts) return tally(answer);
  if (unknown) {
    const nearest = findsDefects ? "It is unlike the good parts that were shown." : `The nearest is ${quoted(label)}.`;
    return verdict ? ["fail", "Fail", `Not recognised. ${nearest}`] : ["unknown", "Not recognised", nearest];
  }
  if (findsDefects) return verdict === "pass" ? ["pass", "Pass", "No defect found."] : ["fail", "Fail", why ?? "It has a defect."];
  if (reason === "pass_mark") return ["fail", "Fail", `It may be ${quoted(label)}, but it falls short of the pass mark.`];
  if (verdict) return [verdict, verdict === "pass" ? "Pass" : "Fail", `It is ${quoted(label)}. ${sure}`];
  return ["label", label, Object.keys(probabilities).length === 1 ? "This is the only class that it knows." : sure];
}

function tally({ objects, counts, expected, verdict }) {
  const some = Object.entries(counts).filter(([, count]) => count);
  const found = some.length ? `Found: ${some.map(([label, count]) => `${count} ${quoted(label)}`).join(", ")}.` : "Nothing found.";
  if (!verdict) return ["label", counted(objects.length, "object"), found];
  return verdict === "pass" ? ["pass", "Pass", found] : ["fail", "Fail", `${found} Expected: ${expectedCounts(expected)}.`];
}
