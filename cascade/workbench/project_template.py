"""Create a workspace: a copy of the notebooks, the config and the demo data."""

import shutil
from pathlib import Path
from typing import NamedTuple

import cascade
from cascade.io.files import PathLike, translate_file_errors

_TEMPLATE_PATTERNS = ("inference.toml", "notebooks/*.ipynb", "data/demo/*")
_GITIGNORE = """\
# Any other file may contain prompts. Keep API keys out of the config: use api_key_env.
/*
!/.gitignore
!/inference.toml
!/notebooks/
.ipynb_checkpoints/
"""
# An existing .gitignore belongs to a repository with other files, which "/*" would hide.
_ADDED_RULES_COMMENT = "# Cascade: these files may contain prompts."
_ADDED_RULES = (
    "/data/",
    "/reports/",
    "/*.jsonl",
    "/*.jsonl[.-]*",
    "/*.csv",
    "/*.tsv",
    "/*.xlsx",
    "/*.parquet",
    "/prompts.*",
    ".ipynb_checkpoints/",
)


class WorkspaceFiles(NamedTuple):
    """The template files that were copied, those that existed, and the new .gitignore rules."""

    created: list[Path]
    existing: list[Path]
    added_rules: list[str]


def create_workspace(directory: PathLike) -> WorkspaceFiles:
    """Copy the template into `directory`. An existing file is never overwritten."""
    template_directory = _find_template_directory()
    files = WorkspaceFiles(created=[], existing=[], added_rules=[])
    with translate_file_errors(directory, "write"):
        for pattern in _TEMPLATE_PATTERNS:
            for source in sorted(template_directory.glob(pattern)):
                destination = Path(directory, source.relative_to(template_directory))
                if destination.exists():
                    files.existing.append(destination)
                else:
                    destination.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(source, destination)
                    files.created.append(destination)
        Path(directory, "reports").mkdir(exist_ok=True)
        gitignore_path = Path(directory, ".gitignore")
        if gitignore_path.exists():
            files.added_rules.extend(_append_missing_rules(gitignore_path))
        else:
            gitignore_path.write_text(_GITIGNORE, encoding="utf-8")
    return files


def _append_missing_rules(gitignore_path: Path) -> list[str]:
    """Append the rules that an existing .gitignore lacks, and return them."""
    existing_rules = gitignore_path.read_text(encoding="utf-8", errors="replace").splitlines()
    rules = [rule for rule in _ADDED_RULES if rule not in existing_rules]
    if not rules or "/*" in existing_rules:
        return []
    with gitignore_path.open("a", encoding="utf-8") as file:
        file.write("\n".join(["", _ADDED_RULES_COMMENT, *rules, ""]))
    return rules


def _find_template_directory() -> Path:
    """Return the wheel's bundled template or, in an editable install, the repository root."""
    package_directory = Path(cascade.__file__).parent
    bundled_directory = package_directory / "template"
    return bundled_directory if bundled_directory.is_dir() else package_directory.parent
