PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench generate

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python --editable ".[all]" --group dev
	touch $@

demo: .venv/installed
	$(BIN)/extractors run file --source docs/examples/hotfire.csv --timezone America/Denver -o out

test: .venv/installed-dev
	$(BIN)/python -m tests.support.servers
	$(BIN)/python -c "from tests.support.images import podman_environment; podman_environment()"
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks $(ARGS)

# After changing a declaration or a dependency.
generate: .venv/installed-dev
	$(BIN)/extractors registry
	$(BIN)/python docs/generate.py
	$(BIN)/python docker/pin.py
