// Renders JSON and tool calls field by field, and highlights the extracted value in a text.

// Every answer has the same rows. Each cell also holds the other answers' values as invisible
// generated content, so that a row has the same height in all of them.
function renderFields(fields, otherFieldLists) {
  const hasJudgedField = fields.some((field) => field.isJudged);
  const renderRow = ({ name, value, differs, isJudged }, index) =>
    createElement(
      ".cb-field",
      { "data-differs": differs, "data-ignored": hasJudgedField && !isJudged },
      createElement("span.cb-field-name", null, name),
      createElement(
        "span.cb-field-value",
        {
          "data-spacer-a": otherFieldLists[0]?.[index].value,
          "data-spacer-b": otherFieldLists[1]?.[index].value,
        },
        createElement(
          "span",
          { dir: "auto" },
          value === null
            ? createElement("i.cb-muted", null, "absent")
            : createElement(isJudged ? "span.cb-extracted" : "span", null, value),
        ),
      ),
    );
  return createElement(".cb-text.cb-fields", null, fields.map(renderRow));
}

// A highlight is left out if formatting has changed how often its text occurs.
function highlightExtractedValue(element, highlights) {
  const content = collectTextNodes(element);
  const spans = highlights.flatMap(({ text, occurrenceIndex, occurrenceCount }) => {
    const matches = [...content.text.matchAll(new RegExp(text.replace(/\W/g, "\\$&"), "g"))];
    const start = matches.length === occurrenceCount && matches[occurrenceIndex]?.index;
    return typeof start === "number" ? [[start, start + text.length]] : [];
  });
  spans.sort((first, second) => first[0] - second[0]);
  wrapSpans(content, spans, "span.cb-extracted");
}

function renderToolsPage({ result, error }) {
  if (error) return renderMessagePage("The tools could not be loaded", [error]);
  const renderTool = ({ name, description, schema }) =>
    createElement(
      ".cb-tool",
      null,
      createElement("div", null, renderHeading(name), description && renderParagraph(description)),
      renderFormattedText(schema),
    );
  return createElement(".cb-page", null, result.tools.map(renderTool));
}
