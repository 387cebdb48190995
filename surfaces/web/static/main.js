/** @import { Frame } from "./types.js" */
/** @import { Credentials } from "./session.js" */
import { App } from "./app.js";
import { getErrorMessage } from "./dom.js";
import { parseEvent } from "./frames.js";
import { CLOSE_SIGNED_OUT, EventName } from "./message-types.js";
import { isEmbedded } from "./route.js";
import { hasSignInFragment, resolveCredentials, root, showRetry, showSignIn, signInByHost } from "./session.js";
import { Socket } from "./socket.js";
import { saveValue } from "./storage.js";
import { applyTheme } from "./theme.js";

/** @param {Credentials} credentials */
function connectSocket(credentials) {
  /** @type {App | null} */
  let app = null;
  let title = "";
  let hasReceivedHello = false;

  /** @param {Frame} frame */
  const handleFrame = (frame) => {
    const event = frame.seq ? null : parseEvent(frame);
    if (event?.event === EventName.CHANGE_THEME) {
      applyTheme(event.data);
      title = event.data.title;
      if (app) app.title = title;
    } else if (event?.event !== EventName.HELLO) {
      app?.handleFrame(frame);
    } else if (!app) {
      hasReceivedHello = true;
      if (!isEmbedded) saveValue("sessionStorage", "scope", event.data.scope);
      app = new App(socket, event.data, title);
      app.mountPage(root);
    } else if (app.hello.account === event.data.account) {
      hasReceivedHello = true;
      app.handleHello(event.data);
    } else {
      location.reload();
    }
  };

  /**
   * @param {number} code
   * @param {string} reason
   */
  const handleRejection = async (code, reason) => {
    const hasExpired = hasReceivedHello;
    hasReceivedHello = false;
    if (code !== CLOSE_SIGNED_OUT) {
      await showRetry(`The gateway closed the connection: ${reason}.`);
    } else if (isEmbedded && hasExpired) {
      await signInByHost().then((newCredentials) => socket.restart(newCredentials), (error) => showRetry(getErrorMessage(error)));
    } else {
      saveValue("sessionStorage", "scope", null);
      await showSignIn(app ? "Your sign-in has ended." : undefined);
    }
  };

  const socket = new Socket(credentials, {
    handleFrame,
    handleRejection,
    handleDisconnect: () => (app ? app.handleDisconnect() : (root.textContent = "Connecting…")),
  });
}

// A link pasted into an open tab changes only the fragment.
addEventListener("popstate", (event) => {
  if (!hasSignInFragment()) return;
  event.stopImmediatePropagation();
  location.reload();
});

const credentials = await resolveCredentials();
if (credentials) connectSocket(credentials);
