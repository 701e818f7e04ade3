// What the browser remembers: the token and the theme. The token is never a cookie, so no other page can have it sent.

const TOKEN = "garoa.token";
const THEME = "garoa.theme";

/** Stands in for storage that the user has blocked. @type {Map<string, string | null>} */
const memory = new Map();

/** @param {string} key */
function recall(key) {
  try {
    return sessionStorage.getItem(key) ?? localStorage.getItem(key);
  } catch {
    return memory.get(key) ?? null;
  }
}

/** @param {string} key @param {string | null} value @param {boolean} outlivesTab */
function remember(key, value, outlivesTab) {
  try {
    sessionStorage.removeItem(key);
    localStorage.removeItem(key);
    if (value !== null) (outlivesTab ? localStorage : sessionStorage).setItem(key, value);
  } catch {
    memory.set(key, value);
  }
}

export const token = () => recall(TOKEN);

/** @param {string} text @param {boolean} outlivesTab */
export const signIn = (text, outlivesTab) => remember(TOKEN, text, outlivesTab);

export const signOut = () => remember(TOKEN, null, false);

export const theme = () => recall(THEME) ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export const switchTheme = () => remember(THEME, theme() === "dark" ? "light" : "dark", true);
