// Renders the certified saving and the line of guidance above the task.

function renderMeter({ certified, forecast, confidence, guarantee }) {
  if (!certified) {
    return createElement(
      ".cb-metric",
      null,
      createElement(".cb-caption", null, "Certified now"),
      "Shown once calibration is done and the label budget is set",
    );
  }
  return [
    renderMetric("Certified now", certified),
    createElement(
      ".cb-gauge",
      null,
      createElement(
        ".cb-bar",
        null,
        forecast && renderBar(".cb-optimistic", "Optimistic forecast", forecast.high),
        forecast && renderBar(".cb-expected", "Forecast", forecast.expected),
        renderBar(".cb-certified", "Certified", certified),
      ),
      createElement(".cb-muted", null, `${formatPercent(confidence)} confidence: ${guarantee}`),
    ),
    renderForecast(forecast),
  ];
}

function renderForecast(forecast) {
  const caption = "Likely when done";
  if (!forecast) {
    const heading = createElement(".cb-caption", null, caption);
    return createElement(".cb-metric", null, heading, "Too early to forecast");
  }
  const [low, high] = [forecast.low, forecast.high].map((point) => formatPercent(point.keptShare));
  return renderMetric(caption, forecast.expected, low !== high && ` (${low} to ${high})`);
}

function renderMetric(caption, { keptShare, saving, hasPositiveSaving }, interval) {
  return createElement(
    ".cb-metric",
    null,
    createElement(".cb-caption", null, caption),
    createElement("b", null, formatPercent(keptShare)),
    " kept",
    interval,
    " · ",
    hasPositiveSaving ? [createElement("b", null, formatPercent(saving)), " saved"] : "no saving",
  );
}

function renderBar(selector, caption, { keptShare }) {
  return createElement(selector, {
    style: `width: ${100 * keptShare}%`,
    title: `${caption}: ${formatPercent(keptShare)} kept`,
  });
}

function formatProgress({ certification, recommendations, agreement }, task, queueName) {
  if (task.action === "settle") {
    const sentence = task.isReopened
      ? "You settled this disagreement. Change your verdict, or press Esc."
      : "Reviewers disagree here. Your verdict settles it.";
    return [sentence, ...agreement].join(" ");
  }
  if (task.isReopened) return "You have seen this task before. Give a verdict, or press Esc.";
  if (queueName === "second") return ["Others have judged this task.", ...agreement].join(" ");
  if (queueName === "test") return SPLIT_DESCRIPTIONS[2];
  if (!certification) return recommendations.join(" ");
  const { missingCalLabelCount, minCalLabelCount } = certification;
  if (missingCalLabelCount) {
    return (
      `Calibration (cal): ${minCalLabelCount - missingCalLabelCount} of ${minCalLabelCount} ` +
      "labelled. These random pairs show how far the small model's confidence can be trusted. " +
      "Then come validation (val) pairs, which prove the guarantee."
    );
  }
  const { labelBudget, usedCount } = certification.budget;
  return [
    "Validation (val): each pair counts as a loss until you label it.",
    labelBudget !== null && `Budget: ${usedCount} of ${formatCount(labelBudget, "label")} used.`,
    recommendations[0],
  ]
    .filter(Boolean)
    .join(" ");
}

// Returns why the router cannot be exported, or "" if it can.
function formatExportObstacle({ missingCalLabelCount, certified }) {
  if (missingCalLabelCount) {
    return `Needs ${formatCount(missingCalLabelCount, "more cal label")}`;
  }
  if (!certified) return "Needs a label budget";
  return certified.hasPositiveSaving ? "" : "No saving is certified yet";
}
