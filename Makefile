PYTHON ?= python3
DATA ?= data
RESULTS ?= gpu-results.md
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: install demo lint check test bench gpu

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/privguard compare digits --out privguard-report

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(PYTEST) --no-training

test: lint
	$(PYTEST)
	$(PYTEST) -p tests.pretend_gpu -m cuda

bench: install
	$(BIN)/python -m benchmarks.training --data $(DATA)

# It uses the caller's Python, installs nothing and needs no network.
gpu:
	$(PYTHON) -m benchmarks.gpu $(RESULTS)
