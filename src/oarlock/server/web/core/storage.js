// What outlasts a reload: settings for the browser, and drafts for the tab.

/** @param {() => Storage} place */
function storeIn(place) {
  /** For a browser that refuses storage, or has no more room. @type {Map<string, any>} */
  const unstored = new Map();
  return {
    /** @param {string} key @returns {any} */
    get(key) {
      try {
        return unstored.has(key) ? unstored.get(key) : JSON.parse(place().getItem(named(key)) ?? "null");
      } catch {
        return null;
      }
    },
    /** @param {string} key @param {unknown} value null removes it */
    set(key, value) {
      try {
        if (value === null) place().removeItem(named(key));
        else place().setItem(named(key), JSON.stringify(value));
        unstored.delete(key);
      } catch {
        unstored.set(key, value);
      }
    },
  };
}

/** One site may have several servers mounted. @param {string} key */
const named = (key) => `oarlock:${location.pathname}:${key}`;

export const settings = storeIn(() => localStorage);
export const drafts = storeIn(() => sessionStorage);
