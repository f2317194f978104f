PYTHON ?= python3
BIN := .venv/bin
# The release that the tests are run with. The package itself allows older and newer ones.
TORCH ?= torch==2.13.0

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/hf-diversity sweep --preset quick --div 0.1 0.9 --output_dir runs/demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
