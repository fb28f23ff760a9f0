// The conversation, and the page's controls. A question is kept before it is sent, and waits until it is answered.

import { connection, isStalled } from "./server.js";
import * as documents from "./shelf.js";
import { fromTab, keepInTab, randomId, storage } from "./storage.js";
import { button, element, notice, replyView, show } from "./views.js";

const { shelf } = documents;
const FILTER_FROM = 12;
const ROWS_SHOWN = 500;
const TURNS_SENT = 20;
const STATES = { reading: "Reading…", removed: "Removed", replaced: "Replaced by a newer file", skipped: "Skipped" };

const byId = (id) => document.getElementById(id);
const [log, box, filter, chooser] = ["log", "question", "filter", "chooser"].map(byId);

/** Each has an `id` and a `question`, and later a `reply` or an `error`. */
let turns = fromTab("turns", []);
let asking = null;

function changeTurns(shown) {
  keepInTab("turns", turns);
  render();
  if (shown) scrollTo(shown);
  answerNext();
}

async function answerNext() {
  const turn = turns.find((one) => !one.reply && !one.error);
  if (asking || !turn) return;
  const earlier = turns.slice(0, turns.indexOf(turn)).filter((one) => one.reply);
  const messages = earlier.slice(-TURNS_SENT).flatMap((one) => [{ role: "user", content: one.question }, one.reply]);
  messages.push({ role: "user", content: turn.question });
  asking = new AbortController();
  try {
    turn.reply = await documents.ask(messages, asking.signal);
  } catch (error) {
    turn.error = error.message;
  }
  asking = null;
  changeTurns(turn);
}

/** To the start of a turn, or further if its first highlight would then be below the screen. */
function scrollTo(turn) {
  const view = log.children[turns.indexOf(turn)];
  if (!view) return;
  const mark = view.querySelector("mark");
  const markEnd = mark ? mark.offsetTop + Math.min(mark.offsetHeight + 12 - log.clientHeight, 0) : 0;
  log.scrollTop = Math.max(view.offsetTop - 12, markEnd);
}

function turnView(turn, status) {
  const retry = () => changeTurns(Object.assign(turn, { error: null }));
  const outcome = turn.reply
    ? replyView(turn.reply)
    : element("p", { className: turn.error ? "status" : "status coming" }, status, turn.error && button("Try again", retry));
  return element("article", { className: "turn" }, element("p", { className: "question" }, turn.question), outcome);
}

function renderLog(rows) {
  const isReading = rows.some((row) => row.state === "reading");
  const coming = isStalled() ? "Waiting for the server…" : isReading ? "Waiting for your documents…" : "Answering…";
  const views = turns.map((turn) => {
    const status = turn.reply ? "" : (turn.error ?? coming);
    return [turn.id + status, () => turnView(turn, status)];
  });
  const hint = rows.length ? "Each reply shows the sentences that it rests on." : "Add a document to begin.";
  show(log, views.length || !shelf.shared ? views : [[hint, () => element("p", { className: "hint" }, hint)]]);
}

function rowView(row) {
  const [label, act] = row.state === "removed" ? ["Restore", documents.restore] : ["Remove", documents.remove];
  const details = [STATES[row.state], row.error, row.notes?.join("; ")].filter(Boolean).join(": ");
  const name = element("span", {}, row.name, details && element("small", {}, details));
  const action = shelf.shared.editable && button(label, () => act(row), row.name);
  return element("li", { className: row.state === "used" ? "used" : "unused" }, name, action);
}

function renderDocuments(rows) {
  filter.hidden = rows.length <= FILTER_FROM && !filter.value;
  const matching = rows.filter((row) => row.name.toLowerCase().includes(filter.value.toLowerCase()));
  const ordered = [...matching.filter((row) => row.id), ...matching.filter((row) => !row.id)];
  const views = ordered.slice(0, ROWS_SHOWN).map((row) => [[row.id, row.name, row.state].join(), () => rowView(row)]);
  const more = `${(matching.length - ROWS_SHOWN).toLocaleString("en")} more: type a name above to find one.`;
  if (matching.length > ROWS_SHOWN) views.push([more, () => element("li", {}, element("small", {}, more))]);
  show(byId("documents"), views);
  byId("count").textContent = `Documents (${rows.filter((row) => row.state === "used").length.toLocaleString("en")})`;
  byId("add").hidden = !shelf.shared?.editable;
}

function renderNotices(rows) {
  const views = [];
  const say = (id, text, ...buttons) => views.push([id + text, () => notice(text, ...buttons)]);
  const reading = rows.filter((row) => row.state === "reading");
  if (isStalled()) say("", "The server cannot be reached. Nothing is lost, and this page keeps trying.");
  if (storage.hasFailed) say("", "This browser is not keeping this page's data, so a reload may lose it.");
  if (reading.length) say("", `Reading ${reading[0].name}${reading.length > 1 ? ` and ${reading.length - 1} more` : ""}…`);
  for (const row of rows.filter((one) => one.id && !one.isSeen).reverse()) {
    const dismiss = () => button("Dismiss", () => (row.error ? documents.remove(row) : documents.dismiss(row)));
    if (row.error) say(row.id, `Skipped ${row.name}: ${row.error}`, dismiss());
    else if (row.replaces && row.state === "used") {
      const both = button("Keep both", () => documents.keepBoth(row));
      say(row.id, `The new ${row.name} replaces the earlier one.`, both, dismiss());
    } else if (row.notes?.length) say(row.id, `${row.name}: ${row.notes.join("; ")}`, dismiss());
  }
  show(byId("notices"), views);
}

function render() {
  const rows = documents.rows();
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 2;
  renderDocuments(rows);
  renderNotices(rows);
  renderLog(rows);
  if (wasAtEnd && turns.length) scrollTo(turns.at(-1));
}

byId("asking").onsubmit = (event) => {
  event.preventDefault();
  const question = box.value.trim();
  if (!question) return;
  keepInTab("draft", (box.value = ""));
  turns.push({ id: randomId(), question });
  changeTurns(turns.at(-1));
};
box.oninput = () => keepInTab("draft", box.value);
box.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  box.form.requestSubmit();
};
byId("reset").onclick = () => {
  turns = [];
  asking?.abort();
  changeTurns();
  box.focus();
};
byId("add").onclick = () => chooser.click();
chooser.onchange = () => {
  documents.add(Array.from(chooser.files));
  chooser.value = "";
};
document.ondragover = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  if (event.type === "drop" && shelf.shared?.editable) documents.add(Array.from(event.dataTransfer.files));
};
filter.oninput = render;
shelf.addEventListener("change", render);
connection.addEventListener("change", render);

box.value ||= fromTab("draft", "");
byId("shelf").open = matchMedia("(min-width: 721px)").matches;
documents.start();
changeTurns(turns.at(-1));
