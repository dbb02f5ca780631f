"""Simulate labelling sessions, and measure the forecast's coverage and the advice's errors.

`python benchmarks/forecast.py [SESSION_COUNT]` exits with 1 unless every target is met.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from helpers.labelling_simulation import (
    SCENARIOS,
    Checkpoint,
    SessionScores,
    draw_population,
    score_sessions,
    simulate_session,
)

DEFAULT_SESSION_COUNT = 100  # per scenario
# Sessions are checked every 10 verdicts, which is when the advice is reconsidered. One session in
# 10 is repeated with a check after every verdict.
VERDICTS_PER_CHECKPOINT = 10
MAX_WRONG_STOP_RATE = 0.05
MIN_COVERAGE = 0.93  # the nominal 95%, less two standard errors for 600 sessions


def run_session(scenario: str, verdicts_per_checkpoint: int, seed: int) -> list[Checkpoint]:
    pairs, options = draw_population(scenario, seed)
    return simulate_session(pairs, options, verdicts_per_checkpoint=verdicts_per_checkpoint)


def print_row(name: str, scores: SessionScores, verdict_scores: SessionScores) -> None:
    cells = (
        name,
        f"{scores.wrong_stop_count} of {scores.paying_count}",
        f"{scores.early_stop_count} of {scores.futile_count}",
        f"{scores.coverage:.1%} ({scores.first_coverage:.1%})",
        f"{scores.reversal_count} in {scores.session_count}",
        f"{verdict_scores.flip_count} in {verdict_scores.checkpoint_count:,}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def main(session_count: int = DEFAULT_SESSION_COUNT) -> int:
    print(
        "| Scenario | Told to stop though labels pay | Told to stop early where they do not "
        "| Coverage (first interval) | Stops withdrawn, in sessions | Flips, in verdicts |"
    )
    print("|---" * 6 + "|")
    all_sessions, all_verdict_sessions = [], []
    with ProcessPoolExecutor(2) as pool:
        for scenario in SCENARIOS:
            run_by_checkpoint = partial(run_session, scenario, VERDICTS_PER_CHECKPOINT)
            sessions = list(pool.map(run_by_checkpoint, range(session_count)))
            run_by_verdict = partial(run_session, scenario, 1)
            verdict_sessions = list(pool.map(run_by_verdict, range(session_count // 10)))
            print_row(scenario, score_sessions(sessions), score_sessions(verdict_sessions))
            all_sessions += sessions
            all_verdict_sessions += verdict_sessions
    scores, verdict_scores = score_sessions(all_sessions), score_sessions(all_verdict_sessions)
    print_row("all", scores, verdict_scores)
    is_passed = (
        scores.wrong_stop_count < MAX_WRONG_STOP_RATE * scores.paying_count
        and scores.coverage >= MIN_COVERAGE
        and verdict_scores.flip_count == 0
    )
    return 0 if is_passed else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
