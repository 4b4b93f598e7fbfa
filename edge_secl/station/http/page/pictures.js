// A picture is {image, width, height}: an <img> that shows it, and its upright size in pixels. It has either a `blob`,
// which is what is sent, or the `id` by which a tray holds it.

import { element, place } from "./dom.js";
import { call, Fault } from "./service.js";
import { state, taskNamed } from "./state.js";

const QUALITY = 0.95;
const THUMBNAIL = 192;
const LABEL_ROOM = 0.08; // of the picture's height; a box above this has its caption inside
const MOST_CAPTIONS = 20; // more would hide the picture
const CLIP = { perSecond: 3, most: 40 };
const CLIP_PATIENCE_MS = 20_000;

export const isClip = (file) => file.type.startsWith("video/") || /\.(mp4|m4v|mov|webm|mkv|avi)$/i.test(file.name);

function decoded(blob) {
  const image = element("img", { alt: "The picture on show", draggable: false, src: URL.createObjectURL(blob) });
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image);
    image.onerror = reject;
  }).finally(() => URL.revokeObjectURL(image.src));
}

/** For `call`: a picture that the service has drawn. */
export async function readPicture(response) {
  const blob = await response.blob();
  const image = await decoded(blob);
  const [width, height] = response.headers.get("Picture-Size")?.split("x").map(Number) ?? [image.naturalWidth, image.naturalHeight];
  return { blob, image, width, height };
}

/** The service draws every file, so that it lies as the model sees it. Browsers turn some formats otherwise. */
export async function pictureOf(blob) {
  const query = { task: taskNamed(state.choice?.name)?.name };
  return { ...(await call("preview", { query, body: blob, read: readPicture })), blob };
}

/** A frame or a part from the device. It may be a file that a smart camera dropped. */
export async function fetchPicture(path, seconds = 5) {
  const read = async (response) => {
    const own = response.headers.get("Content-Type") === "image/jpeg";
    return [own ? await readPicture(response) : await response.blob(), Number(response.headers.get("Picture-Age"))];
  };
  const [got, age] = await call(path, { seconds, read });
  return { ...(got instanceof Blob ? await pictureOf(got) : got), age };
}

export async function frameOf(video) {
  const canvas = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", QUALITY));
  return { blob, image: await decoded(blob), width: canvas.width, height: canvas.height };
}

/** Evenly spaced frames, as blobs. The clip itself never leaves the browser, so it may have any size. */
export async function* framesOf(clip) {
  const video = element("video", { muted: true, playsInline: true, preload: "auto", src: URL.createObjectURL(clip) });
  const unplayable = new Fault("This browser cannot play that clip", "Try an MP4 file, or photos.");
  const reach = (event) =>
    new Promise((resolve, reject) => {
      video[`on${event}`] = resolve;
      video.onerror = () => reject(unplayable);
      setTimeout(video.onerror, CLIP_PATIENCE_MS);
    });
  const seek = (seconds) => {
    video.currentTime = seconds;
    return reach("seeked");
  };
  try {
    await reach("loadedmetadata");
    if (!video.videoWidth) throw unplayable;
    if (video.duration === Infinity) await seek(1e9); // a browser's own recording tells its length only at its end
    const count = Math.min(Math.ceil(video.duration * CLIP.perSecond), CLIP.most);
    for (let i = 0; i < count; i++) {
      await seek((video.duration * (i + 0.5)) / count);
      yield (await frameOf(video)).blob;
    }
  } finally {
    URL.revokeObjectURL(video.src);
  }
}

/** All of what a task sees: the region, or else the whole picture. `picture` may be a promise of one. */
export function thumbnail(picture, region) {
  const canvas = element("canvas", { width: THUMBNAIL, height: THUMBNAIL, className: "thumbnail" });
  const draw = ({ image }) => {
    const { x, y, width, height } = region ?? { x: 0, y: 0, width: 1, height: 1 };
    const [across, down] = [image.naturalWidth, image.naturalHeight];
    const zoom = THUMBNAIL / Math.max(width * across, height * down);
    Object.assign(canvas, { width: Math.ceil(width * across * zoom), height: Math.ceil(height * down * zoom) });
    canvas.getContext("2d").drawImage(image, x * across, y * down, width * across, height * down, 0, 0, canvas.width, canvas.height);
  };
  Promise.resolve(picture).then(draw, () => {}); // one that does not come stays blank
  return canvas;
}

/** A region in fractions, as the service takes it: X,Y,W,H in the pixels of a picture of this size. */
export function inPixels(region, { width, height }) {
  if (!region) return null;
  const [x, y] = [Math.floor(region.x * width), Math.floor(region.y * height)];
  return [x, y, Math.max(1, Math.floor(region.width * width)), Math.max(1, Math.floor(region.height * height))].join();
}

export const inFractions = ({ x, y, width, height }, whole) => ({
  x: x / whole.width,
  y: y / whole.height,
  width: width / whole.width,
  height: height / whole.height,
});

export const sameShape = (a, b) => Math.abs((a.width * b.height) / (a.height * b.width) - 1) <= 0.01;

/** `box` is in fractions of the picture. */
export function outline(box, tone, ...caption) {
  const made = element("div", { "data-tone": tone }, caption.some(Boolean) && element("span", {}, ...caption));
  made.classList.toggle("high", box.y < LABEL_ROOM);
  place(made, box);
  return made;
}

/** An answer's flaws or objects, to lay over the picture that it was given for. */
export function findings(answer, picture) {
  const boxes = answer?.boxes ?? answer?.objects ?? [];
  const caption = (box) => boxes.length <= MOST_CAPTIONS && (box.label ?? "Flaw");
  return boxes.map((box) => outline(inFractions(box, picture), "label" in box ? "label" : "fail", caption(box)));
}
