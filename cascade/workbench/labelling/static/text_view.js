// Renders a prompt or an answer, either verbatim or formatted, and highlights differences.

const FENCED_CODE_PATTERN = /^ {0,3}```[^]*?(?:\n {0,3}```[^\n]*\n?|$(?![^]))/gm;
const UNFENCED_CODE_PATTERN = /^(?:\t| {2,})[^\s*\-\d]|^\s*[{[]\s*["{[]|[{};]\n/m;

// Any other tag becomes a span. No element gets an attribute from the text.
const FORMATTED_TAG_PATTERN = /^(?:p|div|h[1-6]|[uo]l|li|pre|code|em|strong|hr|blockquote|table|thead|tbody|t[rhd])$/;
const BLOCK_SELECTOR = "p, div, h1, h2, h3, h4, h5, h6, pre, th, td, .cb-marker";

// `nodes` is the result of `format_text` in formatting.py.
function renderFormattedText(nodes) {
  const renderNode = (node) => {
    if (typeof node === "string") return node;
    const [tag, children, style] = node;
    const selector = (FORMATTED_TAG_PATTERN.test(tag) ? tag : "span") + (style && `.cb-${style}`);
    return createElement(selector, null, children.map(renderNode));
  };
  return createElement(".cb-text.cb-formatted", { dir: "auto" }, nodes.map(renderNode));
}

// Renders `text` verbatim, with code in a monospace block.
function renderText(text) {
  const container = createElement(".cb-text", { dir: "auto" });
  const appendBlock = (selector, start, end) => {
    if (start < end) container.append(createElement(selector, null, text.slice(start, end)));
  };
  let offset = 0;
  for (const match of text.matchAll(FENCED_CODE_PATTERN)) {
    appendBlock(".cb-prose", offset, match.index);
    offset = match.index + match[0].length;
    appendBlock(".cb-code", match.index, offset);
  }
  const isUnfencedCode = offset === 0 && UNFENCED_CODE_PATTERN.test(text);
  appendBlock(isUnfencedCode ? ".cb-code" : ".cb-prose", offset, text.length);
  if (!text) container.append(createElement("span.cb-muted", null, "(empty)"));
  return container;
}

// Wraps in <mark> elements the words in which the texts of `elements` differ.
function highlightDifferences(elements) {
  const contents = elements.map(collectTextNodes);
  const spansByPosition = findDifferingSpans(contents.map(({ text }) => text));
  for (const [position, content] of contents.entries()) {
    wrapSpans(content, spansByPosition[position], "mark");
  }
}

// Wraps the sorted `spans` of a result of `collectTextNodes` in elements that match `selector`.
function wrapSpans({ text, startByNode }, spans, selector) {
  for (const [node, start] of startByNode) {
    node.replaceWith(highlightSpans(text, start, start + node.length, spans, selector));
  }
}

// Returns the text of `element` with a line break between blocks, and each text node's offset.
function collectTextNodes(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const startByNode = new Map();
  let text = "";
  let previousBlock = null;
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const block = node.parentElement.closest(BLOCK_SELECTOR);
    if (block !== previousBlock) text += "\n";
    previousBlock = block;
    startByNode.set(node, text.length);
    text += node.data;
  }
  return { text, startByNode };
}

// Returns text[start:end] as a fragment in which the parts inside `spans` are elements.
function highlightSpans(text, start, end, spans, selector) {
  const fragment = document.createDocumentFragment();
  let offset = start;
  for (const [spanStart, spanEnd] of spans) {
    const markStart = Math.max(spanStart, offset);
    const markEnd = Math.min(spanEnd, end);
    if (markStart >= markEnd) continue;
    fragment.append(
      text.slice(offset, markStart),
      createElement(selector, null, text.slice(markStart, markEnd)),
    );
    offset = markEnd;
  }
  fragment.append(text.slice(offset, end));
  return fragment;
}
