PYTHON ?= python3
WORKERS ?= 2
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.runtime
	$(BIN)/gcapdb demo

test: lint
	$(BIN)/pytest --numprocesses $(WORKERS)

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@ .venv/.runtime
