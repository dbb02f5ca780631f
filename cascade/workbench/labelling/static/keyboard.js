// Maps key events to Controller actions.

// In multiples of the visible height.
const SCROLL_DISTANCE_BY_KEY = { ArrowUp: -0.3, ArrowDown: 0.3, PageUp: -0.9, PageDown: 0.9 };

function handleKeyDown(controller, event) {
  event.stopPropagation();
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const key = getKeyName(event);
  const getAction = event.target.matches("input") ? getInputAction : getShortcutAction;
  const action = getAction(controller, event, key);
  if (!action) return;
  event.preventDefault();
  // Only scrolling repeats while a key is held down.
  if (!event.repeat || SCROLL_DISTANCE_BY_KEY[key]) action();
}

// Returns the action for a key that was pressed in a text input, if there is one.
function getInputAction(controller, event, key) {
  const { view } = controller;
  const actionByKey =
    event.target === view.noteInput
      ? { Enter: () => view.focusRoot(), Escape: () => view.focusRoot() }
      : { Escape: () => controller.returnToQueue() };
  return actionByKey[key];
}

// Returns the action for a key that was pressed outside a text input, if there is one.
function getShortcutAction(controller, event, key) {
  if (key === "Enter" && event.target.matches("button")) return null;
  const { visibleTask: task, view } = controller;
  const verdict = task && listVerdicts(task).find(({ keys }) => keys.includes(key));
  if (verdict) return () => controller.submitVerdict(event, verdict);
  if (task?.usesCheckboxes && /^[123]$/.test(key)) {
    return () => controller.toggleAnswer(Number(key) - 1);
  }
  const distance = SCROLL_DISTANCE_BY_KEY[key];
  if (distance) return () => view.content.scrollText(distance, { scrollsPrompt: event.shiftKey });
  if (controller.session.knownReviewers) return null;
  return {
    s: () => controller.skipTask(event),
    u: () => controller.undoEvent(),
    d: () => controller.toggleDiff(),
    e: () => controller.toggleExactText(),
    f: () => controller.toggleFullWindow(),
    p: () => controller.toggleContext(),
    t: () => controller.toggleTools(),
    n: () => view.focusNote(),
    h: () => controller.openHistory(),
    "?": () => controller.toggleHelp(),
    ArrowLeft: () => controller.navigateHistory(-1),
    ArrowRight: () => controller.navigateHistory(1),
    Escape: () => controller.returnToQueue(),
  }[key];
}

// Digits are identified by their physical key (`code`), so that they work on every keyboard
// layout. So are letters, unless the layout produces a Latin letter.
function getKeyName({ key, code }) {
  if (key === "?" || key.length > 1) return key;
  const physicalKey = /^(?:Digit|Numpad|Key)(.)$/.exec(code)?.[1];
  return (/[a-z]/i.test(key) || !physicalKey ? key : physicalKey).toLowerCase();
}
