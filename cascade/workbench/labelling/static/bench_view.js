// The widget's layout. It renders the state of a Controller and calls its actions.

const CAPTION_BY_QUEUE_NAME = {
  next: "Queue",
  test: "Test rows",
  second: "Second opinion",
  disputes: "Disagreements",
};

class BenchView {
  content = new ContentView();
  #controller;
  #session;
  #dependenciesByElement = new Map();
  #layoutKey = null;
  #tabs = createElement("nav.cb-tabs");
  #meter = createElement(".cb-meter");
  #progress = createElement(".cb-progress");
  #alert = createElement(".cb-alert", { role: "alert" });
  #verdicts = createElement(".cb-verdicts");
  #toolbar = createElement(".cb-toolbar");
  #status = createElement("span.cb-status", { role: "status" });

  constructor(controller) {
    this.#controller = controller;
    this.#session = controller.session;
    this.noteInput = createElement("input.cb-note", {
      placeholder: "Note (N)",
      "aria-label": "Note",
      dir: "auto",
      oninput: () => this.#session.setNote(this.noteInput.value),
      onblur: () => this.#session.saveNotes(),
    });
    const keyboardStatus = createElement(
      "span.cb-keyboard-status",
      null,
      createElement("span.cb-keyboard-enabled", null, "● Keys are on"),
      createElement("span.cb-keyboard-typing", null, "Typing: Enter or Esc turns the keys back on"),
      createElement("span.cb-keyboard-disabled", null, "Click here to use the keys"),
    );
    // The two "ignore" classes stop MathJax from typesetting the text, and the data attribute
    // disables JupyterLab's keyboard shortcuts inside the widget.
    this.root = createElement(
      ".cb-bench.tex2jax_ignore.mathjax_ignore",
      { tabindex: 0, "data-lm-suppress-shortcuts": "true" },
      this.#tabs,
      this.#meter,
      this.#progress,
      this.#alert,
      this.content.element,
      this.#verdicts,
      createElement(".cb-row", null, this.#toolbar, this.noteInput),
      createElement("footer", null, this.#status, keyboardStatus),
    );
    // Keep the focus on the root. A focused button would lose the focus when it is rendered
    // again, and the widget would stop receiving key events.
    this.root.addEventListener("mousedown", (event) => {
      if (!event.target.closest("button")) return;
      event.preventDefault();
      this.focusRoot();
    });
  }

  focusRoot() {
    this.root.focus({ preventScroll: true });
  }

  focusNote() {
    this.noteInput.focus({ preventScroll: true });
  }

  // A popover is in the top layer. `position: fixed` alone would be clipped by the notebook.
  setFullWindow(isFullWindow) {
    const { root } = this;
    // The cell keeps its height, so that the notebook behind the popover does not scroll.
    root.parentElement.style.minHeight = isFullWindow ? `${root.offsetHeight}px` : "";
    root.popover = isFullWindow ? "manual" : null;
    if (isFullWindow) root.showPopover();
    else this.#scrollIntoView();
    this.focusRoot();
  }

  #scrollIntoView() {
    runAfterPaint(() => this.root.scrollIntoView({ block: "nearest" }));
  }

  render() {
    const { page, visibleTask: task, showDiff, showContext } = this.#controller;
    const { showExactText, isFullWindow } = this.#controller;
    const { state, queueName, isBusy, kernel, acceptsVerdicts } = this.#session;
    const { reviewer, knownReviewers } = this.#session;
    const certification = state?.certification;
    const isEnabled = Boolean(task) && acceptsVerdicts;
    const correctnessKey = task?.answers.map((answer) => answer.isCorrect).join();
    const emptyPageKey = knownReviewers ?? (!page && !task && this.#getEmptyPageKey());
    const exportObstacle = certification && formatExportObstacle(certification);
    const canExport = exportObstacle === "" && !isBusy && !kernel.isUnresponsive;
    const hasFormatting = Boolean(
      task?.answers.some((answer) => answer.formatted || answer.fields),
    );

    this.root.classList.toggle("cb-needs-reviewer", Boolean(knownReviewers) || !reviewer);
    this.#updateElement(
      this.#tabs,
      [queueName, page?.name, state?.disputeCount, exportObstacle, canExport, reviewer],
      () => this.#renderTabs({ exportObstacle, canExport }),
    );
    this.#updateElement(
      this.#meter,
      [JSON.stringify(certification)],
      () => certification && renderMeter(certification),
    );
    this.#updateElement(
      this.content.element,
      [page, task, correctnessKey, emptyPageKey, showDiff, showContext, showExactText],
      () => this.#renderContent(task),
      (children) => this.content.show(children, task, { showContext }),
    );
    this.#updateElement(
      this.#verdicts,
      [task?.answers.length, task?.usesCheckboxes && task, correctnessKey, isEnabled, page],
      () => this.#renderVerdicts(task, isEnabled),
    );
    this.#updateElement(
      this.#toolbar,
      [isEnabled, showDiff, showExactText, hasFormatting, isFullWindow],
      () => this.#renderToolbar(isEnabled, hasFormatting),
    );
    this.#updateText(this.#progress, task && state && formatProgress(state, task, queueName));
    this.#updateText(this.#alert, this.#formatAlert());
    this.#updateText(this.#status, this.#formatStatus());
    this.#updateNoteInput(task);
    // Scroll to the widget when it first has content, and whenever its height changes.
    const layoutKey = knownReviewers ? "reviewer" : state && `tall: ${this.content.isTall}`;
    if (layoutKey && layoutKey !== this.#layoutKey) this.#scrollIntoView();
    this.#layoutKey = layoutKey;
  }

  // Replaces the children of `element` only if one of `dependencies` has changed, which preserves
  // scroll positions, text selections and typed input.
  #updateElement(element, dependencies, renderChildren, showChildren) {
    const previous = this.#dependenciesByElement.get(element);
    if (previous?.every((dependency, index) => dependency === dependencies[index])) return;
    this.#dependenciesByElement.set(element, dependencies);
    if (element.contains(document.activeElement)) this.focusRoot();
    if (showChildren) showChildren(renderChildren());
    else setChildren(element, renderChildren());
  }

  #updateText(element, text) {
    this.#updateElement(element, [text], () => text);
  }

  #updateNoteInput(task) {
    if (!task && document.activeElement === this.noteInput) this.focusRoot();
    this.noteInput.toggleAttribute("disabled", !task);
    // An input element cannot hold a line break, which a note from a sheet may have.
    const note = task ? this.#session.note.replaceAll("\n", " ") : "";
    if (this.noteInput.value !== note) this.noteInput.value = note;
  }

  // Returns a value that changes whenever the page for an empty queue has to be rendered again.
  #getEmptyPageKey() {
    const { state, queueName, isWaitingForTasks } = this.#session;
    if (isWaitingForTasks) return "waiting";
    // Other changes of the state must not reset a number that is being typed.
    const budget = this.#offersBudget() && state.certification.budget;
    return JSON.stringify(budget ? [budget, state.leasedCounts] : [state, queueName]);
  }

  #offersBudget() {
    const { state, queueName } = this.#session;
    return queueName === "next" && Boolean(state.certification?.budget.suggestedBudget);
  }

  #renderContent(task) {
    const controller = this.#controller;
    const session = this.#session;
    const { page, showDiff, showContext, showExactText, suggestedReviewer } = controller;
    const { knownReviewers } = session;
    if (knownReviewers) {
      const element = renderReviewerPage({ knownReviewers, suggestedReviewer }, (reviewer) =>
        controller.setReviewer(reviewer),
      );
      runAfterPaint(() => {
        if (document.activeElement?.isContentEditable) return; // the user is editing a cell
        element.querySelector("input").focus({ preventScroll: true });
        element.querySelector("input").select();
      });
      return element;
    }
    if (page) return page.element;
    if (task) {
      return [
        renderPrompt(task, {
          showContext,
          onToggleContext: () => controller.toggleContext(),
          onShowTools: () => controller.toggleTools(),
        }),
        renderAnswers(task, {
          showDiff,
          showExactText,
          onToggleAnswer: (position) => controller.toggleAnswer(position),
        }),
      ];
    }
    if (session.isWaitingForTasks) {
      return createElement(".cb-page.cb-centered.cb-muted", null, "Waiting for the kernel…");
    }
    if (Object.keys(session.state.leasedCounts).length) {
      return renderLeasedQueuePage(session.state, () => session.takeOverTasks());
    }
    if (this.#offersBudget()) {
      const { certification } = session.state;
      const onSubmitBudget = (labelBudget) => session.setLabelBudget(labelBudget);
      return certification.budget.isUndecided
        ? renderFirstBudgetPage(certification, onSubmitBudget)
        : renderRaiseBudgetPage(session.state, onSubmitBudget);
    }
    return renderEmptyQueuePage(session.state, session.queueName);
  }

  #renderTabs({ exportObstacle, canExport }) {
    const controller = this.#controller;
    const { state, reviewer, queueName: selectedQueueName } = this.#session;
    const hasCertification = Boolean(state?.certification);
    const renderTab = (caption, isSelected, onclick, badgeCount) =>
      createElement(
        "button.cb-tab",
        { "aria-current": isSelected, onclick },
        caption,
        badgeCount && createElement("span.cb-badge", null, `${badgeCount}`),
      );
    const queueTabs = Object.entries(CAPTION_BY_QUEUE_NAME)
      .filter(([queueName]) => hasCertification || queueName !== "test")
      .map(([queueName, caption]) =>
        renderTab(
          caption,
          !controller.page && queueName === selectedQueueName,
          () => controller.selectQueue(queueName),
          queueName === "disputes" && state?.disputeCount,
        ),
      );
    return [
      queueTabs,
      renderTab("History", controller.page?.name === "history", () => controller.openHistory()),
      state?.isDemo && createElement("span.cb-demo", null, "Demo data"),
      createElement(
        "button.cb-reviewer",
        {
          title: "Change the reviewer",
          onclick: () => this.#session.identifyReviewer({ alwaysAsk: true }),
        },
        "Labelling as",
        createElement("b", { dir: "auto" }, reviewer),
      ),
      hasCertification &&
        createElement(
          "button.cb-primary",
          { disabled: !canExport, onclick: () => controller.exportRouter() },
          "Export router",
          exportObstacle && createElement("small", null, exportObstacle),
        ),
    ];
  }

  #renderVerdicts(task, isEnabled) {
    const controller = this.#controller;
    if (controller.page) return renderButton("Esc", "Back", () => controller.closePage());
    if (!task) return null;
    return listVerdicts(task).map((verdict) => {
      const [key] = verdict.keys;
      return renderButton(
        key.length > 1 ? key : key.toUpperCase(),
        verdict.caption,
        (event) => controller.submitVerdict(event, verdict),
        { disabled: !isEnabled || verdict.isDisabled },
      );
    });
  }

  #renderToolbar(isEnabled, hasFormatting) {
    const controller = this.#controller;
    return [
      renderButton("S", "Skip", (event) => controller.skipTask(event), { disabled: !isEnabled }),
      renderButton("U", "Undo", () => controller.undoEvent()),
      renderButton("←", "Previous", () => controller.navigateHistory(-1)),
      renderButton("D", "Diff", () => controller.toggleDiff(), {
        "aria-pressed": String(controller.showDiff),
      }),
      renderButton("E", "Exact text", () => controller.toggleExactText(), {
        "aria-pressed": String(controller.showExactText),
        disabled: !hasFormatting,
      }),
      renderButton("F", "Full window", () => controller.toggleFullWindow(), {
        "aria-pressed": String(controller.isFullWindow),
      }),
      renderButton("?", "Help", () => controller.toggleHelp()),
    ];
  }

  #formatAlert() {
    const { kernel, unsavedCount, actionError, stateError } = this.#session;
    if (!kernel.isUnresponsive) return actionError || stateError;
    return [
      "The kernel is not responding, so no verdict is accepted.",
      unsavedCount && `Not confirmed as saved: your last ${formatCount(unsavedCount, "verdict")}.`,
      "If the kernel is busy, wait. If it died or was restarted, run the notebook's cells again.",
      "Labelling resumes after the last saved verdict.",
    ]
      .filter(Boolean)
      .join(" ");
  }

  #formatStatus() {
    const { unsavedCount, statusMessage, state, kernel } = this.#session;
    const unsavedStatus = kernel.isUnresponsive ? "Not saved" : "Saving…";
    return [
      state && `${formatCount(state.verdictCount, "verdict")} by ${this.#session.reviewer}`,
      unsavedCount ? unsavedStatus : statusMessage,
      this.#controller.warning,
    ]
      .filter(Boolean)
      .join(" · ");
  }
}

function renderButton(key, caption, onclick, attributes) {
  return createElement("button", { onclick, ...attributes }, renderKey(key), caption);
}
