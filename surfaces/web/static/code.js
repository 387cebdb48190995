import { createElement, createIcon, createIconButton, setChildren, setMarkup, showToast } from "./dom.js";

// Some grammars are slow on long or unusual input, and the page must stay responsive.
const MAX_HIGHLIGHT_LENGTH = 20_000;

/**
 * Applies syntax highlighting to elements. The highlighter is loaded on first use.
 * @param {Element[]} elements
 * @param {string} language
 */
async function highlightCode(elements, language) {
  if (!language || elements.reduce((length, element) => length + element.textContent.length, 0) > MAX_HIGHLIGHT_LENGTH) return;
  const highlighter = await import("./vendor/highlight.js").then((module) => module.default, () => null);
  if (!highlighter?.getLanguage(language)) return;
  for (const element of elements) {
    setMarkup(element, highlighter.highlight(element.textContent, { language, ignoreIllegals: true }).value);
  }
}

/** @param {string} code */
function createCopyButton(code) {
  const button = createIconButton("copy", "Copy", async () => {
    await navigator.clipboard.writeText(code).then(() => setChildren(button, createIcon("check")), showToast);
    setTimeout(() => setChildren(button, createIcon("copy")), 2000);
  });
  // Browsers offer a clipboard only over https and on loopback.
  return isSecureContext && button;
}

/** @param {string} html Markdown as the gateway rendered it */
export function renderMarkdown(html) {
  const text = createElement("div", { class: "text" });
  setMarkup(text, html);
  for (const scrollable of text.querySelectorAll("pre, table")) scrollable.setAttribute("tabindex", "0");
  for (const code of text.querySelectorAll("pre code")) {
    const block = createElement("div", { class: "code" });
    code.parentElement?.before(block);
    setChildren(block, code.parentElement, createCopyButton(code.textContent));
    void highlightCode([code], code.className.replace("language-", ""));
  }
  return text;
}

/**
 * @param {string} before the "---" line
 * @param {string} after the "+++" line
 */
function formatFileName(before, after) {
  const [from, to] = [before, after].map((line) => line.slice(4).split("\t")[0].replace(/^[ab]\//, ""));
  return from === to || from === "/dev/null" ? to : to === "/dev/null" ? `${from} (deleted)` : `${from} → ${to}`;
}

/** @param {string} diff */
export function renderDiff(diff) {
  const lines = diff.replace(/\n$/, "").split("\n");
  const isFileHeader = (/** @type {number} */ i) => lines[i]?.startsWith("--- ") && lines[i + 1]?.startsWith("+++ ");
  const isOneFile = lines.filter((_, i) => isFileHeader(i)).length === 1;
  // The gateway truncates a long proposal, and the line counts of a truncated diff would be wrong.
  const isComplete = !lines.at(-1)?.startsWith("…");
  const rows = createElement("code");
  /** @type {Element[]} */
  const sources = [];
  const files = [];
  const counts = { added: 0, removed: 0, context: 0 };
  for (const [i, line] of lines.entries()) {
    if (isFileHeader(i - 1)) files.push(formatFileName(lines[i - 1], line));
    const isHeaderLine = isFileHeader(i) || isFileHeader(i - 1);
    if (isHeaderLine || !/^[-+ ]/.test(line)) {
      if (!isHeaderLine || !isOneFile) rows.append(createElement("span", { class: "line heading" }, `${line}\n`));
      continue;
    }
    const change = line[0] === "+" ? "added" : line[0] === "-" ? "removed" : "context";
    const source = createElement("span", {}, line.slice(1));
    counts[change]++;
    sources.push(source);
    rows.append(createElement("span", { class: `line ${change}` }, createElement("span", { class: "sign" }, line[0]), source, "\n"));
  }
  if (isOneFile) void highlightCode(sources, files[0].split(".").pop() ?? "");
  return createElement("figure", { class: "diff" },
    createElement("figcaption", {},
      createElement("span", { class: "name" }, files.length > 1 ? `${files.length} files` : files[0] ?? "Change"),
      isComplete && createElement("span", { class: "plus" }, `+${counts.added}`),
      isComplete && createElement("span", { class: "minus" }, `−${counts.removed}`),
      isComplete && createCopyButton(diff)),
    createElement("pre", { tabindex: 0 }, rows));
}
