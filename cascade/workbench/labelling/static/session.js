// Client state: the current task, the preloaded tasks and the unsaved verdicts. No rendering.

const EXPORT_TIMEOUT_MS = 60000;
const NOTE_SAVE_DELAY_MS = 2000;

class Session {
  queueName = "next";
  knownReviewers = null; // set while the widget has to ask who is labelling
  state = null; // the latest SessionState from the kernel
  task = null;
  unsavedCount = 0;
  statusMessage = "";
  actionError = "";
  stateError = "";
  isBusy = false; // the kernel is exporting the router, or loading the task to show
  #onChange;
  #isTaskPinned = false; // the reviewer navigated to `task`, so an empty queue does not close it
  // Sets of prompt indices:
  #completedSinceState = new Set(); // labelled or skipped, but possibly still in `state.tasks`
  #completedSinceRequest = new Set(); // the same, since the last getState request was sent
  #postponed = new Set(); // disputes that the reviewer left for later
  #isRefreshing = false;
  #isRefreshQueued = false;
  // The notes typed in this view, by prompt index. Preloaded tasks may have older ones.
  #typedNotes = new Map();
  #unsavedNoteIndices = new Set();
  #noteTimeoutId;

  constructor(model, onChange) {
    this.#onChange = onChange;
    this.kernel = new KernelClient(model, onChange);
  }

  get reviewer() {
    return this.kernel.reviewer;
  }

  // Uses the reviewer that the notebook names. Otherwise, or with `alwaysAsk`, asks for one.
  async identifyReviewer({ alwaysAsk = false } = {}) {
    const { result, error } = await this.kernel.sendRequest("getReviewers");
    this.stateError = error ?? "";
    if (result?.namedReviewer && !alwaysAsk) this.setReviewer(result.namedReviewer);
    else this.knownReviewers = result?.knownReviewers ?? [];
    this.#onChange();
  }

  setReviewer(reviewer) {
    this.knownReviewers = null;
    if (reviewer === this.reviewer) return this.#onChange();
    this.saveNotes();
    this.#typedNotes.clear();
    this.kernel.reviewer = reviewer;
    this.state = null;
    this.statusMessage = "";
    this.selectQueue("next");
  }

