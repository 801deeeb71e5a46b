// The picture that a search starts from, and choosing one of its regions.

import { droppedFile } from "./drops.js";
import { h } from "./dom.js";
import { fileName, tagLine } from "./parts.js";
import { askPhotos } from "./photos.js";
import { mark, picture } from "./picture.js";
import { clock } from "./text.js";

const isPart = ({ box }) => box && String(box) !== "0,0,1,1";

export async function sourcePanel(query, address) {
  const dropped = droppedFile(query.dropped);
  if (!query.image) return dropped && h("div.card.source", {}, picture(dropped.name, { src: dropped.preview }), fileName(dropped.name));

  const { tiles: [{ id, regions: every }] } = await askPhotos("regions", { image: query.image });
  // Of a clip, one frame shows with its regions. The others are chosen by their time.
  const { second = null } = every.find((region) => region.id === query.region) ?? every[0] ?? {};
  const frames = Map.groupBy(every, (region) => region.second);
  const regions = (frames.get(second) ?? []).filter(isPart);
  const marks = regions.map((region) => mark(region.box, region.id === query.region ? "span" : "span.resting"));
  const choice = (label, region, shown) => {
    const hint = (on) => () => shown?.classList.toggle("hinted", on);
    return h("a.button", {
      href: address({ region }), "aria-current": region === query.region && "true", "aria-label": region && `Region ${label}`,
      onmouseenter: hint(true), onfocus: hint(true), onmouseleave: hint(false), onblur: hint(false),
    }, label);
  };
  const choices = regions.map((region, n) => choice(n + 1, region.id, marks[n]));
  const stage = picture(id, { marks, size: "large", second });
  pickByPointer(stage, marks, choices);
  return h("div.card.source", {}, stage, fileName(id), tagLine([id]),
    every.length > 0 && h("div.regions", {}, choice("Whole", null), choices),
    second !== null && h("div.regions", {}, [...frames].map(([at, its]) => choice(clock(at), (its.findLast((each) => !isPart(each)) ?? its[0]).id))));
}

/** Boxes overlap, so the pointer takes the smallest that it is in. */
function pickByPointer(stage, marks, choices) {
  const under = ({ clientX: x, clientY: y }) => marks
    .map((each, n) => ({ n, box: each.getBoundingClientRect() }))
    .filter(({ box }) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom)
    .sort((a, b) => a.box.width * a.box.height - b.box.width * b.box.height)[0]?.n;
  const hint = (at) => marks.forEach((each, n) => each.classList.toggle("hinted", n === at));
  stage.onmousemove = (event) => hint(under(event));
  stage.onmouseleave = () => hint(-1);
  stage.onclick = (event) => choices[under(event)]?.click();
}
