// What this tab keeps through a reload. Each collection has its own keys, since a port may serve any.

let own = "";

export const useCollection = (id) => (own = id);

export const recall = (key) => JSON.parse(sessionStorage.getItem(`${key} ${own}`));

/** What is kept under this key for the other collections. */
export function recallOthers(key) {
  const names = Object.keys(sessionStorage).filter((name) => name.startsWith(`${key} `) && name !== `${key} ${own}`);
  return names.map((name) => JSON.parse(sessionStorage.getItem(name)));
}

export function keep(key, value) {
  try {
    sessionStorage.setItem(`${key} ${own}`, JSON.stringify(value));
  } catch {
    // Storage that is full costs only the state after a reload.
  }
}

export const forget = (key) => sessionStorage.removeItem(`${key} ${own}`);
