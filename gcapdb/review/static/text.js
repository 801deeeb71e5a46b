// Numbers, dates, terms and file names in words.

export const number = (n) => n.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const quoted = (text) => `“${text}”`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1).replace(/\.?$/, ".")}`;

export function percent(share) {
  if (share < 0.005) return "<1%";
  return share > 0.995 && share < 1 ? ">99%" : `${Math.round(share * 100)}%`;
}

/** A capture time is by the camera's clock, so no time zone may shift it. */
export function dateAndTime(taken) {
  const format = { dateStyle: "medium", timeStyle: "medium", timeZone: "UTC" };
  return new Date(`${taken.slice(0, 19)}Z`).toLocaleString("en-GB", format);
}

export const clock = (second) => `${Math.floor(second / 60)}:${String(Math.floor(second % 60)).padStart(2, "0")}`;

export const termKey = (term) => term.normalize("NFC").trim().toLowerCase();
export const leafOf = (term) => term.split("|").at(-1);
export const fileOf = (id) => id.split("/").at(-1);
export const folderOf = (id) => id.slice(0, Math.max(id.lastIndexOf("/"), 0));

/** The two files of a RAW+JPEG pair share a stem, and count as one photo. */
export const stemOf = (id) => fileOf(id).replace(/\.[^.]*$/, "").toLowerCase();
export const photosIn = (ids) => new Set(ids.map(stemOf)).size;
