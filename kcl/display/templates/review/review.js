// The review page's keys and buttons. Names only ever enter the page as text.
"use strict";

const one = (selector, within = document) => within?.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const view = () => one("main").dataset.view;
const dialog = one("dialog");
const NO_ANSWER = "kcl review does not answer. Is it still running?";

let current = null; // the card that the keys act on
let hasMovedOn = false; // it became the current one through a change, not by choice
let requests = Promise.resolve(); // changes reach the server in the order in which they were made

function complain(text) {
  one("[role=alert]").textContent = text;
}

// Choosing photos. In a group, a selected photo is one that is left out.

function choose(card) {
  if (!card) return;
  current?.classList.remove("current");
  current = card;
  hasMovedOn = false;
  card.classList.add("current");
  if (dialog.open) enlarge(card);
  else card.focus();
  showSelection();
}

function move(by, selecting = false) {
  const cards = all(".card");
  const next = cards[current ? cards.indexOf(current) + by : 0];
  if (selecting) select([current, next].filter(Boolean), true);
  choose(next ?? current);
}

function moveToGroup(by) {
  const groups = all(".group");
  choose(one(".card", groups[current ? groups.indexOf(current.closest(".group")) + by : 0] ?? null));
}

function select(cards, wanted) {
  for (const card of cards) card.classList.toggle("selected", wanted);
  showSelection();
}

function selectUpTo(card) {
  const cards = all(".card");
  const [first, last] = [cards.indexOf(current), cards.indexOf(card)].sort((a, b) => a - b);
  select(cards.slice(first, last + 1), true);
}

function showSelection() {
  for (const group of all(".group")) one(".kept", group).textContent = targets(group).length;
  const count = targets().length;
  one("#chosen")?.replaceChildren(count ? `${count} photo${count > 1 ? "s" : ""}` : "Select photos");
}

function targets(group = null) {
  if (group) return all(".card:not(.selected)", group);
  const selected = all(".card.selected");
  return selected.length ? selected : [current].filter(Boolean);
}

function enlarge(card) {
  if (!card) return;
  one("img", dialog).src = `photo/${card.dataset.key}?large`;
  one("p", dialog).textContent = card.dataset.path;
  if (!dialog.open) dialog.showModal();
}

// Changing

function send(action, cards, label = "") {
  if (one("main").ariaBusy) return;
  if (!cards.length && action !== "undo_last") return complain("Select a photo first.");
  const body = new URLSearchParams([
    ["action", action],
    ["label", label],
    ...cards.map((card) => ["key", card.dataset.key]),
  ]);
  if (view() === "groups") one("main").ariaBusy = "true";
  else if (action === "label" || action === "remove") moveOnFrom(cards);
  requests = requests.then(async () => {
    const answer = await fetch("change", { method: "POST", body, priority: "high" })
      .then((response) => response.json())
      .catch(() => ({ error: NO_ANSWER }));
    complain(answer.error ?? "");
    if (!answer.error) await show(answer, action);
    one("main").ariaBusy = null;
  });
}

// It does not wait for the answer, so that the next label can be typed at once.
function moveOnFrom(cards) {
  select(cards, false);
  choose(cards.at(-1));
  move(1);
  hasMovedOn = true;
}

async function show(answer, action) {
  one("#count").textContent = answer.count;
  if (view() === "groups" || view() === "changes") return refresh(view());
  one("#classes").replaceChildren(...answer.classes.map((name) => new Option("", name)));
  const changed = all(".card").filter((card) => card.dataset.key in answer.photos);
  for (const card of changed) {
    const change = answer.photos[card.dataset.key];
    card.dataset.change = change?.kind ?? "";
    one("output", card).textContent = change?.text ?? "";
  }
  if (action === "undo_last") choose(changed[0]);
  hasMovedOn ||= action === "undo_last";
}

function label(cards, name) {
  if (!name?.trim()) return;
  sessionStorage.setItem("label", name);
  showRepeat();
  send("label", cards, name);
}

function accept(cards, group) {
  if (group) return label(cards, group.dataset.suggested);
  for (const [name, alike] of Map.groupBy(cards, (card) => card.dataset.suggested)) label(alike, name);
}

function undo(card) {
  const chosen = hasMovedOn || view() === "groups" ? [] : targets().filter((each) => each.dataset.change);
  const cards = card ? [card] : all("figure.selected").length ? targets() : chosen;
  if (cards.length) send("undo", cards);
  else send("undo_last", []);
}

function showRepeat() {
  const name = sessionStorage.getItem("label");
  for (const button of all("[name=repeat]")) {
    button.hidden = !name;
    button.textContent = `Again: ${name}`;
  }
}

// Loading

async function refresh(address = location.href) {
  const text = await fetch(address, { priority: "high" })
    .then((response) => response.text())
    .catch(() => complain(NO_ANSWER));
  if (!text) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!one("main", page)) return complain(one("p", page)?.textContent ?? text);
  const hadFocus = one("main").contains(document.activeElement);
  history.replaceState(null, "", address);
  document.title = page.title;
  for (const part of ["h1", "#count", "main"]) one(part).replaceWith(one(part, page));
  if (view() === "groups") scrollTo(0, 0);
  start();
  if (hadFocus && view() === "groups") move(1);
}

