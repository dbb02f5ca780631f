#!/usr/bin/env bash
# Installs the package without extras in a temporary directory, and runs every notebook there.
# With no argument it builds a wheel; otherwise it installs the argument, such as a git URL.
set -euo pipefail
repository_root=$(cd "$(dirname "$0")/.." && pwd)
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT

python3 -m venv "$temporary_directory/venv"
export PATH="$temporary_directory/venv/bin:$PATH"
if [ $# -eq 0 ]; then
  pip wheel --quiet --no-deps --wheel-dir "$temporary_directory" "$repository_root"
  set -- "$temporary_directory"/*.whl
fi
pip install --quiet --no-compile --constraint "$repository_root/requirements.lock" "$1"

cd "$temporary_directory"
cascade init "mój projekt"
cd "mój projekt"
for notebook in notebooks/*.ipynb; do
  cascade run "$notebook" 2>run.log || { cat run.log; exit 1; }
done
test -s reports/report.html
cascade demo booking
grep -q 'application/vnd.jupyter.widget-view' reports/02_label.ipynb
jupyter labextension list 2>&1 | grep anywidget
