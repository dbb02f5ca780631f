// The area that shows a task or a page. It chooses the layout, and manages the scrolling.

const LONG_TEXT_LENGTH = 400;
const LONG_TEXT_LINE_COUNT = 5;
const SHORT_FIELD_COUNT = 3;
const PROMPT_PANE_SELECTOR = ".cb-context, .cb-question";
const ANSWER_PANE_SELECTOR = ".cb-answer .cb-text";
const TEXT_PANE_SELECTOR = `${ANSWER_PANE_SELECTOR}, .cb-question`;
const OVERFLOW_TOLERANCE_PX = 12; // a pane's bottom padding is not hidden text

class ContentView {
  element = createElement(".cb-content");
  isTall = false; // never reset, so that the buttons below the content move only once
  #task = null; // the task that was last shown, even if a page has since replaced it
  #scrollFractions = []; // of its text panes

  constructor() {
    const updateHints = () => this.#updateOverflowHints();
    this.element.addEventListener("scroll", updateHints, { capture: true, passive: true });
    new ResizeObserver(updateHints).observe(this.element);
    this.element.addEventListener("click", ({ target }) => {
      const pane = target.closest(".cb-overflow-hint")?.previousElementSibling;
      pane?.scrollBy(0, SCROLL_DISTANCE_BY_KEY.PageDown * pane.clientHeight);
    });
  }

  // Replaces the content. If `task` was also the last one shown, its panes keep their position.
  show(children, task, { showContext }) {
    const previousPanes = this.#findPanes(TEXT_PANE_SELECTOR);
    if (previousPanes.length && (!task || task === this.#task)) {
      this.#scrollFractions = previousPanes.map((pane) => pane.scrollTop / pane.scrollHeight);
    }
    const hasLongAnswer = Boolean(task?.answers.some(isLongAnswer));
    const hasLongPrompt = Boolean(task && isLongText(task.lastTurns.flat().join("\n")));
    this.isTall ||= hasLongAnswer || hasLongPrompt;
    this.element.classList.toggle("cb-tall", this.isTall);
    this.element.classList.toggle(
      "cb-columns",
      hasLongAnswer && (hasLongPrompt || showContext) && task.answers.length < 3,
    );
    setChildren(this.element, children);
    if (task && task === this.#task) {
      for (const [index, pane] of this.#findPanes(TEXT_PANE_SELECTOR).entries()) {
        pane.scrollTop = Math.round(this.#scrollFractions[index] * pane.scrollHeight);
      }
    }
    this.#task = task ?? this.#task;
    this.#updateOverflowHints();
  }

  // Scrolls all overflowing answers together by `distance` times their height. If none overflows,
  // or with `scrollsPrompt`, scrolls the prompt or the page.
  scrollText(distance, { scrollsPrompt }) {
    const findOverflowing = (selector) =>
      this.#findPanes(selector).filter((pane) => pane.scrollHeight > pane.clientHeight);
    const answers = scrollsPrompt ? [] : findOverflowing(ANSWER_PANE_SELECTOR);
    const panes = answers.length ? answers : findOverflowing(`${PROMPT_PANE_SELECTOR}, .cb-page`);
    for (const pane of panes) pane.scrollBy(0, distance * pane.clientHeight);
  }

  #findPanes(selector) {
    return [...this.element.querySelectorAll(selector)];
  }

  #updateOverflowHints() {
    for (const pane of this.#findPanes(`${PROMPT_PANE_SELECTOR}, ${ANSWER_PANE_SELECTOR}`)) {
      const hiddenHeight = pane.scrollHeight - pane.clientHeight - pane.scrollTop;
      pane.toggleAttribute("data-overflows", hiddenHeight > OVERFLOW_TOLERANCE_PX);
    }
  }
}

function isLongText(text) {
  return text.length > LONG_TEXT_LENGTH || text.split("\n").length > LONG_TEXT_LINE_COUNT;
}

// Formatting can expand one line of JSON to many, and an extracted value takes a line of its own.
function isLongAnswer({ text, formatted, fields, judgedValue }) {
  if (judgedValue || fields?.length > SHORT_FIELD_COUNT) return true;
  return isLongText(text) || Boolean(formatted && isLongText(formatted.flat(Infinity).join("")));
}
