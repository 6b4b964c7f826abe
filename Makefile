PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test lint

example: .venv/has-examples
	$(BIN)/python examples/sids_smoother.py

test: .venv/has-test
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[$*]"
	touch $@
