"""Label answers with the user's function, which the `checker` option names."""

# Lazy, so that a worker process starts without importing numpy.
lazy from cascade.fitting.checker.labels import (
    CheckerFailures,
    apply_checker,
    is_checker_active,
    label_rows,
)

__all__ = ["CheckerFailures", "apply_checker", "is_checker_active", "label_rows"]
