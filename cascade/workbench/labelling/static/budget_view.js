// Renders the forms that set and raise the label budget.

// `onSubmitBudget` receives null if the reviewer chooses all validation rows, with no limit.
function renderFirstBudgetPage({ budget, valRowCount }, onSubmitBudget) {
  const { suggestedBudget, suggestedKeptShare } = budget;
  return renderBudgetForm({
    title: "How many validation labels will you give?",
    lines: [
      "Calibration is done. Validation rows prove the guarantee, and each unlabelled pair whose " +
        "answers differ counts as a loss. So Cascade picks the number of rows that certifies " +
        "the most for your labels. You can go on after the budget, and every verdict is kept.",
      `Suggested: ${formatCount(suggestedBudget, "label")}` +
        (suggestedKeptShare ? `, for roughly ${formatPercent(suggestedKeptShare)} kept.` : "."),
    ],
    input: { min: 0, value: suggestedBudget },
    caption: "Set budget",
    onSubmitBudget,
    alternative: createElement(
      "button",
      { type: "button", onclick: () => onSubmitBudget(null) },
      `Use all ${formatCount(valRowCount, "row")}, with no budget`,
    ),
  });
}

function renderRaiseBudgetPage({ certification, recommendations }, onSubmitBudget) {
  const { budget, canImproveWithLabels, certified, valRowCount } = certification;
  const extension =
    budget.extendedRowCount &&
    `from ${valRowCount.toLocaleString("en")} to ${formatCount(budget.extendedRowCount, "row")}`;
  return renderBudgetForm({
    title: canImproveWithLabels
      ? `You have used your budget of ${formatCount(budget.labelBudget, "label")}`
      : "More labels in this validation sample would not certify more",
    lines: [
      canImproveWithLabels && recommendations[1],
      (certified.hasPositiveSaving ? "Export the router, or raise" : "Raise") +
        " the total budget to go on. " +
        (extension
          ? `The sample ${canImproveWithLabels ? "may then grow" : "then grows"} ${extension}. `
          : "") +
        "Every verdict is kept, and so is what is certified now.",
    ],
    input: { min: Math.max(budget.labelBudget, budget.usedCount) + 1, value: budget.suggestedBudget },
    caption: "Raise budget",
    onSubmitBudget,
  });
}

// The input does not take the focus, because a verdict key could still be on its way.
function renderBudgetForm({ title, lines, input, caption, alternative, onSubmitBudget }) {
  const budgetInput = createElement("input", {
    type: "number",
    required: true,
    "aria-label": "Label budget",
    ...input,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmitBudget(budgetInput.valueAsNumber);
  };
  return createElement(
    "form.cb-page.cb-centered",
    { onsubmit },
    renderHeading(title),
    lines.filter(Boolean).map(renderParagraph),
    createElement(
      ".cb-row",
      null,
      budgetInput,
      createElement("button.cb-primary", { type: "submit" }, caption),
      alternative,
    ),
  );
}
