// Calls to the server. One that cannot get through waits, and is tried again.

import { visitor } from "./storage.js";

const PASSING = [429, 502, 504];
const RETRY_MILLISECONDS = 1000;
const stalled = new Set();

export const connection = new EventTarget();
export const isStalled = () => stalled.size > 0;

export class Refusal extends Error {
  constructor(body, status) {
    super(body.error?.message ?? `The server answered with status ${status}.`);
    this.missing = body.missing;
  }
}

export async function call(method, path, body, signal) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const headers = { Visitor: await visitor, ...(isJson && { "Content-Type": "application/json" }) };
  const request = { method, headers, signal, body: isJson ? JSON.stringify(body) : body };
  try {
    for (;;) {
      const [response, text] = await attempt(`api/${path}`, request);
      if (response && !PASSING.includes(response.status)) return read(response, text);
      signal?.throwIfAborted();
      if (response?.status !== 429) mark(request, true);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
    }
  } finally {
    mark(request, false);
  }
}

async function attempt(url, request) {
  try {
    const response = await fetch(url, request);
    return [response, await response.text()];
  } catch {
    return [];
  }
}

function read(response, text) {
  const body = response.headers.get("Content-Type") === "application/json" && text ? JSON.parse(text) : {};
  if (!response.ok) throw new Refusal(body, response.status);
  return body;
}

function mark(request, isWaiting) {
  if (stalled.has(request) === isWaiting) return;
  stalled[isWaiting ? "add" : "delete"](request);
  connection.dispatchEvent(new Event("change"));
}
