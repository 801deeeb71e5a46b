// Notes what the page shows at the instant of each key and click, before the page acts on it.
// It goes by outlines and labels, as a person does, and knows nothing of the page's own cursor.

const isOutlined = (element) => getComputedStyle(element).outlineStyle !== "none";
const isNew = (row) => row?.getAnimations().some(({ animationName }) => animationName === "appear");

function seenAt(element) {
  const large = element?.closest("#viewer");
  return {
    photo: large ? large.querySelector("h1")?.textContent : element?.closest(".item")?.dataset.id,
    alone: large?.querySelector(".segments [aria-current]")?.textContent === "This frame only",
    term: element?.closest(".row")?.dataset.term,
    text: element?.value,
  };
}

function outlinedRow() {
  const within = document.querySelector("#viewer:not([hidden])") ?? document.querySelector("main");
  return [...within.querySelectorAll(".row")].find(isOutlined);
}

window.outlined = () => seenAt(outlinedRow());

/** Nobody decides on a row that is still fading in, or out of sight. */
function note(event, element, key) {
  const row = element?.closest(".row");
  const { top, bottom } = row?.getBoundingClientRect() ?? {};
  if (!["a", "r"].includes(key) || !(isNew(row) || top < 60 || bottom > innerHeight)) window.seen = { ...seenAt(element), key };
  else event.stopImmediatePropagation();
}

addEventListener("keydown", (event) => {
  window.seen = null;
  note(event, event.target.matches("input") ? event.target : outlinedRow(), event.key);
}, true);

document.addEventListener("click", (event) => {
  if (event.isTrusted && event.target.matches(".row .icon")) note(event, event.target, event.target.matches(".accept") ? "a" : "r");
}, true);

window.someButton = (share) => {
  window.seen = null;
  const points = [...document.querySelectorAll(".row .icon")].map((button) => {
    const { x, y } = button.getBoundingClientRect();
    return document.elementFromPoint(x + 9, y + 9) === button && [x + 9, y + 9];
  }).filter(Boolean);
  return points[Math.floor(share * points.length)];
};
