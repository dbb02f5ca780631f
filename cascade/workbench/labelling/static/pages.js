// Renders the pages that are shown instead of a task.

const EMPTY_QUEUE_TITLES = {
  test: "No test row is left to label",
  second: "Nobody else has a verdict that you have not seen",
  disputes: "There is no disagreement to settle",
};

const KEY_DESCRIPTIONS = [
  ["1", "The left-hand answer is correct, or the only one is"],
  ["2", "The right-hand answer is correct"],
  ["3", "Both are correct"],
  ["4", "Neither is, or the only one is wrong"],
  ["S", "Skip: leave it unlabelled"],
  ["U", "Undo your latest action; repeat to undo more"],
  ["D", "Highlight the words that differ"],
  ["E", "Switch between formatted and exact text"],
  ["F", "Use the whole window"],
  ["N", "Write a note; it is saved with or without a verdict"],
  ["P", "Show the system prompt and earlier turns"],
  ["T", "Show the tools and the response format"],
  ["← →", "Step through your earlier verdicts"],
  ["↑ ↓", "Scroll the answers together; with Shift, the prompt"],
  ["H", "Search your earlier verdicts and notes"],
  ["Esc", "Back to the queue"],
];

const SPLIT_DESCRIPTIONS = [
  "Calibration (cal) rows are a random sample. They show how often the small model is wrong at " +
    "each level of confidence.",
  "Validation (val) rows prove the guarantee. An unlabelled pair whose answers differ counts as " +
    "a loss, so you can stop at any time.",
  "Test rows are an optional second check, and never change the router.",
];

function renderReviewerPage({ knownReviewers, suggestedReviewer }, onSubmitReviewer) {
  const nameInput = createElement("input.cb-name-input", {
    required: true,
    pattern: ".*\\S.*",
    value: suggestedReviewer,
    placeholder: "Your name",
    "aria-label": "Your name",
    dir: "auto",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    // One person who types their name in another case must not become two reviewers.
    const name = nameInput.value.trim();
    const isSameName = (knownName) => knownName.toLowerCase() === name.toLowerCase();
    onSubmitReviewer(knownReviewers.find(isSameName) ?? name);
  };
  const renderKnownReviewer = (name) =>
    createElement("button", { type: "button", onclick: () => onSubmitReviewer(name) }, name);
  return createElement(
    "form.cb-page.cb-centered",
    { onsubmit },
    renderHeading("Who is labelling?"),
    renderParagraph("Your verdicts are saved under this name. Each reviewer gets different tasks."),
    createElement(
      ".cb-row",
      null,
      nameInput,
      createElement("button.cb-primary", { type: "submit" }, "Start labelling"),
    ),
    knownReviewers.length > 0 &&
      createElement(
        ".cb-row.cb-known-reviewers",
        null,
        createElement("span.cb-muted", null, "Or continue as"),
        knownReviewers.map(renderKnownReviewer),
      ),
  );
}

function renderLeasedQueuePage({ leasedCounts }, onTakeOver) {
  const page = renderMessagePage(
    "The remaining tasks are assigned to other reviewers",
    Object.entries(leasedCounts).map(
      ([reviewer, count]) => `${reviewer} has ${formatCount(count, "task")}, open or in a sheet.`,
    ),
  );
  page.append(createElement("button", { onclick: onTakeOver }, "Take them over"));
  return page;
}

// Falsy entries of `lines` are omitted.
function renderMessagePage(title, lines = []) {
  return createElement(
    ".cb-page.cb-centered",
    null,
    renderHeading(title),
    lines.filter(Boolean).map(renderParagraph),
  );
}

function renderEmptyQueuePage({ certification, recommendations, agreement }, queueName) {
  if (queueName !== "next") return renderMessagePage(EMPTY_QUEUE_TITLES[queueName], agreement);
  if (!certification) return renderMessagePage(recommendations[0]);
  if (certification.missingCalLabelCount) {
    return renderMessagePage("Too few calibration rows are left to label", [
      "Collect more pairs, or find the skipped ones under History.",
      ...recommendations,
    ]);
  }
  const title = certification.canImproveWithLabels
    ? "Only skipped, disputed or incomplete pairs are left"
    : "You can stop: more labels would not certify more";
  return renderMessagePage(title, [
    ...recommendations,
    certification.certified?.hasPositiveSaving &&
      "Export the router, or label test rows for a second check.",
  ]);
}

function renderExportPage({ result, error }) {
  const title = error ? "No router was written" : `Wrote ${result.paths.join(" and ")}`;
  const [summary, ...details] = error ? error.split("\n  ") : result.summaryLines;
  return createElement(
    ".cb-page",
    null,
    renderHeading(title),
    renderParagraph(summary),
    renderList(details),
  );
}

function renderHistoryPage(searchHistory, onOpenTask) {
  const resultList = createElement(".cb-results");
  const searchInput = createElement("input", {
    type: "search",
    placeholder: "Search your verdicts by prompt, answer, note or id, or type skip",
    "aria-label": "Search your verdicts",
    oninput: () => updateResults(),
  });
  const updateResults = async () => {
    const query = searchInput.value;
    const { result, error } = await searchHistory(query);
    if (query !== searchInput.value) return; // the request for the newer query will update the list
    const message =
      error ??
      (result.hasMore
        ? "There are more: narrow the search."
        : !result.entries.length && "None found.");
    setChildren(
      resultList,
      result?.entries.map((entry) => renderHistoryEntry(entry, onOpenTask)),
      message && createElement("p.cb-muted", null, message),
    );
  };
  const openFirstResult = (event) => {
    event.preventDefault();
    resultList.querySelector("button")?.click();
  };
  updateResults();
  return createElement(
    ".cb-page.cb-history",
    null,
    createElement("form", { onsubmit: openFirstResult }, searchInput),
    resultList,
  );
}

function renderHistoryEntry({ promptIndex, question, answers, isSkipped, note }, onOpenTask) {
  const renderAnswer = ({ text, isCorrect }) =>
    createElement(
      "span.cb-correctness",
      { "data-correct": String(isCorrect) },
      isCorrect ? "✓ " : "✗ ",
      createElement("bdi", null, text),
    );
  return createElement(
    "button.cb-result",
    { onclick: () => onOpenTask(promptIndex) },
    createElement(
      "span",
      { dir: "auto" },
      question,
      note && createElement("i.cb-muted", null, ` — ${note}`),
    ),
    answers.length ? answers.map(renderAnswer) : createElement("span.cb-muted", null, isSkipped ? "skipped" : "no verdict"),
  );
}

function renderHelpPage(state) {
  const lines = state ? [...state.agreement, ...state.diagnostics] : [];
  return createElement(
    ".cb-page",
    null,
    renderParagraph(
      "Judge each answer on its own: would you be content to have served it? If the task names " +
        "a value, judge only that value. Sides are shuffled.",
    ),
    createElement(
      ".cb-keys",
      null,
      KEY_DESCRIPTIONS.map(([key, description]) =>
        createElement("div", null, renderKey(key), description),
      ),
    ),
    renderParagraph("With three tiers, 1, 2 and 3 check the correct answers and Enter saves."),
    state?.certification && renderList(SPLIT_DESCRIPTIONS),
    lines.length > 0 && [
      createElement(".cb-caption", null, "About these pairs"),
      renderList(lines),
    ],
  );
}
