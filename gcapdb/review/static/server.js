// Asking the server, and noticing when it is gone.

import { $ } from "./dom.js";

const LOST = "The server is not answering, so nothing can be saved. Start “gcapdb review” again, and this page will carry on.";

export class Lost extends Error {}

export async function ask(name, body = {}) {
  const file = body instanceof Blob;
  let response, text;
  try {
    response = await fetch(`/api/${name}`, {
      method: "POST",
      headers: { "Content-Type": file ? "application/octet-stream" : "application/json" },
      body: file ? body : JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    showTrouble(LOST);
    throw new Lost("The server is not answering.");
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  if (response.ok && isJson) return JSON.parse(text);
  throw new Error(isJson ? JSON.parse(text).error : `The server answered: ${response.statusText}`);
}

export function showTrouble(message) {
  const banner = $("#lost");
  if (banner.textContent !== message) banner.textContent = message;
  banner.hidden = !message;
}

export const inTrouble = () => !$("#lost").hidden;

/** Wraps a request so that only the answer to its latest call comes back; others give null. */
export function latestOnly(request) {
  let latest = 0;
  return async (...given) => {
    const turn = ++latest;
    const answer = await request(...given);
    return turn === latest ? answer : null;
  };
}
