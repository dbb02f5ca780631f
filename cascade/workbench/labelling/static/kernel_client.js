// Sends requests to the kernel and matches the responses. messages.py defines both.
// Sending to a dead kernel raises no error, so a timeout may be the only way to detect one.

const REQUEST_TIMEOUT_MS = 3000;
const HIDDEN_TAB_FLUSH_DELAY_MS = 100;

class KernelClient {
  isUnresponsive = false;
  reviewer = ""; // sent with every request
  #model;
  #onStatusChange;
  #pendingRequests = new Map(); // by request ID, oldest first
  // Every view of the widget receives every response, so request IDs must differ between views.
  #requestIdPrefix = Math.random().toString(36).slice(2);
  #requestCount = 0;
  #sendQueue = [];
  #timeoutId;

  constructor(model, onStatusChange) {
    this.#model = model;
    this.#onStatusChange = onStatusChange;
    model.on("msg:custom", this.#handleResponse);
    // JupyterLab emits this event when the kernel restarts.
    model.on("comm_live_update", this.#markUnresponsive);
  }

  close() {
    this.#flushSendQueue();
    clearTimeout(this.#timeoutId);
    this.#model.off("msg:custom", this.#handleResponse);
    this.#model.off("comm_live_update", this.#markUnresponsive);
  }

  // Resolves with the response, even a late one. Exceeding `timeoutMs` only sets `isUnresponsive`.
  sendRequest(method, parameters = {}, timeoutMs = REQUEST_TIMEOUT_MS) {
    const requestId = `${this.#requestIdPrefix}-${this.#requestCount++}`;
    const { promise, resolve } = Promise.withResolvers();
    this.#pendingRequests.set(requestId, { resolve, timeoutMs });
    if (this.#pendingRequests.size === 1) this.#resetTimeout();
    this.#sendQueue.push({ requestId, method, reviewer: this.reviewer, ...parameters });
    // JupyterLab redraws itself for every message, so let the browser paint the next task first.
    runAfterPaint(this.#flushSendQueue);
    // A hidden tab never paints, so flush on a timer as well.
    setTimeout(this.#flushSendQueue, HIDDEN_TAB_FLUSH_DELAY_MS);
    return promise;
  }

  #flushSendQueue = () => {
    try {
      for (const request of this.#sendQueue.splice(0)) this.#model.send(request);
    } catch {
      this.#markUnresponsive();
    }
  };

  #handleResponse = (response) => {
    const request = this.#pendingRequests.get(response.requestId);
    if (!request) return;
    this.#pendingRequests.delete(response.requestId);
    this.#resetTimeout();
    this.#setUnresponsive(false);
    request.resolve(response);
  };

  #markUnresponsive = () => this.#setUnresponsive(true);

  // The kernel handles requests in order, so only the oldest pending request is timed.
  #resetTimeout() {
    clearTimeout(this.#timeoutId);
    const [oldest] = this.#pendingRequests.values();
    if (oldest) this.#timeoutId = setTimeout(this.#markUnresponsive, oldest.timeoutMs);
  }

  #setUnresponsive(isUnresponsive) {
    if (isUnresponsive === this.isUnresponsive) return;
    this.isUnresponsive = isUnresponsive;
    this.#onStatusChange();
  }
}