  get note() {
    return this.task ? (this.#typedNotes.get(this.task.promptIndex) ?? this.task.note) : "";
  }

  setNote(note) {
    this.#typedNotes.set(this.task.promptIndex, note);
    this.#unsavedNoteIndices.add(this.task.promptIndex);
    clearTimeout(this.#noteTimeoutId);
    this.#noteTimeoutId = setTimeout(() => this.saveNotes(), NOTE_SAVE_DELAY_MS);
  }

  // A note is an event of its own, so it needs no verdict and changes none.
  saveNotes() {
    clearTimeout(this.#noteTimeoutId);
    const promptIndices = [...this.#unsavedNoteIndices];
    this.#unsavedNoteIndices.clear();
    promptIndices.forEach(async (promptIndex) => {
      const note = this.#typedNotes.get(promptIndex);
      const parameters = { promptIndex, action: "note", labels: [], note };
      const { error } = await this.kernel.sendRequest("recordEvent", parameters);
      if (error && this.#typedNotes.has(promptIndex)) this.#unsavedNoteIndices.add(promptIndex);
      if (error) this.actionError = `The note was not saved. ${error}`;
      else this.statusMessage = "Saved: note";
      this.#onChange();
    });
  }

  get acceptsVerdicts() {
    return Boolean(this.task) && !this.isBusy && !this.kernel.isUnresponsive;
  }

  get isWaitingForTasks() {
    return !this.task && (!this.state?.tasks || this.#completedSinceState.size > 0);
  }

  #selectNextTask() {
    this.#isTaskPinned = false;
    const isPostponed = (task) => this.#postponed.has(task.promptIndex);
    const remaining =
      this.state?.tasks?.filter((task) => !this.#completedSinceState.has(task.promptIndex)) ?? [];
    if (remaining.every(isPostponed)) this.#postponed.clear();
    this.task = remaining.find((task) => !isPostponed(task)) ?? null;
  }

  #pinTask(task) {
    this.task = task;
    this.#isTaskPinned = true;
  }

  // At most one getState request is in flight, and none is sent while a verdict is unsaved, so
  // that saving does not wait behind the statistics that getState computes.
  async refreshState() {
    if (!this.reviewer) return;
    this.#isRefreshQueued = this.#isRefreshing || this.unsavedCount > 0;
    if (this.#isRefreshQueued) return;
    this.#isRefreshing = true;
    this.#completedSinceRequest = new Set();
    const { queueName, reviewer } = this;
    const response = await this.kernel.sendRequest("getState", { queueName });
    this.#isRefreshing = false;
    this.stateError = response.error ?? "";
    if (!response.error && queueName === this.queueName && reviewer === this.reviewer) {
      this.state = response.result;
      this.#completedSinceState = new Set(this.#completedSinceRequest);
      // A visible task is never replaced by another task, only by the end-of-queue page.
      const isTaskObsolete = !this.state.tasks.length && !this.#isTaskPinned && !this.note;
      if (!this.isBusy && (!this.task || isTaskObsolete)) this.#selectNextTask();
    }
    this.#onChange();
    if (this.#isRefreshQueued) this.refreshState();
  }

  selectQueue(queueName) {
    this.queueName = queueName;
    this.task = null;
    if (this.state) this.state = { ...this.state, tasks: null };
    this.#onChange();
    this.refreshState();
  }

  // `correctness` holds one boolean for each visible answer, or is null for a skip.
  // The next task is shown at once. If saving fails, this task is shown again.
  async recordEvent(correctness, description) {
    const { task, note } = this;
    const { promptIndex, answers } = task;
    const labels =
      correctness?.map((isCorrect, position) => [answers[position].index, isCorrect]) ?? [];
    const action = correctness ? task.action : "skip";
    this.#completedSinceState.add(promptIndex);
    this.#completedSinceRequest.add(promptIndex);
    this.unsavedCount++;
    this.actionError = "";
    this.saveNotes();
    this.#selectNextTask();
    this.#onChange();
    const { error } = await this.kernel.sendRequest("recordEvent", {
      promptIndex,
      action,
      labels,
      note,
    });
    this.unsavedCount--;
    this.statusMessage = error ? "" : `Saved: ${description}`;
    if (error) {
      this.actionError = `Not saved. ${error}`;
      this.#pinTask(task);
    }
    this.#onChange();
    this.refreshState();
  }

  // Closes the current task without recording anything. A task from the queue is offered again.
  closeTask() {
    if (!this.task.isReopened) this.#postponed.add(this.task.promptIndex);
    this.#selectNextTask();
    this.#onChange();
  }

  async undoEvent() {
    const response = await this.#loadTask("undoEvent");
    if (response && !response.error)
      this.statusMessage = response.result ? "Undone" : "Nothing to undo";
    this.#onChange();
  }

  // `offset` is -1 for the previous task in the reviewer's history, and 1 for the next one.
  navigateHistory(offset) {
    if (offset > 0 && !this.task?.isReopened) return;
    const promptIndex = this.task?.isReopened ? this.task.promptIndex : null;
    this.#loadTask("navigateHistory", { promptIndex, offset });
  }

  reopenTask(promptIndex) {
    this.#loadTask("reopenTask", { promptIndex });
  }

  // Sends a request whose result is the task to show. Returns null if no request can be sent.
  async #loadTask(method, parameters) {
    if (this.isBusy || this.kernel.isUnresponsive) return null;
    this.isBusy = true;
    this.#onChange();
    const response = await this.kernel.sendRequest(method, parameters);
    this.isBusy = false;
    this.actionError = response.error ?? "";
    if (response.result) this.#pinTask(response.result);
    else if (!this.task || this.task.isReopened) this.#selectNextTask();
    this.#onChange();
    this.refreshState();
    return response;
  }

  searchHistory(query) {
    return this.kernel.sendRequest("searchHistory", { query });
  }

  async exportRouter() {
    this.isBusy = true;
    this.#onChange();
    const response = await this.kernel.sendRequest("exportRouter", {}, EXPORT_TIMEOUT_MS);
    this.isBusy = false;
    this.refreshState();
    return response;
  }

  async takeOverTasks() {
    const { error } = await this.kernel.sendRequest("revokeLeases", { queueName: this.queueName });
    this.actionError = error ?? "";
    this.refreshState();
  }

  getTools() {
    return this.kernel.sendRequest("getTools", { promptIndex: this.task.promptIndex });
  }

  // `labelBudget` is null to use the whole validation set, with no limit.
  async setLabelBudget(labelBudget) {
    const { error } = await this.kernel.sendRequest("setLabelBudget", { labelBudget });
    this.actionError = error ?? "";
    this.refreshState();
  }
}
