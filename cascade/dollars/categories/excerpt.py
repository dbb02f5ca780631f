"""The part of a task that determines its category."""

# Only this many characters at each end of a task are read. The instruction is usually at one
# end, and the middle is pasted material whose words would match the wrong category.
_EXCERPT_LENGTH = 500


def extract_excerpt(task: str) -> str:
    """Return both ends of `task`, case-folded, with single spaces between the words."""
    if len(task) > 2 * _EXCERPT_LENGTH:
        task = f"{task[:_EXCERPT_LENGTH]} {task[-_EXCERPT_LENGTH:]}"
    return " ".join(task.encode(errors="replace").decode().casefold().split())
