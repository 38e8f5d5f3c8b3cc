PYTHON ?= python3
DATA ?= data
BIN := .venv/bin

.PHONY: install demo test bench gpu

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/privguard compare digits --out privguard-report

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 -p tests.pretend_gpu -m cuda

bench: install
	$(BIN)/python -m benchmarks.training --data $(DATA)

# Fails where there is no GPU, and needs no dataset.
gpu: install
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "torch finds no CUDA GPU"'
	$(BIN)/pytest -q -m cuda
	$(BIN)/python -m benchmarks.training --device cuda digits digits-cnn
