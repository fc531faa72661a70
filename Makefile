PYTHON ?= python3
UV_VERSION := 0.13.15
BIN := .venv/bin
NODE_BIN := node_modules/.bin
UV := .cache/uv/bin/uv
# The store's suite, the contract, the crash sweep and the races. Any other test takes --postgres too.
ON_POSTGRES := tests/store tests/server/test_contract.py $(addprefix tests/runtime/test_,crashes.py memory.py sessions.py) \
	-k "(not test_crashes or killed_anywhere or answer) and not test_the_commands"

.PHONY: setup demo test components test-real lint bench lock

setup: .venv/.installed

$(UV):
	$(PYTHON) -m venv .cache/uv
	.cache/uv/bin/pip install --quiet uv==$(UV_VERSION)

.venv/.installed: requirements.lock pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing --python $$($(PYTHON) -c 'import sys; print(sys.executable)') .venv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements.lock --editable .
	touch $@

demo: setup
	$(BIN)/oarlock demo

test: setup
	$(BIN)/pytest -q -n 2 --dist worksteal --ignore tests/real -m "not slow"

components: setup
	$(BIN)/python -m tests.real.install

test-real: components node_modules/.installed
	$(BIN)/pytest -q -n 2 --dist worksteal --ignore tests/real -m slow
	$(BIN)/pytest -q -n 2 --dist worksteal --postgres $(ON_POSTGRES)
	$(BIN)/pytest -q -n 2 --dist worksteal --timeout 300 tests/real

node_modules/.installed: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund --silent
	touch $@

lint: setup node_modules/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.page.openapi | $(NODE_BIN)/openapi-typescript --output .cache/api.d.ts >/dev/null
	$(NODE_BIN)/tsc
	$(NODE_BIN)/biome ci --error-on-warnings

bench: setup
	$(BIN)/python benchmarks/environments.py $(UV)
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/store.py
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/inbox.py
	$(BIN)/python benchmarks/streams.py
	$(BIN)/python benchmarks/page.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/drop_in.py

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group real pyproject.toml --output-file requirements.lock
