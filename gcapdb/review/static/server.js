// Asking the server, and noticing when it is gone.

import { notice } from "./notices.js";

const LOST = "The server is not answering. Start “gcapdb review” again, and this page will carry on.";

let meant = { id: "" };

/** From now on, a server that has any other collection refuses this page's requests. */
export const address = ({ id, name }) => (meant = { id, name });
export const addressee = () => meant;

export class Lost extends Error {}

/** The request itself was wrong, so sending it again would not help. */
export class Refused extends Error {}

export async function ask(name, body = {}) {
  const isFile = body instanceof Blob;
  let response, text;
  try {
    response = await fetch(`/api/${name}`, {
      method: "POST",
      headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json", Collection: meant.id },
      body: isFile ? body : JSON.stringify(body),
    });
    text = await response.text();
  } catch {
    throw lost(LOST);
  }
  if (response.status === 409) {
    throw lost(`The server now has another collection. Start it with ${meant.name} again to carry on, or reload to see the other.`);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  if (response.ok && isJson) return JSON.parse(text);
  const Failure = response.status < 500 ? Refused : Error;
  throw new Failure(isJson ? plain(JSON.parse(text).error) : `The server answered: ${response.statusText}`);
}

function lost(message) {
  notice("lost", message);
  return new Lost(message);
}

/** The client's errors name Python's arguments. Here a value has come from a field, and the rest are options of commands. */
function plain(message) {
  return message
    .replace(/`(?:since|until|under|words)=['"](.*?)['"]`/g, "“$1”")
    .replace("`words`", "A search in captions")
    .replace(/`(since|until)`/g, (_, name) => (name === "since" ? "“From”" : "“To”"))
    .replace(/`(\w+)(?:=True|='(.*?)')?`/g, (_, name, value) => `--${name.replaceAll("_", "-")}${value ? ` ${value}` : ""}`);
}

/** Wraps a request so that only the answer to its latest call comes back; others give null. */
export function latestOnly(request) {
  let latest = 0;
  return async (...given) => {
    const turn = ++latest;
    const answer = await request(...given);
    return turn === latest ? answer : null;
  };
}

/** Wraps some work so that all the calls made while it runs lead to just one more run. */
export function coalesced(work) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    running = true;
    try {
      while (wanted) {
        wanted = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}

export function batches(list, size) {
  return Array.from({ length: Math.ceil(list.length / size) }, (_, n) => list.slice(n * size, (n + 1) * size));
}

export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
