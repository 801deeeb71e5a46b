// A clip in the large view. Where the browser cannot play it, its frame stands in.

import { focusCursor } from "./cursor.js";
import { h } from "./dom.js";
import { clipAddress, picture, pictureAddress } from "./picture.js";

/** It starts at this `second`. The stage has `toggle`, as a photo's has. */
export function player(id, second) {
  const fail = () => stage.replaceWith(picture(id, { size: "screen", second }), h("span.badge", {}, "This clip cannot be played here."));
  const video = h("video", {
    controls: true, preload: "metadata", src: clipAddress(id, second), poster: pictureAddress(id, "screen", second),
    onfocus: focusCursor, // the keys stay with the terms
    onerror: fail,
    onloadedmetadata: () => video.videoWidth || fail(), // it knows only the sound's codec
  });
  const stage = h("span.stage.playing", {}, video);
  return Object.assign(stage, { toggle: () => stage.isConnected && (video.paused ? video.play().catch(() => {}) : video.pause()) });
}
