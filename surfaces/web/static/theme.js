/** @import { Theme } from "./types.js" */
import { loadValue, saveValue } from "./storage.js";

const root = document.documentElement;

/**
 * The embedding site's choice of light or dark comes first, then the person's, then the config's.
 * @param {Theme} theme
 */
export function applyTheme(theme) {
  root.dataset.mode = new URLSearchParams(location.search).get("mode") || loadValue("localStorage", "mode") || theme.mode || "";
  for (const [property, value] of [["--accent", theme.accent], ["--on-accent", theme.accent && selectTextColor(theme.accent)]]) {
    root.style.setProperty(String(property), value ?? null);
  }
}

export function toggleMode() {
  const isDark = root.dataset.mode ? root.dataset.mode === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.mode = isDark ? "light" : "dark";
  saveValue("localStorage", "mode", root.dataset.mode);
}

/**
 * Black or white, whichever has more contrast by WCAG's luminance.
 * @param {string} color #rrggbb
 */
function selectTextColor(color) {
  const luminance = [0.2126, 0.7152, 0.0722].reduce((sum, weight, i) => {
    const channel = parseInt(color.slice(1 + 2 * i, 3 + 2 * i), 16) / 255;
    return sum + weight * (channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4);
  }, 0);
  return luminance > 0.179 ? "#000" : "#fff";
}
