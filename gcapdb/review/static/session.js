// What this tab keeps through a reload.

export const recall = (key) => JSON.parse(sessionStorage.getItem(key));

export function keep(key, value) {
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // Storage that is full costs only the state after a reload.
  }
}

export const forget = (key) => sessionStorage.removeItem(key);
