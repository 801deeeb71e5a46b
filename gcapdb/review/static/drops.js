// Searching with a file that is chosen or dropped. It joins whatever the search already has.

import { collection } from "./collection.js";
import { notice, problem, toast } from "./notices.js";
import { go } from "./router.js";
import { ask } from "./server.js";
import { keep, recall } from "./session.js";

/** The {name, preview} of the latest file, if this is its token. */
export function droppedFile(token) {
  const file = recall("dropped");
  return file?.token === token ? file : null;
}

export async function upload(file) {
  if (!file) return;
  try {
    const limit = collection.limits.upload;
    if (file.size > limit) throw new Error(`larger than ${limit / 2 ** 20} MiB. Use a smaller copy.`);
    toast(`Reading ${file.name}…`);
    const { token, preview } = await ask("drop", file);
    keep("dropped", { token, name: file.name, preview });
    const query = new URLSearchParams(location.hash.match(/^#search\?(.*)/)?.[1]);
    query.set("dropped", token);
    for (const other of ["image", "region"]) query.delete(other);
    go(`#search?${query}`);
  } catch (error) {
    problem(`${file.name}: ${error.message}`);
  }
  notice("toast");
}

export function listenForDrops() {
  const hasFile = (event) => event.dataTransfer.types.includes("Files");
  const over = (on) => document.body.classList.toggle("dropping", on);
  addEventListener("dragleave", () => over(false));
  addEventListener("dragover", (event) => {
    if (hasFile(event)) event.preventDefault();
    over(hasFile(event));
  });
  addEventListener("drop", (event) => {
    if (!hasFile(event)) return;
    event.preventDefault();
    over(false);
    upload(event.dataTransfer.files[0]);
  });
}
