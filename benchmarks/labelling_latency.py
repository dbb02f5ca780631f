"""Measure the latency from a verdict key to the next painted task, in JupyterLab and Chromium."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from helpers.jupyterlab import JupyterLab, start_jupyterlab
from helpers.labelling import make_sum_rows

TARGET_LATENCY_MS = 50
PAIR_COUNTS = (1_000, 100_000)
VERDICT_COUNT = 80  # 50 calibration prompts, then validation prompts
KEY_INTERVAL_MS = 120  # much shorter than the time that a person needs to read a task

# The widget sets data-painted-prompt once the frame with the new task has been painted.
_INSTALL_TIMERS = """root => {
    const latencies = (window.latencies = { paint: [], save: [] });
    const status = root.querySelector(".cb-status");
    let lastKeyTime;
    let unsavedKeyTimes = [];
    const recordKey = (event) => {
        lastKeyTime = event.timeStamp;
        unsavedKeyTimes.push(lastKeyTime);
    };
    root.addEventListener("keydown", recordKey, true);
    new MutationObserver(() => {
        if (root.dataset.paintedPrompt) latencies.paint.push(performance.now() - lastKeyTime);
    }).observe(root, { attributeFilter: ["data-painted-prompt"] });
    new MutationObserver(() => {
        if (!status.textContent.includes("Saved")) return;
        latencies.save.push(...unsavedKeyTimes.map((keyTime) => performance.now() - keyTime));
        unsavedKeyTimes = [];
    }).observe(status, { childList: true });
}"""


def measure_latencies(jupyterlab: JupyterLab, pair_count: int) -> dict[str, list[float]]:
    """Return the milliseconds from each key press to the next "paint" and to its "save"."""
    (workspace := jupyterlab.root_directory / str(pair_count)).mkdir()
    # With a budget, the widget does not stop to ask for one after calibration.
    (workspace / "inference.toml").write_text(f"[fit]\nlabel_budget = {VERDICT_COUNT}\n")
    with jupyterlab.open_widget(workspace, make_sum_rows(pair_count)) as widget:
        widget.wait_for_paint()
        widget.root.evaluate(_INSTALL_TIMERS)
        for _ in range(VERDICT_COUNT):
            widget.label_task()
            widget.page.wait_for_timeout(KEY_INTERVAL_MS)
        widget.wait_for_verdict_count(VERDICT_COUNT)
        return widget.page.evaluate("window.latencies")


def main() -> None:
    if not (chromium_path := shutil.which("chromium")):
        sys.exit("This benchmark requires chromium on PATH.")
    print(
        f"Milliseconds over {VERDICT_COUNT} verdicts. "
        f"Target: next task under {TARGET_LATENCY_MS} at p95.\n"
    )
    print("| Pairs | Next task, median | p95 | Target | Saved, median | p95 |")
    print("|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as directory,
        start_jupyterlab(Path(directory), chromium_path) as jupyterlab,
    ):
        for pair_count in PAIR_COUNTS:
            latencies = measure_latencies(jupyterlab, pair_count)
            paint_median, paint_p95 = np.percentile(latencies["paint"], [50, 95])
            save_median, save_p95 = np.percentile(latencies["save"], [50, 95])
            outcome = "met" if paint_p95 < TARGET_LATENCY_MS else "MISSED"
            print(
                f"| {pair_count:,} | {paint_median:.0f} | {paint_p95:.0f} | {outcome} "
                f"| {save_median:.0f} | {save_p95:.0f} |"
            )


if __name__ == "__main__":
    main()
