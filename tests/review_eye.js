// Notes what the page shows at the instant of each key and click, before the page acts on it.
// It goes by outlines and labels, as a person does, and knows nothing of the page's own cursor.

const isOutlined = (element) => getComputedStyle(element).outlineStyle !== "none";
const isNew = (row) => row?.getAnimations().some(({ id, animationName }) => id === "appear" || animationName === "appear");
const terms = (elements) => [...elements].map((each) => each.closest(".row").dataset.term);

function seenAt(element) {
  const large = element?.closest("#viewer");
  return {
    photo: large ? large.querySelector("h1")?.textContent : element?.closest(".item")?.dataset.id,
    alone: large?.querySelector(".segments [aria-current]")?.textContent === "This frame only",
    term: element?.closest(".row")?.dataset.term,
    ticked: element?.closest(".row")?.querySelector(".tick")?.ariaChecked === "true",
    text: element?.value,
  };
}

function outlinedRow() {
  const within = document.querySelector("#viewer:not([hidden])") ?? document.querySelector("main");
  return [...within.querySelectorAll(".row")].find(isOutlined);
}

const outlinedCard = () => document.querySelector("#viewer:not([hidden]) .terms") ?? [...document.querySelectorAll(".item")].find(isOutlined);

window.outlined = () => seenAt(outlinedRow() ?? outlinedCard());

/** A whole card is confirmed by its ticks, or by the photo that its button names. */
function noteCard(event, card, key) {
  if (!card) return;
  const { top, bottom } = card.getBoundingClientRect();
  if ([...card.querySelectorAll(".row")].some(isNew) || (card.matches(".item") && (bottom < 200 || top > innerHeight - 50))) return event.stopImmediatePropagation();
  const previous = card.querySelector("[data-key=d]").title.match(/as (\S+) \(/)?.[1];
  window.seen = { ...seenAt(card), key, previous, ticks: terms(card.querySelectorAll(".row[data-state=open] .tick[aria-checked=true]")) };
}

/** Nobody decides on a row that is still fading in, or out of sight. */
function note(event, element, key) {
  const row = element?.closest(".row");
  const { top, bottom } = row?.getBoundingClientRect() ?? {};
  if (!["a", "r", " "].includes(key) || !(isNew(row) || top < 60 || bottom > innerHeight)) window.seen = { ...seenAt(element), key };
  else event.stopImmediatePropagation();
}

addEventListener("keydown", (event) => {
  window.seen = null;
  if (event.target.matches("input")) note(event, event.target, event.key);
  else if (["c", "d"].includes(event.key)) noteCard(event, outlinedCard(), event.key);
  else note(event, outlinedRow(), event.key);
}, true);

document.addEventListener("click", (event) => {
  const { isTrusted, target } = event;
  if (isTrusted && target.matches(".confirming button")) noteCard(event, target.closest(".item, .terms"), target.dataset.key);
  else if (isTrusted && target.matches(".row :is(.icon, .tick)")) note(event, target, target.dataset.key);
}, true);

window.someButton = (share) => {
  window.seen = null;
  const points = [...document.querySelectorAll(".row :is(.icon, .tick), .confirming button")].map((button) => {
    const { x, y } = button.getBoundingClientRect();
    return document.elementFromPoint(x + 9, y + 9) === button && [x + 9, y + 9];
  }).filter(Boolean);
  return points[Math.floor(share * points.length)];
};
