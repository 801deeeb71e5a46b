// Handing the tags to a photo manager: a preview of each sidecar that will change, and the write.

import { collection, report } from "../collection.js";
import { fill, h } from "../dom.js";
import { filterBar, filtersOf } from "../filters.js";
import { allSaved } from "../outbox.js";
import { busy, empty, progressBar, segments, termLabel } from "../parts.js";
import { loadPhotos, verdictOn } from "../photos.js";
import { link } from "../router.js";
import { ask, batches } from "../server.js";
import { count, fileOf, folderOf, number } from "../text.js";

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
  const body = h("div.body");
  const showManagers = () => fill(managers, segments(MANAGERS, manager, (manager) => address({ manager })));
  showManagers();
  fill(root,
    h("div.intro", {}, h("h1", {}, "Write tags for your photo manager"),
      h("p.quiet", {}, "Tags go into XMP sidecars beside the photos. The photos themselves are not changed, and nothing is written until you say so.",
        collection.unreviewed > 0 && " Unreviewed tags are written too, marked as the machine’s.")),
    h("div.toolbar", {}, managers, filterBar(filters, address)), body);

  let turns = 0; // a preview gives way to a later one
  let wrote = null; // once Write is pressed, resolves to the revision that it left

  /** Reads a batch of files at a time, until it is done or the view is left. */
  async function preview() {
    const [turn, found] = [++turns, { changes: [], problems: [], unseen: 0 }];
    wrote = null;
    fill(body, busy("Reading the files"));
    for (const part of [notes, table]) fill(part);
    await allSaved();
    let read = 0;
    for (let [after, left] = ["", 1]; left;) {
      const page = await ask("preview", { ...filters, manager, after, top: BATCH });
      const listed = page.changes.slice(0, Math.max(LISTED - found.changes.length, 0));
      await loadPhotos(listed.map(({ id }) => id));
      if (turn !== turns || !root.isConnected) return;
      [after, read, left, manager] = [page.next, read + page.read, page.left, page.manager ?? manager];
      table.append(...listed.map(changeRow));
      gather(found, page);
      if (!status.isConnected) fill(body, status, notes, table);
      fill(status, progressBar(read, read + left), `Read ${number(read)} of ${count(read + left, "file")}. ${count(sidecarsIn(found), "sidecar")} will change so far.`);
      showManagers();
    }
    const [{ length }, sidecars] = [found.changes, count(sidecarsIn(found), "sidecar")];
    const fresh = found.changes.filter(({ exists }) => !exists).length;
    fill(notes, warnings(found, manager, "will leave"));
    if (length > LISTED) table.append(h("li.quiet", {}, `and ${number(length - LISTED)} more`));
    if (length) {
      fill(status, h("h2", {}, `${sidecars} will change`), h("span.quiet", {}, `${number(fresh)} of them new`),
        h("button.primary.end", { onclick: () => (wrote = writeAll(found.changes)) }, sidecarsIn(found) ? `Write ${sidecars}` : "Follow the files"));
    } else if (found.problems.length) fill(status, h("h2", {}, "Nothing can be written"), checkAgain);
    else fill(status, empty("There is nothing to write", read ? "The files already have every tag." : "No photos pass these filters."));
  }

  /** The server writes a file only if it would still change as the preview showed. */
  async function writeAll(changes) {
    const written = { changes: [], problems: [], unseen: 0 };
    const warn = (event) => event.preventDefault();
    let finished = true;
    addEventListener("beforeunload", warn);
    try {
      for (const [n, batch] of batches(changes, BATCH).entries()) {
        fill(status, progressBar(n * BATCH, changes.length), "Writing…");
        await allSaved();
        gather(written, await ask("write", { manager, images: batch.map(({ id }) => id), marks: batch.map(({ mark }) => mark) }));
      }
    } catch (error) {
      finished = false;
      report(error);
    }
    removeEventListener("beforeunload", warn);
    const left = changes.length - written.changes.length;
    const { revision } = await ask("revision").catch(() => ({}));
    fill(status, h(left ? "h2" : "h2.good", {}, `${finished ? "Wrote" : "Stopped after"} ${count(sidecarsIn(written), "sidecar")}`), checkAgain);
    fill(notes, finished && left > written.problems.length && h("p.note.bad", {},
      `Left out: ${count(left - written.problems.length, "photo")} whose tags or files changed after the preview. Check again.`), warnings(written, manager, "left"));
    fill(table, written.changes.slice(0, LISTED).map(changeRow));
    return revision;
  }

  function start() {
    const turn = turns + 1;
    preview().catch((error) => turn === turns && fill(body, empty("The preview failed", error.message, h("button", { onclick: start }, "Try again"))));
  }

  /** The report of a write stays until something else changes the collection. */
  async function update() {
    if (!wrote || (await wrote) !== (await ask("revision")).revision) start();
  }

  const checkAgain = h("button.end", { onclick: start }, "Check again");
  start();
  return { update };
}

const sidecarsIn = ({ changes }) => changes.filter(({ sidecar }) => sidecar).length;

function gather(total, page) {
  total.changes.push(...page.changes);
  total.problems.push(...page.problems);
  total.unseen += page.unseen;
}

function warnings({ changes, unseen, problems }, manager, leave) {
  const untagged = changes.flatMap((change) => change.untagged).length;
  return [
    untagged > 0 && h("p.note", {}, `${count(untagged, "tag")} ${leave} the collection, having been deleted from the files by another program.`),
    unseen > 0 && h("p.note", {}, UNSEEN[manager]?.(count(unseen, "photo"))),
    problems.length > 0 && h("details.note.bad", { open: !changes.length }, h("summary", {}, `${count(problems.length, "file")} cannot be written`),
      h("ul", {}, problems.slice(0, LISTED).map((problem) => h("li", {}, problem)))),
  ];
}

function changeRow({ id, sidecar, exists, added, removed, untagged }) {
  const chips = (terms, state) => terms.map((term) => h(verdictOn(id, term) === "unreviewed" ? "span.chip.unreviewed" : "span.chip", { "data-state": state }, termLabel(term)));
  return h("li", { "data-id": id },
    h("div.name", { title: id }, h("bdi", {}, sidecar ?? fileOf(id)), h("bdi.folder", {}, folderOf(id))),
    h("div.chips", {}, chips(added, "tagged"), chips(removed, "rejected"),
      untagged.length > 0 && h("span.chips.untagged", {}, h("span.quiet", {}, "out of the collection:"), chips(untagged, "rejected")),
      sidecar && !added.length && !removed.length && h("span.quiet", {}, exists ? "the same keywords, in other fields" : "a new sidecar with the photo’s present keywords")));
}
