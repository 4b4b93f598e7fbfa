// Asking the model about a picture. A still one is asked about again whenever its answer could have changed.

import { edited } from "../changes.js";
import { inPixels, sameShape } from "../pictures.js";
import { call, Fault } from "../service.js";
import { currentTask, drawnRegion, onView, state, update } from "../state.js";

const RETRY_MS = 2000;
let last = null; // {picture, about, result}

export const canAsk = () => state.link === "up" && !state.sketch && Boolean(state.choice?.name ? currentTask() : state.model.tasks.length);

/** All that an answer depends on, but for the picture and the model. */
export const question = () => JSON.stringify([state.choice?.name, canAsk(), drawnRegion()]);

/** Resolves to {answer, fault}, of which at most one is set. */
export async function ask(picture) {
  if (!canAsk() || !state.choice) return { answer: null, fault: null };
  const [task, region] = [state.choice.name, drawnRegion()];
  const own = !region && task && currentTask().region;
  if (own && !sameShape(picture, { width: own.picture_width, height: own.picture_height })) {
    const advice = "Use the camera that the task was taught with, or draw a region on this picture.";
    return { answer: null, fault: new Fault("This picture has another shape", advice) };
  }
  const asking = picture.blob
    ? call("predict", { query: { task, region: inPixels(region, picture), heatmap: true }, body: picture.blob })
    : edited().then(() => call("tray/answer", { query: { task, id: picture.id } }));
  return asking.then(
    (answer) => ({ answer, fault: null }),
    (fault) => ({ answer: null, fault }),
  );
}

onView("teach", async () => {
  const { picture } = state;
  if (state.camera || !picture || state.reading) return (last = null);
  const about = question() + state.model.load_id;
  const cleared = last?.result && (last.result.answer !== state.answer || last.result.fault !== state.fault);
  if (last?.picture === picture && last.about === about && !cleared) return;
  const mine = (last = { picture, about });
  const result = await ask(picture);
  if (last !== mine || state.picture !== picture) return;
  mine.result = result;
  update(result);
  if (result.fault?.passing) setTimeout(() => last === mine && update({ fault: null }), RETRY_MS);
});
