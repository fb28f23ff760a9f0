// The visitor's documents. The browser's list is the truth, and every question tells the server what is on it.
// A file that the server lacks, being new or lost in a restart, is sent before the question is answered.

import { call, Refusal } from "./server.js";
import { changeShelf, contentOf, dropContent, keepContent, randomId } from "./storage.js";

const otherTabs = new BroadcastChannel("kgd");

/**
 * `files` are the visitor's own, oldest first. Each has an `id` and a `name`, and once the server has read it a
 * `digest` and `notes`, or an `error`. `hidden` names the server's `shared` files that the visitor has removed.
 */
export const shelf = Object.assign(new EventTarget(), { files: [], hidden: [], shared: null });

let queue = Promise.resolve();
let keeping = Promise.resolve();

const announce = () => shelf.dispatchEvent(new Event("change"));
const own = () => (shelf.shared?.editable ? shelf.files : []);

async function update(change) {
  Object.assign(shelf, await changeShelf(change));
  if (change) otherTabs.postMessage(null);
  announce();
}

const amend = (id, fields) => update(({ files }) => Object.assign(files.find((file) => file.id === id) ?? {}, fields));

/** Runs the work after all that was asked for before it. */
function inTurn(work) {
  const done = queue.then(work);
  queue = done.catch(() => {});
  return done;
}

/** Every file, shared or own, with its `state`. Of those with one name, the newest that can be read is in use. */
export function rows() {
  const hidden = new Set(shelf.shared?.editable ? shelf.hidden : []);
  const all = [...(shelf.shared?.files ?? []).map((name) => ({ name })), ...own().map((file) => ({ ...file }))];
  const inUse = new Map();
  for (const row of all) {
    if (row.id) row.state = row.error ? "skipped" : row.digest ? "used" : "reading";
    else row.state = hidden.has(row.name) ? "removed" : "used";
    if (row.state !== "used") continue;
    if ((row.replaces = inUse.get(row.name))) row.replaces.state = "replaced";
    inUse.set(row.name, row);
  }
  return all;
}

function wanted() {
  const all = rows();
  const used = all.filter((row) => row.id && row.state === "used");
  const hidden = all.filter((row) => !row.id && row.state !== "used");
  return { files: Object.fromEntries(used.map((row) => [row.name, row.id])), hidden: hidden.map((row) => row.name) };
}

async function send(id) {
  const [file, content] = [shelf.files.find((other) => other.id === id), await contentOf(id)];
  if (!file) return;
  try {
    if (!content) throw new Refusal({ error: { message: "this browser no longer has it" } });
    const read = await call("PUT", `files/${id}?name=${encodeURIComponent(file.name)}`, content);
    const isCopy = (other) => other.id !== id && other.name === file.name && other.digest === read.digest;
    let dropped = [];
    await update((now) => {
      const sent = now.files.find((other) => other.id === id);
      const copies = sent ? now.files.filter(isCopy) : [];
      Object.assign(sent ?? {}, read);
      now.files = now.files.filter((other) => !copies.includes(other));
      dropped = sent ? copies.map((copy) => copy.id) : [id];
    });
    await Promise.all(dropped.map(forget));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    await update(({ files }) => {
      const failed = files.find((other) => other.id === id && !other.error);
      Object.assign(failed ?? {}, { error: error.message, isSeen: false });
    });
    await dropContent(id);
  }
}

async function forget(id) {
  await dropContent(id);
  await call("DELETE", `files/${id}`);
}

async function sendNew() {
  await keeping;
  await update();
  for (let next; (next = own().find((file) => !file.digest && !file.error)); await keeping) await send(next.id);
}

/** Posts `fields` with the list of documents, once the server has them all. */
async function post(path, fields, signal) {
  for (;;) {
    await sendNew();
    try {
      return await call("POST", path, { ...fields, ...wanted() }, signal);
    } catch (error) {
      if (!error.missing) throw error;
      for (const id of error.missing) await amend(id, { digest: null });
    }
  }
}

async function describe() {
  shelf.shared = await call("GET", "shared");
  announce();
}

/** A fault here is met again by the next question, which shows it. */
const settle = () => inTurn(() => post("shelf", {})).catch(() => {});

export const ask = (messages, signal) => inTurn(() => describe().then(() => post("ask", { messages }, signal)));

/** The server may have been restarted with other files, or its index updated. */
const refresh = () => inTurn(() => update().then(describe)).catch(() => {});

export function start() {
  otherTabs.onmessage = () => update();
  window.onfocus = refresh;
  refresh();
  settle();
}

/** Each file is copied into the browser's storage first, so it outlasts a reload and an edit on the disk. */
export function add(chosen) {
  const limit = shelf.shared.limits.file_bytes;
  keeping = keeping.then(async () => {
    for (const file of chosen) {
      const entry = { id: randomId(), name: file.name };
      try {
        if (file.size > limit) entry.error = `it is larger than the limit of ${limit / 1e6} MB`;
        else await keepContent(entry.id, new Blob([await file.arrayBuffer()]));
      } catch {
        entry.error = "it is not a file that can be opened";
      }
      await update(({ files }) => files.push(entry));
    }
  });
  settle();
}

export async function remove({ id, name }) {
  await update((now) => (id ? (now.files = now.files.filter((file) => file.id !== id)) : now.hidden.push(name)));
  if (id) forget(id).catch(() => {});
  settle();
}

export async function restore({ name }) {
  await update((now) => (now.hidden = now.hidden.filter((other) => other !== name)));
  settle();
}

export async function keepBoth({ id, name }) {
  const taken = new Set(rows().map((row) => row.name));
  const numbered = (number) => name.replace(/(\.\w+)*$/, (suffix) => ` (${number})${suffix}`);
  let number = 2;
  while (taken.has(numbered(number))) number += 1;
  await amend(id, { name: numbered(number) });
  settle();
}

export const dismiss = ({ id }) => amend(id, { isSeen: true });
