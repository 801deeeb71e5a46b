// Pictures of photos and of stacks, and boxes on them.

import { all, fill, h } from "./dom.js";
import { isShown } from "./notices.js";
import { photo } from "./photos.js";
import { addressee } from "./server.js";
import { clock, photosIn } from "./text.js";

/** `size` is "large", "screen" or "full"; without one, a thumbnail. A clip's picture is its frame at that `second`. */
export const pictureAddress = (id, size, second) => `/picture?${named(id)}${size ? `&${size}` : ""}${second == null ? "" : `&second=${second}`}`;
export const clipAddress = (id, second) => `/clip?${named(id)}#t=${second ?? 0}`;

const named = (id) => new URLSearchParams({ id, collection: addressee().id });

/** The photo, fitted whole into its stage, with `marks` laid over it. */
export function picture(id, { marks = [], size, src, second } = {}) {
  const stage = h("span.stage");
  const absent = (why) => stage.replaceChildren(h("span.absent", {}, why));
  if (!src && !photo(id).file) {
    absent(photo(id).gone ? "No longer in the collection" : "No picture");
    return stage;
  }
  const image = h("img", {
    loading: "lazy",
    alt: id,
    draggable: "false",
    src: src ?? pictureAddress(id, size, second),
    onload() {
      stage.style.setProperty("--ratio", image.naturalWidth / image.naturalHeight);
      stage.classList.add("loaded");
    },
    onerror() {
      absent(isShown("lost") ? "Not loaded" : "File missing or unreadable");
      stage.retry = () => {
        fill(stage, frame);
        image.setAttribute("src", image.src);
      };
    },
  });
  const frame = h("span.frame", {}, image, marks);
  return fill(stage, frame);
}

export const retryPictures = () => all(".stage:has(.absent)").forEach((stage) => stage.retry?.());

export function mark([left, top, right, bottom], name = "span") {
  return h(`${name}.mark`, { vars: { left, top, width: right - left, height: bottom - top } });
}

export function stackLabel(ids) {
  const frames = photosIn(ids);
  return [frames > 1 && `${frames} frames`, ids.length > frames && "RAW+JPEG"].filter(Boolean).join(" · ");
}

/** A stack's first photo, or the one that is its `match`, as the button that opens the large view. */
export function cover(ids, { marks, match = ids[0], second } = {}) {
  const label = photo(match).clip ? `▶ ${second == null ? "clip" : clock(second)}` : ids.length > 1 && stackLabel(ids);
  const attributes = { tabindex: -1, "data-key": "enter", "data-stack": JSON.stringify(ids), "data-match": match, "data-second": second, "aria-label": `Open ${ids[0]}` };
  return h(ids.length > 1 ? "button.cover.stack" : "button.cover", attributes,
    picture(match, { marks, second }), label && h("span.badge", {}, label));
}

export const stackOf = (cover) => JSON.parse(cover.dataset.stack);

/** Resolves to the picture once it can be shown at once, or to null if there is none. */
export function preload(id, size) {
  const image = h("img", { src: pictureAddress(id, size), alt: "", draggable: "false" });
  return image.decode().then(() => image, () => null);
}