async function followReading(note) {
  while (note.isConnected) {
    await pause(500);
    const { reading, done, total } = await (await fetch("progress")).json();
    if (!note.isConnected) return;
    const isUntouched = !current && !one(".selected") && document.activeElement.name !== "label";
    if (isUntouched && (!reading || (done && !one(".card")))) return refresh();
    one("progress", note).value = done;
    one("span", note).textContent = `${done} of ${total} photos are ready.`;
    one("button", note).hidden = !done;
    if (!reading) return;
  }
}

// One at a time, since a browser opens few connections and a change must not wait for one.
async function loadEvidence() {
  document.body.classList.toggle("showing-evidence", one("#evidence").checked);
  for (const image of all(".evidence")) {
    if (image.src || !image.isConnected || !one("#evidence")?.checked) continue;
    image.src = image.dataset.src;
    await image.decode().then(() => image.classList.add("loaded"), () => {});
  }
}

async function loadNearest(cards) {
  const query = new URLSearchParams(cards.map((card) => ["key", card.dataset.key]));
  const nearest = await (await fetch(`nearest?${query}`)).json();
  for (const card of cards) {
    for (const example of nearest[card.dataset.key] ?? []) {
      const image = Object.assign(new Image(), { alt: "", loading: "lazy", src: `photo/${example.key}` });
      const entry = document.createElement("div");
      image.addEventListener("error", () => image.remove());
      entry.append(image, example.label);
      one(".nearest", card).append(entry);
    }
  }
}

async function loadAccuracies() {
  for (const cell of all("[data-version]")) {
    const { accuracy } = await (await fetch(`accuracy/${cell.dataset.version}`)).json();
    cell.textContent = accuracy?.toFixed(1) ?? "No figure";
  }
}

function markIfGone(image) {
  const mark = () =>
    image.parentElement.replaceChildren(`This photo is no longer at ${image.closest(".card").dataset.path}`);
  image.addEventListener("error", mark);
  if (image.complete && image.currentSrc && !image.naturalWidth) mark();
}

function start() {
  const ignore = () => {}; // these only add to a page, which may have been left
  current = null;
  showRepeat();
  all(".photo").forEach(markIfGone);
  one("#saving button")?.focus();
  for (const time of all("time")) time.textContent = new Date(time.dateTime).toLocaleString();
  if (one("#waiting")) pause(200).then(() => refresh(view() === "changes" ? "changes" : location.href));
  if (one("#reading")) followReading(one("#reading")).catch(ignore);
  if (one(".nearest")) loadNearest(all(".card")).catch(ignore);
  loadAccuracies().catch(ignore);
}

// Events

document.addEventListener("click", (event) => {
  if (dialog.open) return dialog.close();
  const card = event.target.closest(".card");
  const group = event.target.closest(".group");
  const cards = card && !group ? [card] : targets(group);
  const action = {
    accept: () => accept(cards, group),
    all: () => select(all(".card"), Boolean(one(".card:not(.selected)"))),
    enlarge: () => (choose(card), enlarge(card)),
    refresh: () => refresh(),
    remove: () => send("remove", cards),
    repeat: () => label(cards, sessionStorage.getItem("label")),
    undo: () => undo(card),
  }[event.target.closest("button")?.name];
  if (action) return action();
  if (!card) return;
  if (event.shiftKey && current) selectUpTo(card);
  else select([card], !card.classList.contains("selected"));
  choose(card);
});

document.addEventListener("focusin", ({ target }) => {
  if (target !== current && target.matches(".card:focus-visible")) choose(target);
});

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.id === "saving") {
    one("button", form).disabled = true;
    one("progress", form).hidden = false;
    return;
  }
  event.preventDefault();
  const name = form.elements.label.value;
  form.reset();
  one(".new-mark", form).hidden = true;
  label(targets(form.closest(".group")), name);
});

document.addEventListener("input", ({ target }) => {
  if (target.name !== "label") return;
  const typed = target.value.trim().toLowerCase();
  const isKnown = all("#classes option").some((option) => option.value.trim().toLowerCase() === typed);
  one(".new-mark", target.form).hidden = !typed || isKnown;
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "evidence") loadEvidence();
  if (target.matches("#filters select")) location.search = new URLSearchParams(new FormData(target.form));
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  if (event.target.name === "label") {
    if (event.key === "Escape") move(0);
    return;
  }
  const isOnAControl = event.target.matches("a, button, input, summary");
  const group = current?.closest(".group") ?? one(".group");
  const press = (selector) => requests.then(() => one(selector)?.click());
  const action = {
    ArrowRight: () => move(1, event.shiftKey),
    ArrowLeft: () => move(-1, event.shiftKey),
    ArrowDown: group && (() => moveToGroup(1)),
    ArrowUp: group && (() => moveToGroup(-1)),
    Escape: !dialog.open && (() => select(all(".card"), false)),
    Enter: !isOnAControl && (() => (dialog.open ? dialog.close() : enlarge(current))),
    " ": current && !isOnAControl && (() => select([current], !current.classList.contains("selected"))),
    A: !group && (() => select(all(".card"), true)),
    a: () => accept(targets(group), group),
    r: () => label(targets(group), sessionStorage.getItem("label")),
    x: () => send("remove", group ? [current].filter(Boolean) : targets()),
    u: () => undo(null),
    l: () => (dialog.close(), one("[name=label]", group ?? document)?.focus()),
    e: () => one("#evidence")?.click(),
    n: () => press("[rel=next]"),
    p: () => press("[rel=prev]"),
    s: () => press("#save"),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

dialog.addEventListener("close", () => document.activeElement.name !== "label" && current?.focus());
start();
