// The review page's keys and buttons. Names only ever enter the page as text.
"use strict";

const cards = [...document.querySelectorAll(".card")];
const problem = document.querySelector("[role=alert]");
const evidence = document.querySelector("#evidence");

async function ask(card, action, label = "") {
  let answer;
  try {
    const body = new URLSearchParams({ action, label });
    answer = await (await fetch(`change/${card.dataset.key}`, { method: "POST", body })).json();
  } catch {
    answer = { error: "kcl review does not answer. Is it still running?" };
  }
  problem.textContent = answer.error ?? "";
  if (answer.error) return;
  if (location.pathname.endsWith("/changes")) return location.reload();
  card.classList.toggle("pending", answer.pending);
  card.querySelector("output").textContent = answer.pending ? `To be ${answer.label ?? "removed"}` : "";
  card.querySelector("input").value = "";
  document.querySelector("#count").textContent = answer.count;
  offer(answer.label);
  if (card.contains(document.activeElement)) move(card, answer.pending ? 1 : 0);
}

function offer(label) {
  const classes = document.querySelector("#classes");
  if (label && ![...classes.options].some((option) => option.value === label)) {
    classes.append(new Option("", label));
  }
}

function move(card, by) {
  (cards[card ? cards.indexOf(card) + by : 0] ?? card)?.focus();
}

function showEvidence() {
  document.body.classList.toggle("showing-evidence", evidence.checked);
  for (const image of document.querySelectorAll(".evidence:not([src])")) {
    image.addEventListener("load", () => image.classList.add("loaded"));
    image.src = image.dataset.src;
  }
}

function markIfGone(image, instead) {
  const mark = () => instead.replaceChildren("This photo has gone.");
  image.addEventListener("error", mark);
  if (image.complete && image.currentSrc && !image.naturalWidth) mark();
}

async function showNearest() {
  const query = new URLSearchParams(cards.map((card) => ["key", card.dataset.key]));
  const nearest = await (await fetch(`nearest?${query}`)).json();
  for (const card of cards) {
    for (const example of nearest[card.dataset.key] ?? []) {
      const image = Object.assign(new Image(), { alt: "", loading: "lazy", src: `photo/${example.key}` });
      const frame = document.createElement("div");
      const entry = document.createElement("div");
      frame.append(image);
      entry.append(frame, example.label);
      card.querySelector(".nearest").append(entry);
      markIfGone(image, frame);
    }
  }
}

for (const card of cards) {
  const form = card.querySelector("form");
  const buttons = form.elements;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    ask(card, "label", buttons.label.value);
  });
  buttons.accept?.addEventListener("click", () => ask(card, "label", buttons.accept.value));
  buttons.namedItem("remove")?.addEventListener("click", () => ask(card, "remove"));
  buttons.undo.addEventListener("click", () => ask(card, "undo"));
  const photo = card.querySelector(".photo");
  if (photo) markIfGone(photo, photo.parentElement);
}

document.addEventListener("keydown", (event) => {
  const card = event.target.closest(".card");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.name === "label") {
    if (event.key === "Escape") card.focus();
    return;
  }
  const press = (selector, within = document) => within?.querySelector(selector)?.click();
  const action = {
    ArrowRight: () => move(card, 1),
    ArrowLeft: () => move(card, -1),
    a: () => press("[name=accept]", card),
    x: () => press("[name=remove]", card),
    u: () => press("[name=undo]", card),
    l: () => card?.querySelector("input").focus(),
    e: () => press("#evidence"),
    n: () => press("[rel=next]"),
    p: () => press("[rel=prev]"),
    s: () => press("#save"),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

evidence?.addEventListener("change", showEvidence);
if (cards.length) showNearest();
