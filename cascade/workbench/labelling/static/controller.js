// The view state, and the actions that the buttons and keys trigger.

const REVIEWER_STORAGE_KEY = "cascade-reviewer";

class Controller {
  page = null; // {name, element}: a page that is shown instead of the task
  visibleTask = null;
  warning = "";
  showDiff = false;
  showContext = false;
  showExactText = false;
  isFullWindow = false;
  #paintTime = Infinity; // when `visibleTask` was first painted, on the performance.now() clock

  constructor(model) {
    this.session = new Session(model, () => this.#updateView());
    this.view = new BenchView(this);
    this.#updateView();
  }

  #updateView() {
    const task = this.page || this.session.knownReviewers ? null : this.session.task;
    if (task !== this.visibleTask) this.#setVisibleTask(task);
    this.view.render();
  }

  // `data-painted-prompt` exposes the paint to the browser tests and the latency benchmark.
  #setVisibleTask(task) {
    const { dataset } = this.view.root;
    this.visibleTask = task;
    this.#paintTime = Infinity;
    delete dataset.paintedPrompt;
    if (!task) return;
    runAfterPaint(() => {
      if (task !== this.visibleTask) return;
      this.#paintTime = performance.now();
      dataset.paintedPrompt = task.promptIndex;
    });
  }

  // Returns whether `event` may label the visible task. Input from before the task was painted,
  // and the second click of a double click, were meant for the previous task and are ignored.
  #acceptInput(event) {
    if (!this.visibleTask || !this.session.acceptsVerdicts) return false;
    const isPremature = event.timeStamp < this.#paintTime || event.detail > 1;
    this.warning = isPremature ? "Ignored a verdict that came before its task was visible" : "";
    if (isPremature) this.#updateView();
    return !isPremature;
  }

  submitVerdict(event, { correctness, caption, isDisabled }) {
    if (isDisabled || !this.#acceptInput(event)) return;
    this.session.recordEvent(correctness, caption.toLowerCase());
  }

  skipTask(event) {
    if (!this.#acceptInput(event)) return;
    const { isReopened, action } = this.session.task;
    if (isReopened || action === "settle") this.session.closeTask();
    else this.session.recordEvent(null, "skipped");
  }

  // The name that was last entered in this browser is only a suggestion: browsers are shared too.
  get suggestedReviewer() {
    return this.session.reviewer || (localStorage.getItem(REVIEWER_STORAGE_KEY) ?? "");
  }

  setReviewer(reviewer) {
    localStorage.setItem(REVIEWER_STORAGE_KEY, reviewer);
    this.page = null;
    this.session.setReviewer(reviewer);
    this.view.focusRoot();
  }

  toggleAnswer(position) {
    const answer = this.session.task.answers[position];
    if (!answer) return;
    answer.isCorrect = answer.isCorrect ? null : true;
    this.#updateView();
  }

  toggleDiff() {
    this.showDiff = !this.showDiff;
    this.#updateView();
  }

  toggleContext() {
    this.showContext = !this.showContext;
    this.#updateView();
  }

  toggleExactText() {
    this.showExactText = !this.showExactText;
    this.#updateView();
  }

  toggleFullWindow() {
    this.isFullWindow = !this.isFullWindow;
    this.view.setFullWindow(this.isFullWindow);
    this.#updateView();
  }

  selectQueue(queueName) {
    this.page = null;
    this.session.selectQueue(queueName);
  }

  undoEvent() {
    this.page = null;
    this.session.undoEvent();
  }

  navigateHistory(offset) {
    this.closePage();
    this.session.navigateHistory(offset);
  }

  #openPage(name, element) {
    this.page = { name, element };
    this.#updateView();
  }

  closePage() {
    this.page = null;
    this.#updateView();
  }

  toggleHelp() {
    if (this.page?.name === "help") this.closePage();
    else this.#openPage("help", renderHelpPage(this.session.state));
  }

  async toggleTools() {
    if (this.page?.name === "tools") return this.closePage();
    const { task } = this.session;
    if (!task?.hasTools) return;
    const response = await this.session.getTools();
    if (task === this.session.task) this.#openPage("tools", renderToolsPage(response));
  }

  openHistory() {
    const reopenTask = (promptIndex) => {
      this.page = null;
      this.session.reopenTask(promptIndex);
    };
    const element = renderHistoryPage((query) => this.session.searchHistory(query), reopenTask);
    this.#openPage("history", element);
    element.querySelector("input").focus({ preventScroll: true });
  }

  async exportRouter() {
    this.#openPage("export", renderMessagePage("Fitting the router…"));
    this.#openPage("export", renderExportPage(await this.session.exportRouter()));
  }

  returnToQueue() {
    this.view.focusRoot();
    if (this.page) this.closePage();
    else if (this.session.task?.isReopened) this.session.closeTask();
    else if (this.isFullWindow) this.toggleFullWindow();
  }
}
