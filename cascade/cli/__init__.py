"""The `cascade` command."""

from cascade.cli.app import main, run_program

__all__ = ["main", "run_program"]
