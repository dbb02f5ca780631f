// DOM and formatting helpers. Elements are built from nodes, so no string is ever parsed as HTML.

// `selector` is "tag.class1.class2", where the tag defaults to div. Properties named "on..." are
// event handlers. The others are attributes, which are omitted if null, undefined or false.
function createElement(selector, properties, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName || "div");
  element.classList.add(...classNames);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  setChildren(element, ...children);
  return element;
}

// Nested arrays are flattened and falsy children are dropped, so `condition && node` is a child.
function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(2).filter(Boolean));
}

const runAfterPaint = (callback) => requestAnimationFrame(() => setTimeout(callback));
const renderKey = (key) => createElement("kbd", null, key);
const renderParagraph = (text) => createElement("p", null, text);
const renderHeading = (text) => createElement("h3", null, text);
const renderList = (lines) =>
  createElement(
    "ul",
    null,
    lines.map((line) => createElement("li", null, line)),
  );
// Rounds like Python, because the kernel's sentences repeat some of the same figures.
const formatPercent = (proportion) =>
  `${(100 * proportion).toLocaleString("en", { maximumFractionDigits: 0, roundingMode: "halfEven" })}%`;
const formatCount = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
