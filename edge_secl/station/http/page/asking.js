// Asking the model about a picture. A still one is asked about again whenever its answer could have changed.

import { inPixels, sameShape } from "./pictures.js";
import { call, Fault } from "./service.js";
import { currentTask, isDraft, onChange, state, update } from "./state.js";

const RETRY_MS = 2000;
let last = null; // {picture, about, result}

/** All that an answer depends on, but for the picture and the model. */
export const question = () =>
  JSON.stringify([state.choice?.name, isDraft(), state.choice?.missing, state.region, state.drawing]);

const canAsk = () =>
  state.link === "up" && state.model.tasks.length && state.choice && !isDraft() && !state.choice.missing && !state.drawing;

/** Resolves to {answer, fault}, of which at most one is set. */
export async function ask(picture) {
  if (!canAsk()) return { answer: null, fault: null };
  const own = !state.region && state.choice.name && currentTask()?.region;
  if (own && !sameShape(picture, { width: own.picture_width, height: own.picture_height })) {
    const advice = "Use the camera that the task was taught with, or draw a region on this picture.";
    return { answer: null, fault: new Fault("This picture has another shape", advice) };
  }
  const query = { task: state.choice.name, region: inPixels(state.region, picture), heatmap: true };
  return call("predict", { query, body: picture.blob }).then(
    (answer) => ({ answer, fault: null }),
    (fault) => ({ answer: null, fault }),
  );
}

onChange(async () => {
  const { picture } = state;
  if (state.camera || !picture || state.reading) return (last = null);
  const about = [question(), state.model?.load_id, state.link].join();
  const cleared = last?.result && (last.result.answer !== state.answer || last.result.fault !== state.fault);
  if (last?.picture === picture && last.about === about && !cleared) return;
  const mine = (last = { picture, about });
  const result = await ask(picture);
  if (last !== mine) return;
  mine.result = result;
  update(result);
  if (result.fault?.passing) setTimeout(() => last === mine && update({ fault: null }), RETRY_MS);
});
