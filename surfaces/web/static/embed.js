// <roomgate-room room="launch" token-url="/roomgate-token"> shows a room inside another site.
// The room runs in a frame on the gateway's origin, apart from the site's styles and scripts.

const pageURL = new URL("embed", import.meta.url);

export class RoomgateRoom extends HTMLElement {
  static observedAttributes = ["room", "mode", "token-url"];

  #shadow = this.attachShadow({ mode: "open" });
  /** Holds the session. It is null while the element is disconnected or signed out. @type {HTMLIFrameElement | null} */
  #frame = null;
  /** @type {(() => Promise<string>) | undefined} */
  #getToken;
  #isSignedOut = false;
  #isMounted = false;

  constructor() {
    super();
    const styles = new CSSStyleSheet();
    styles.replaceSync(":host { display: block; height: 36rem } iframe { display: block; width: 100%; height: 100%; border: 0 }");
    this.#shadow.adoptedStyleSheets = [styles];
    // A value that was assigned before this class was defined is an own property, which hides the accessor.
    this.#getToken = this.getToken;
    Reflect.deleteProperty(this, "getToken");
  }

  /** Supplies a fresh token each time it is called. It replaces the token-url attribute. */
  get getToken() {
    return this.#getToken;
  }

  set getToken(getToken) {
    const hasChanged = getToken !== this.#getToken;
    this.#getToken = getToken;
    if (hasChanged || this.#isSignedOut) this.#applyTokenSource();
  }

  /** Ends the session and empties the element, until token-url or getToken is set again. */
  signOut() {
    this.#isSignedOut = true;
    this.#replaceFrame();
  }

  connectedCallback() {
    addEventListener("message", this.#handleMessage);
    this.#isMounted = true;
    this.#replaceFrame();
  }

  disconnectedCallback() {
    removeEventListener("message", this.#handleMessage);
    this.#isMounted = false;
    this.#replaceFrame();
  }

  /**
   * @param {string} name
   * @param {string | null} oldValue
   * @param {string | null} newValue
   */
  attributeChangedCallback(name, oldValue, newValue) {
    if (name !== "token-url") this.#updateFrameURL();
    else if (newValue !== oldValue || this.#isSignedOut) this.#applyTokenSource();
  }

  /** Starts a new session from the changed token source, or signs out if the source was removed. */
  #applyTokenSource() {
    this.#isSignedOut = !this.#getToken && !this.getAttribute("token-url");
    this.#replaceFrame();
  }

  /** Removing a frame discards its content and its pending token request, and its page ends the session. */
  #replaceFrame() {
    this.#frame?.remove();
    this.#frame = null;
    if (!this.#isMounted || this.#isSignedOut) return;
    this.#frame = document.createElement("iframe");
    this.#frame.allow = `clipboard-write ${pageURL.origin}`;
    this.#updateFrameURL();
    this.#shadow.append(this.#frame);
  }

  #updateFrameURL() {
    if (!this.#frame) return;
    const room = this.getAttribute("room") ?? "";
    this.#frame.title = `Room ${room}`;
    this.#frame.src = `${pageURL}?${new URLSearchParams({ mode: this.getAttribute("mode") ?? "" })}#${new URLSearchParams({ room })}`;
  }

  /** @param {MessageEvent} event */
  #handleMessage = async (event) => {
    const frame = this.#frame;
    if (!frame || event.source !== frame.contentWindow || event.origin !== pageURL.origin || event.data?.roomgate !== "token-request") return;
    const response = await this.#fetchToken().then((token) => ({ token }), () => ({ error: "This site could not sign you in." }));
    frame.contentWindow?.postMessage({ roomgate: "token", ...response }, pageURL.origin);
  };

  /** @returns {Promise<string>} empty only if there is no token source, which makes the page use the gateway's cookie */
  async #fetchToken() {
    const url = this.getAttribute("token-url");
    if (!this.#getToken && !url) return "";
    const token = this.#getToken ? await this.#getToken() : await requestToken(url ?? "");
    if (!token) throw new Error("the token source returned an empty token");
    return token;
  }
}

/** @param {string} url */
async function requestToken(url) {
  const response = await fetch(url, { method: "POST" });
  if (!response.ok) throw new Error(`token-url answered ${response.status}`);
  return (await response.text()).trim();
}

if (!customElements.get("roomgate-room")) customElements.define("roomgate-room", RoomgateRoom);
