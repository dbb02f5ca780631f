// Renders one task: its prompt and its answers. Also defines the verdicts that a task allows.

const POSITION_NAMES_BY_ANSWER_COUNT = {
  1: ["Answer"],
  2: ["Left", "Right"],
  3: ["Left", "Middle", "Right"],
};
const SYSTEM_PROMPT_PREVIEW_LENGTH = 400;
const SHORT_ANSWER_LENGTH = 80;

// Each verdict has its `keys`, its button `caption`, and `correctness`: one boolean per answer.
// With `usesCheckboxes`, the keys 1 to 3 toggle the checkboxes and Enter saves them.
function listVerdicts(task) {
  if (task.usesCheckboxes) return listCheckboxVerdicts(task);
  if (task.answers.length === 1) {
    return [
      { keys: ["1", "3"], caption: "Correct", correctness: [true] },
      { keys: ["4", "0"], caption: "Wrong", correctness: [false] },
    ];
  }
  return [
    { keys: ["1"], caption: "Left is correct", correctness: [true, false] },
    { keys: ["2"], caption: "Right is correct", correctness: [false, true] },
    { keys: ["3"], caption: "Both correct", correctness: [true, true] },
    { keys: ["4", "0"], caption: "Neither", correctness: [false, false] },
  ];
}

function listCheckboxVerdicts(task) {
  const checked = getCorrectness(task);
  return [
    {
      keys: ["Enter"],
      caption: "Checked are correct",
      correctness: checked,
      isDisabled: !checked.includes(true),
    },
    { keys: ["a"], caption: "All correct", correctness: checked.map(() => true) },
    { keys: ["4", "0"], caption: "None correct", correctness: checked.map(() => false) },
  ];
}

function getCorrectness(task) {
  return task.answers.map((answer) => Boolean(answer.isCorrect));
}

function renderTurn([role, text], { showRole }) {
  return createElement(
    ".cb-turn",
    null,
    showRole && createElement(".cb-caption", null, role),
    renderText(text),
  );
}

// The context of a task is its system prompt and its earlier turns.
function renderContext({ systemPrompt, earlierTurns }, { showContext, onToggleContext }) {
  if (!systemPrompt && !earlierTurns.length) return null;
  const collapsedCaption = earlierTurns.length
    ? formatCount(earlierTurns.length, "earlier turn")
    : "System prompt";
  const preview = !showContext && systemPrompt?.slice(0, SYSTEM_PROMPT_PREVIEW_LENGTH);
  const turns = systemPrompt ? [["system", systemPrompt], ...earlierTurns] : earlierTurns;
  return [
    createElement(
      "button.cb-context-toggle",
      { onclick: onToggleContext, "aria-expanded": String(showContext) },
      createElement("span.cb-system-prompt", { dir: "auto" }, preview),
      createElement("span", null, showContext ? "Hide context" : collapsedCaption),
      renderKey("P"),
    ),
    showContext &&
      createElement(
        ".cb-context",
        null,
        turns.map((turn) => renderTurn(turn, { showRole: true })),
      ),
    showContext && renderOverflowHint("The context continues", "⇧ ↓"),
  ];
}

// ContentView shows this hint while the preceding element has more text below its visible part.
function renderOverflowHint(caption, key) {
  return createElement("button.cb-overflow-hint", { tabindex: -1 }, caption, renderKey(key));
}

function renderPrompt(task, { onShowTools, ...contextOptions }) {
  const { lastTurns, reference, reviewerNotes, judgedPart, hasTools } = task;
  return createElement(
    "section.cb-prompt",
    { "aria-label": "Prompt" },
    renderContext(task, contextOptions),
    createElement(
      ".cb-question",
      null,
      lastTurns.map((turn) => renderTurn(turn, { showRole: lastTurns.length > 1 })),
    ),
    renderOverflowHint("The prompt continues", "⇧ ↓"),
    reference &&
      createElement(
        ".cb-reference",
        null,
        renderTurn(["reference", reference], { showRole: true }),
      ),
    (judgedPart || hasTools) &&
      createElement(
        ".cb-prompt-footer",
        null,
        judgedPart && renderJudgedPart(judgedPart),
        hasTools &&
          createElement("button.cb-tools-toggle", { onclick: onShowTools }, "Tools", renderKey("T")),
      ),
    reviewerNotes.map((note) => createElement(".cb-reviewer-note", { dir: "auto" }, note)),
  );
}

// `judgedPart` has field names and patterns between backticks.
function renderJudgedPart(judgedPart) {
  const parts = judgedPart
    .split("`")
    .map((part, index) => (index % 2 ? createElement("code", null, part) : part));
  return createElement(
    ".cb-judged-part",
    null,
    createElement("b", null, "Judge only ", parts, "."),
    " The rest of each answer does not count.",
  );
}

function renderAnswers(task, { showDiff, showExactText, onToggleAnswer }) {
  const texts = task.answers.map((answer) => answer.text);
  const showsFields = (answer) => Boolean(answer.fields) && !showExactText;
  const textElements = task.answers.map((answer) => {
    const { text, formatted, fields, highlights } = answer;
    if (showsFields(answer)) {
      const others = task.answers.filter((other) => other !== answer && other.fields);
      return renderFields(
        fields,
        others.map((other) => other.fields),
      );
    }
    const element = formatted && !showExactText ? renderFormattedText(formatted) : renderText(text);
    if (highlights.length) highlightExtractedValue(element, highlights);
    return element;
  });
  if (showDiff) highlightDifferences(textElements);
  const cards = task.answers.map(({ isCorrect, votes, judgedValue }, position) => {
    const caption = task.hasIdenticalAnswers
      ? `Same ${task.judgedPart ? "value" : "answer"} from each model`
      : POSITION_NAMES_BY_ANSWER_COUNT[texts.length][position];
    const indicator =
      task.usesCheckboxes
        ? renderCheckbox(position, isCorrect, onToggleAnswer)
        : isCorrect !== null &&
          createElement("span.cb-correctness", null, isCorrect ? "✓ correct" : "✗ wrong");
    return createElement(
      "article.cb-answer",
      { "data-correct": String(isCorrect) },
      createElement(
        "header",
        null,
        createElement("span.cb-caption", null, caption),
        votes && createElement("span.cb-votes", null, votes),
        indicator,
      ),
      judgedValue !== null &&
        createElement(".cb-judged-value", { dir: "auto" }, judgedValue),
      textElements[position],
      renderOverflowHint("The answer continues", "↓"),
    );
  });
  const areShort = task.answers.every(
    ({ text, formatted, fields, judgedValue }) =>
      text.length < SHORT_ANSWER_LENGTH &&
      !text.includes("\n") &&
      !(formatted || fields || judgedValue),
  );
  return createElement(areShort ? ".cb-answers.cb-short" : ".cb-answers", null, cards);
}

function renderCheckbox(position, isChecked, onToggle) {
  return createElement(
    "button.cb-checkbox",
    { onclick: () => onToggle(position), "aria-pressed": String(Boolean(isChecked)) },
    renderKey(String(position + 1)),
    isChecked ? "✓ correct" : "check if correct",
  );
}
