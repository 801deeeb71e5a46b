// A photo at the size of the screen. A click or the wheel zooms, and a drag pans.

import { $, h, setVariables } from "./dom.js";
import { picture, preload } from "./picture.js";

const CLOSE = 3; // the scale after a click
const MOST = 12;
const DRAG = 4; // pixels, beyond which a press is no click

/** Shows the thumbnail at once, and sharper pictures as they arrive. The stage has `toggle`. */
export function zoomable(id) {
  const stage = picture(id);
  const frame = $(".frame", stage);
  if (!frame) return Object.assign(stage, { toggle() {} });
  let [scale, x, y] = [1, 0, 0];
  let dragged = 0;

  const sharpen = async (size) => frame.append((await preload(id, size)) ?? h("span"));
  const sharp = sharpen("screen");
  let sharpest;

  /** Keeps the picture's edges from leaving the stage's. */
  function draw() {
    const within = (shift, room) => Math.max(-Math.max(room, 0), Math.min(Math.max(room, 0), shift));
    x = within(x, (frame.offsetWidth * scale - stage.clientWidth) / 2);
    y = within(y, (frame.offsetHeight * scale - stage.clientHeight) / 2);
    setVariables(frame, { scale, x: `${x}px`, y: `${y}px` });
    stage.classList.toggle("zoomed", scale > 1);
  }

  /** The point under the pointer stays there. */
  function zoom(wanted, pointer) {
    const { left, top, width, height } = stage.getBoundingClientRect();
    const [px, py] = pointer ? [pointer.clientX - left - width / 2, pointer.clientY - top - height / 2] : [0, 0];
    const factor = Math.max(1, Math.min(MOST, wanted)) / scale;
    [scale, x, y] = [scale * factor, px + (x - px) * factor, py + (y - py) * factor];
    if (scale > 1) sharpest ??= sharp.then(() => sharpen("full"));
    draw();
  }

  stage.toggle = (pointer) => zoom(scale > 1.01 ? 1 : CLOSE, pointer);
  stage.onwheel = (event) => {
    event.preventDefault();
    zoom(scale * Math.exp(-event.deltaY / 400), event);
  };
  stage.onpointerdown = (down) => {
    let from = down;
    dragged = 0;
    stage.setPointerCapture(down.pointerId);
    stage.onpointermove = (to) => {
      const [dx, dy] = [to.clientX - from.clientX, to.clientY - from.clientY];
      [x, y, dragged, from] = [x + dx, y + dy, dragged + Math.hypot(dx, dy), to];
      draw();
    };
  };
  stage.onlostpointercapture = () => (stage.onpointermove = null);
  stage.onclick = (event) => dragged < DRAG && event.detail < 2 && stage.toggle(event);
  return stage;
}
