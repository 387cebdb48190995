/** @import { Child } from "./dom.js" */
import { createElement, getErrorMessage, setChildren, showToast } from "./dom.js";
import { isEmbedded } from "./route.js";
import { loadValue, saveValue } from "./storage.js";
import { applyTheme } from "./theme.js";

/** @typedef {{scope?: string, session?: string}} Credentials */

export const root = /** @type {HTMLElement} */ (document.getElementById("app"));

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<Credentials & {name: string}>}
 */
async function postJSON(path, body) {
  const response = await fetch(path, { method: "POST", body: JSON.stringify(body) }).catch(() => null);
  const result = await response?.json().catch(() => null);
  if (!response?.ok) throw new Error(result?.error ?? "The gateway can't be reached. Try again in a moment.");
  return result;
}

/**
 * Replaces the page with a small card.
 * @param {string} heading
 * @param {(provider?: string) => Child[]} render
 */
export async function showDialogPage(heading, render) {
  setChildren(root);
  const site = await fetch("site").then((response) => response.json()).catch(() => ({ theme: { title: "Roomgate" } }));
  applyTheme(site.theme);
  document.title = `${heading} · ${site.theme.title}`;
  setChildren(root, createElement("main", { class: "dialog-page" }, createElement("div", {},
    createElement("p", { class: "brand" }, createElement("img", { src: "static/icon.svg", alt: "" }), site.theme.title),
    createElement("h1", {}, heading), ...render(site.provider))));
  if (!isEmbedded) root.querySelector(/** @type {"button"} */ (".primary"))?.focus();
}

/** @param {string} [errorMessage] */
export function showSignIn(errorMessage) {
  const saveReturnRoute = () => saveValue("sessionStorage", "return", location.hash);
  return showDialogPage("Sign in", (provider) => [
    errorMessage && createElement("p", { class: "error", role: "alert" }, errorMessage),
    provider && !isEmbedded && createElement("a", { class: "button primary", href: "oidc/start", onclick: saveReturnRoute }, `Continue with ${provider}`),
    createElement("p", {}, provider ? "Or send " : "Send ", createElement("code", {}, "login"), " to the bot in a direct message, and it answers with a link. An admin can also make one with ",
      createElement("code", {}, "roomgate login"), ".")]);
}

/**
 * Waits for a press, so that a mail scanner which runs the page can't consume the link, and nobody
 * is signed in as someone else without noticing.
 * @param {string} link
 * @returns {Promise<Credentials>}
 */
async function signInByLink(link) {
  const { name } = await postJSON("sign-in", { link, peek: true });
  return new Promise((resolve, reject) => {
    const button = createElement("button", { type: "button", class: "primary" }, name ? `Continue as ${name}` : "Continue");
    button.onclick = () => {
      button.disabled = true;
      postJSON("sign-in", { link }).then(resolve, reject);
    };
    void showDialogPage("Welcome", () => [createElement("p", {}, "This link signs you in once, on this browser."), button]);
  });
}

/**
 * Asks the embedding site for a token. The content policy restricts that site to embed_origins.
 * @returns {Promise<Credentials>}
 */
export async function signInByHost() {
  /** @type {{token?: string, error?: string}} */
  const { token, error } = await new Promise((resolve) => {
    const abortController = new AbortController();
    addEventListener("message", (event) => {
      if (event.source !== parent || event.data?.roomgate !== "token") return;
      abortController.abort();
      resolve(event.data);
    }, { signal: abortController.signal });
    parent.postMessage({ roomgate: "token-request" }, "*");
  });
  if (error) throw new Error(error);
  if (!token) return {};
  const credentials = await postJSON("sign-in", { token, bearer: true });
  // Only this document holds the session, so it ends when the host removes or replaces the frame.
  window.onpagehide = () =>
    fetch("sign-out", { method: "POST", keepalive: true, credentials: "omit", headers: { Authorization: `Bearer ${credentials.session}` } }).catch(() => {});
  return credentials;
}

/** @type {Record<string, string>} */
const OIDC_FAILURES = {
  401: "The provider's sign-in was not accepted. Try again; if it keeps failing, the gateway's log says why.",
  429: "Too many sign-ins from your address have failed. Try again in a minute.",
  503: "Signing in is not possible just now. Try again in a moment.",
};

export const hasSignInFragment = () => /^#(link|token|as|failed)=/.test(location.hash);

/**
 * Determines this tab's account from the URL fragment, or else from sessionStorage. The cookie authenticates it.
 * @returns {Promise<Credentials | null>} null if sign-in failed and the error is shown
 */
export async function resolveCredentials() {
  try {
    if (isEmbedded) return await signInByHost();
    if (!hasSignInFragment()) return { scope: loadValue("sessionStorage", "scope") ?? "" };
    const { link, token, as, failed } = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
    history.replaceState(null, "", location.pathname + ((as && loadValue("sessionStorage", "return")) || ""));
    if (failed) throw new Error(OIDC_FAILURES[failed] ?? OIDC_FAILURES[401]);
    return as ? { scope: as } : token ? await postJSON("sign-in", { token }) : await signInByLink(link);
  } catch (error) {
    if (isEmbedded) await showRetry(getErrorMessage(error));
    else await showSignIn(getErrorMessage(error));
    return null;
  }
}

/** @param {string} errorMessage */
export const showRetry = (errorMessage) =>
  showDialogPage("Not connected", () => [
    createElement("p", { class: "error", role: "alert" }, errorMessage),
    createElement("button", { type: "button", class: "primary", onclick: () => location.reload() }, "Try again")]);

export async function signOut() {
  try {
    await postJSON("sign-out", {});
    sessionStorage.clear();
    location.replace(location.pathname);
  } catch (error) {
    showToast(error);
  }
}
