// A browser may refuse storage to an embedded page, or run out of it. The page then works from memory.

/**
 * @param {"localStorage" | "sessionStorage"} area
 * @param {string} key
 * @returns {any}
 */
export function loadValue(area, key) {
  try {
    return JSON.parse(window[area].getItem(`roomgate/${key}`) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {"localStorage" | "sessionStorage"} area
 * @param {string} key
 * @param {unknown} value null deletes the key
 */
export function saveValue(area, key, value) {
  try {
    if (value === null) window[area].removeItem(`roomgate/${key}`);
    else window[area].setItem(`roomgate/${key}`, JSON.stringify(value));
  } catch {
    // The caller still holds the value.
  }
}
