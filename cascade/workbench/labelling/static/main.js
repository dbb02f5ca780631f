// The anywidget entry point.

const POLL_INTERVAL_MS = 4000;

export default {
  render({ model, el }) {
    const controller = new Controller(model);
    const { session } = controller;
    const { root } = controller.view;
    root.addEventListener("keydown", (event) => handleKeyDown(controller, event));
    root.addEventListener("focusin", (event) => {
      if (!root.contains(event.relatedTarget)) session.refreshState();
    });
    el.append(root);
    session.identifyReviewer();
    // Polling detects a dead kernel and other reviewers' verdicts. It pauses while the widget has
    // no focus, so that the kernel can become idle.
    const intervalId = setInterval(() => {
      if (root.matches(":focus-within")) session.refreshState();
    }, POLL_INTERVAL_MS);
    return () => {
      clearInterval(intervalId);
      session.saveNotes();
      session.kernel.close();
    };
  },
};
