// What the browser keeps. The files are shared by its tabs, and each tab has a conversation of its own.
// Where the browser refuses to keep something, it lasts until the page is left, and `storage.hasFailed` says so.

export const storage = { hasFailed: false };

export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function fromTab(name, otherwise) {
  try {
    return JSON.parse(sessionStorage.getItem(`kgd-${name}`)) ?? otherwise;
  } catch {
    return otherwise;
  }
}

export function keepInTab(name, value) {
  try {
    sessionStorage.setItem(`kgd-${name}`, JSON.stringify(value));
  } catch {
    storage.hasFailed = true;
  }
}

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function open() {
  const request = indexedDB.open("kgd");
  request.onupgradeneeded = () => {
    request.result.createObjectStore("shelf").put({ files: [], hidden: [] }, "shelf");
    request.result.createObjectStore("visitor").put(randomId(), "visitor");
    request.result.createObjectStore("contents");
  };
  return result(request);
}

const database = open().catch(() => null);
const unkept = { shelf: null, contents: new Map() };
let lastShelf = { files: [], hidden: [] };

async function transact(name, mode, work) {
  const transaction = (await database).transaction(name, mode);
  const done = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  const [value] = await Promise.all([work(transaction.objectStore(name)), done]);
  return value;
}

export const visitor = transact("visitor", "readonly", (store) => result(store.get("visitor"))).catch(randomId);

/** Gives the shelf after `change`, which is made in one transaction, so that two tabs cannot undo each other. */
export async function changeShelf(change) {
  if (!unkept.shelf) {
    try {
      return (lastShelf = await transact("shelf", change ? "readwrite" : "readonly", async (store) => {
        const shelf = await result(store.get("shelf"));
        change?.(shelf);
        if (change) store.put(shelf, "shelf");
        return shelf;
      }));
    } catch {
      storage.hasFailed = true;
      unkept.shelf ??= lastShelf;
    }
  }
  change?.(unkept.shelf);
  return unkept.shelf;
}

export async function keepContent(id, blob) {
  try {
    await transact("contents", "readwrite", (store) => store.put(blob, id));
  } catch {
    storage.hasFailed = true;
    unkept.contents.set(id, blob);
  }
}

export async function contentOf(id) {
  return unkept.contents.get(id) ?? transact("contents", "readonly", (store) => result(store.get(id))).catch(() => null);
}

export async function dropContent(id) {
  unkept.contents.delete(id);
  await transact("contents", "readwrite", (store) => store.delete(id)).catch(() => null);
}
