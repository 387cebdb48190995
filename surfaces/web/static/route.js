/** @import { Route } from "./types.js" */

/** The route's view for direct messages. Its value appears in bookmarked URLs. */
export const DIRECT_VIEW = "desk";

export const isEmbedded = location.pathname.endsWith("/embed") && window.parent !== window;

/** @returns {Route} */
export const getCurrentRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Route} route */
export const formatHref = (route) => `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;

/**
 * Navigates to href. An embedded page adds no entry to its host's history.
 * @param {string} href
 */
export function navigateTo(href) {
  history[isEmbedded || href === location.hash ? "replaceState" : "pushState"](null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

addEventListener("click", (event) => {
  const href = event.target instanceof Element && event.target.closest("a")?.getAttribute("href");
  if (href && href.startsWith("#") && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    navigateTo(href);
  }
});
