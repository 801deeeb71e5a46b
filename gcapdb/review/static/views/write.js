// Handing the tags to a photo manager: a preview of each sidecar that will change, and the write.

import { report } from "../collection.js";
import { $, fill, h } from "../dom.js";
import { filterBar, filtersOf } from "../filters.js";
import { allSaved } from "../outbox.js";
import { busy, empty, progressBar, segments, termLabel } from "../parts.js";
import { link, restart } from "../router.js";
import { ask, batches } from "../server.js";
import { count, folderOf, number } from "../text.js";

const BATCH = 250;
const LISTED = 200;
const MANAGERS = [["lightroom", "Lightroom"], ["captureone", "Capture One"], ["darktable", "darktable"], ["digikam", "digiKam"], ["immich", "Immich"], ["default", "Other"]];
const UNSEEN = {
  lightroom: (photos) => ["Lightroom reads sidecars only for camera raw files, so it will not see the tags of ", photos,
    ". To write into JPEG, TIFF and DNG files themselves, run ", h("code", {}, "gcapdb write-xmp --for lightroom --embed"), "."],
  captureone: (photos) => `Capture One will not see the tags of ${photos}, because another file with the same stem has the sidecar’s name.`,
};

export function write({ root, parameters }) {
  const filters = filtersOf(parameters);
  let manager = parameters.get("manager") ?? ""; // none stands for the one that was last written for
  const address = (changes) => link("write", { manager, ...filters, ...changes });
  const [managers, status, notes, table] = [h("div"), h("div.toolbar.summary", { role: "status" }), h("div"), h("ul.table.changes")];
  const body = h("div.body", {}, busy("Reading the files"));
  const showManagers = () => fill(managers, segments(MANAGERS, manager, (manager) => address({ manager })));
  showManagers();
  fill(root,
    h("div.intro", {}, h("h1", {}, "Write tags for your photo manager"),
      h("p.quiet", {}, "Tags go into XMP sidecars beside the photos. The photos themselves are not changed, and nothing is written until you say so.")),
    h("div.toolbar", {}, managers, filterBar(filters, address)), body);

  /** Reads a batch of files at a time, until it is done or the view is left. */
  async function preview() {
    const found = { changes: [], problems: [], unseen: 0 };
    await allSaved();
    let read = 0;
    for (let [after, left] = ["", 1]; left && root.isConnected;) {
      const page = await ask("preview", { ...filters, manager, after, top: BATCH });
      [after, read, left, manager] = [page.next, read + page.read, page.left, page.manager ?? manager];
      table.append(...page.changes.slice(0, Math.max(LISTED - found.changes.length, 0)).map(changeRow));
      gather(found, page);
      if (!status.isConnected) fill(body, status, notes, table);
      fill(status, progressBar(read, read + left), `Read ${number(read)} of ${count(read + left, "file")}. ${count(found.changes.length, "sidecar")} will change so far.`);
      showManagers();
    }
    const { length } = found.changes;
    const fresh = found.changes.filter(({ exists }) => !exists).length;
    fill(notes, warnings(found, manager));
    if (length > LISTED) table.append(h("li.quiet", {}, `and ${number(length - LISTED)} more`));
    if (!length) return fill(status, empty("There is nothing to write", read ? "The files already have every tag." : "No photos pass these filters."));
    fill(status, h("h2", {}, `${count(length, "sidecar")} will change`), h("span.quiet", {}, `${number(fresh)} of them new`),
      h("button.primary.end", { onclick: () => writeAll(found.changes.map(({ id }) => id)) }, `Write ${count(length, "sidecar")}`));
  }

  async function writeAll(ids) {
    const written = { changes: [], problems: [], unseen: 0 };
    const warn = (event) => event.preventDefault();
    let finished = true;
    addEventListener("beforeunload", warn);
    try {
      for (const [n, images] of batches(ids, BATCH).entries()) {
        fill(status, progressBar(n * BATCH, ids.length), "Writing…");
        gather(written, await ask("write", { manager, images }));
      }
    } catch (error) {
      finished = false;
      report(error);
    }
    removeEventListener("beforeunload", warn);
    fill(status, h(finished ? "h2.good" : "h2", {}, `${finished ? "Wrote" : "Stopped after"} ${count(written.changes.length, "sidecar")}`),
      h("button.end", { onclick: restart }, "Check again"));
    fill(notes, warnings(written, manager));
    fill(table, written.changes.slice(0, LISTED).map(changeRow));
  }

  preview().catch((error) => fill($(".body", root), empty("The preview failed", error.message, h("button", { onclick: restart }, "Try again"))));
}

function gather(total, page) {
  total.changes.push(...page.changes);
  total.problems.push(...page.problems);
  total.unseen += page.unseen;
}

function warnings({ unseen, problems }, manager) {
  return [
    unseen > 0 && h("p.note", {}, UNSEEN[manager]?.(count(unseen, "photo"))),
    problems.length > 0 && h("details.note.bad", {}, h("summary", {}, `${count(problems.length, "file")} cannot be written`),
      h("ul", {}, problems.slice(0, LISTED).map((problem) => h("li", {}, problem)))),
  ];
}

function changeRow({ id, sidecar, exists, added, removed }) {
  const chips = (terms, state) => terms.map((term) => h("span.chip", { "data-state": state }, termLabel(term)));
  return h("li", { "data-id": id },
    h("div.name", { title: id }, h("bdi", {}, sidecar), h("bdi.folder", {}, folderOf(id))),
    h("div.chips", {}, chips(added, "tagged"), chips(removed, "rejected"),
      !added.length && !removed.length && h("span.quiet", {}, exists ? "the same keywords, in other fields" : "a new sidecar with the photo’s present keywords")));
}
