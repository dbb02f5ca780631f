"""The entry point of `python -m cascade`."""

import sys

from cascade.cli import run_program

sys.exit(run_program())
