PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DEMO_LOG := data/demo/observations.jsonl.gz
DEMO_ROUTER := reports/demo-router.json

BENCHMARKS ?= scale collection log_import decision learned_score proxy stress labelling_latency route_startup dollar_replay savings_scale \
	real_sizes field served_loss monitor_alarms monitor_sizes forecast extension budget structured_answers dollar_savings

.PHONY: install demo lab test lint llama bench lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[test]'
	$(BIN)/python -m compileall -q cascade
	touch $@

# The paths select the demo even in a clone that holds your own data, which then stays untouched.
demo: $(INSTALLED)
	$(BIN)/cascade run 01_collect -p observations_path $(DEMO_LOG)
	$(BIN)/cascade run 02_label -p observations_path $(DEMO_LOG)
	$(BIN)/cascade run 03_split -p observations_path $(DEMO_LOG)
	$(BIN)/cascade run 04_fit -p pairs_path data/demo-pairs.jsonl -p accept_labels reference
	$(BIN)/cascade run 05_evaluate -p router_path $(DEMO_ROUTER) -p segments category
	$(BIN)/cascade run 06_monitor -p logs $(DEMO_LOG)
	$(BIN)/cascade run 07_dollars
	$(BIN)/cascade run 08_compare -p observations_path $(DEMO_LOG)
	$(BIN)/cascade demo booking
	@echo 'Open reports/report.html (demo-report.html if you have your own data).'
	@echo 'The router is $(DEMO_ROUTER).'
	@echo 'The report of the JSON demo is reports/demo-booking-report.html.'

lab: $(INSTALLED)
	$(BIN)/jupyter lab notebooks/02_label.ipynb --ServerApp.root_dir=. \
		--MappingKernelManager.transport_encryption=auto $(LAB_OPTIONS)

test: $(INSTALLED)
	$(BIN)/pytest -q --numprocesses=2 --dist=worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A real model server for the tests that need one. Requires micromamba.
llama: .llama/smollm2-135m.gguf

.llama/bin/llama-server:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.llama" --channel conda-forge 'llama.cpp=*=cpu*'

.llama/convert/.installed: | .llama/bin/llama-server
	$(PYTHON) -m venv .llama/convert
	.llama/convert/bin/pip install --quiet gguf safetensors ml_dtypes huggingface_hub
	touch $@

SIZE_135m := 135M
SIZE_360m := 360M
SIZE_1.7b := 1.7B
# The timeout is explicit because httpx2 raises OverflowError on an inherited one above 24 days.
.llama/smollm2-%.gguf: | .llama/convert/.installed
	HF_HUB_ETAG_TIMEOUT=3600 .llama/convert/bin/python scripts/to_gguf.py \
		HuggingFaceTB/SmolLM2-$(SIZE_$*)-Instruct $@.part
	mv $@.part $@

# Requires ../shared/workloads, wrk, Chromium and an otherwise idle machine.
bench: $(INSTALLED) .venv-peers/.installed
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[bench]'
	for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python benchmarks/$$name.py || exit 1; done

# The other proxies have their own environment, because LiteLLM's pins conflict with the lock file.
.venv-peers/.installed: benchmarks/peers-proxy.txt
	$(PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

lock:
	uv pip compile --quiet --universal --no-header --no-annotate --upgrade --python-version 3.15 --all-extras pyproject.toml -o requirements.lock
