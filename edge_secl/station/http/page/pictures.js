// A picture is {blob, image, width, height}: what is sent, an <img> that shows it, and its upright size in pixels.

import { element } from "./dom.js";
import { call, Fault } from "./service.js";
import { state, taskNamed } from "./state.js";

const QUALITY = 0.95;
const THUMBNAIL = 96;
const CLIP = { perSecond: 3, most: 40 };
const CLIP_PATIENCE_MS = 20_000;
const SENT_PIXELS = 640 * 640; // of the part that a task sees, when many pictures go in one request
const SENT_BYTES = 150_000; // a file up to this size goes as it is

export const isClip = (file) => file.type.startsWith("video/") || /\.(mp4|m4v|mov|webm|mkv|avi)$/i.test(file.name);

function decoded(blob) {
  const image = element("img", { alt: "The picture on show", src: URL.createObjectURL(blob) });
  return new Promise((resolve) => {
    image.onload = () => resolve(image);
    image.onerror = () => resolve(null);
  }).finally(() => URL.revokeObjectURL(image.src));
}

/** The service draws what this browser cannot, such as HEIC and TIFF. */
export async function pictureOf(blob) {
  const image = await decoded(blob);
  if (image) return { blob, image, width: image.naturalWidth, height: image.naturalHeight };
  const read = async (response) => {
    const [width, height] = response.headers.get("Picture-Size").split("x").map(Number);
    return { blob, image: await decoded(await response.blob()), width, height };
  };
  const task = taskNamed(state.choice?.name)?.name;
  return call("preview", { query: { task }, body: blob, read }).catch((fault) => {
    throw fault.status === 400 ? new Fault("This is not a readable picture", "Try a JPEG or PNG photo.", fault) : fault;
  });
}

const encoded = (canvas) => new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", QUALITY));

export async function frameOf(video) {
  const canvas = element("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  return pictureOf(await encoded(canvas));
}

/** Evenly spaced frames. The clip itself never leaves the browser, so it may have any size. */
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
      yield await frameOf(video);
    }
  } finally {
    URL.revokeObjectURL(video.src);
  }
}

export function thumbnail({ image }) {
  const canvas = element("canvas", { width: THUMBNAIL, height: THUMBNAIL });
  const side = Math.min(image.naturalWidth, image.naturalHeight);
  const middle = [(image.naturalWidth - side) / 2, (image.naturalHeight - side) / 2, side, side];
  canvas.getContext("2d").drawImage(image, ...middle, 0, 0, THUMBNAIL, THUMBNAIL);
  return canvas;
}

/** A region in fractions, as the service takes it: X,Y,W,H in the pixels of a picture of this size. */
export function inPixels(region, { width, height }) {
  if (!region) return null;
  const [x, y] = [Math.floor(region.x * width), Math.floor(region.y * height)];
  return [x, y, Math.max(1, Math.floor(region.width * width)), Math.max(1, Math.floor(region.height * height))].join();
}

export const sameShape = (a, b) => Math.abs((a.width * b.height) / (a.height * b.width) - 1) <= 0.01;

/** One request's body for all `pictures`, and the size that a region's pixels refer to. `seen` is that region. */
export async function packed(pictures, seen) {
  const [first] = pictures;
  const alone = pictures.length === 1;
  if (alone && !first.blob.name) return { body: first.blob, size: first };
  if (seen && !pictures.every((picture) => sameShape(picture, first))) {
    throw new Fault("These pictures have different shapes", "A region needs pictures from one camera, held one way.");
  }
  const oneSize = pictures.every(({ width, height }) => width === first.width && height === first.height);
  const asTheyAre = alone || ((oneSize || !seen) && pictures.every((picture) => picture.blob.size <= SENT_BYTES));
  const body = new FormData();
  for (const [i, picture] of pictures.entries()) {
    const sent = asTheyAre ? picture.blob : await shrunk(picture, sentSize(seen ? first : picture, seen), seen);
    body.append("file", sent, picture.blob.name || `image ${i + 1}`);
  }
  return { body, size: asTheyAre ? first : sentSize(first, seen) };
}

function sentSize({ width, height }, seen) {
  const wanted = Math.max(SENT_PIXELS, ...state.model.views.map((view) => 2 * view.width * view.height));
  const scale = Math.min(1, Math.sqrt(wanted / (width * height * (seen ? seen.width * seen.height : 1))));
  return { width: Math.ceil(width * scale), height: Math.ceil(height * scale) };
}

/** What lies well outside the region is left blank, which costs a JPEG next to nothing. */
function shrunk({ image }, size, seen) {
  const canvas = element("canvas", size);
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: "white", imageSmoothingQuality: "high" });
  pen.fillRect(0, 0, size.width, size.height);
  if (seen) {
    const [x, y, width, height] = inPixels(seen, size).split(",").map(Number);
    pen.rect(x - 16, y - 16, width + 32, height + 32);
    pen.clip();
  }
  pen.drawImage(image, 0, 0, size.width, size.height);
  return encoded(canvas);
}
