PYTHON ?= python3
BIN := .venv/bin

.PHONY: example test lint benchmark floors package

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

# The peers get their own environment, because pm.sample prefers nutpie wherever it is installed.
benchmark: | $(BIN)/uv
	command -v jags || (apt-get update && apt-get install -y jags)
	$(BIN)/uv venv -q --allow-existing --python $(BIN)/python build/peers
	$(BIN)/uv pip install -q --compile-bytecode --python build/peers -e ".[benchmark]"
	build/peers/bin/python -m benchmarks.compare $(MODELS)

# The suite on the oldest versions that pyproject.toml allows.
floors: | $(BIN)/uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python build/floors
	$(BIN)/uv pip install -q --compile-bytecode --python build/floors --resolution lowest-direct -e ".[dask,examples,netcdf]"
	$(BIN)/uv pip install -q --compile-bytecode --python build/floors -e ".[test]"
	build/floors/bin/pytest -q -n 2 --dist worksteal

# Install a wheel, and then this repository by its git URL, each outside the checkout, and run an example.
package: | $(BIN)/uv
	$(BIN)/uv build -q --clear --python $(BIN)/python
	set -e; for source in $$(ls $(CURDIR)/dist/*.whl) git+file://$(CURDIR); do \
		away=$$(mktemp -d); \
		$(BIN)/uv venv -q --python $(BIN)/python $$away/env; \
		$(BIN)/uv pip install -q --python $$away/env "pymc-dobrushin[examples] @ $$source"; \
		cp examples/sids*.py $$away; \
		(cd $$away && env/bin/python sids_smoother.py); \
		rm -r $$away; \
	done
