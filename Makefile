PYTHON ?= python3
UV_VERSION := 0.13.15
BIN := .venv/bin
NODE_BIN := node_modules/.bin
UV := .cache/uv/bin/uv
# The quick tests run on PYTHON, and the others on the newest Python that is supported.
NEWEST := .cache/venv-3.13
# The store's suite, the contract, the crash sweep and the races. Any other test takes --postgres too.
ON_POSTGRES := tests/store tests/server/test_contract.py $(addprefix tests/runtime/test_,crashes.py memory.py sessions.py) \
	-k "(not test_crashes or killed_anywhere or answer) and not test_the_commands"

.PHONY: setup demo test components test-real test-slow test-postgres lint bench lock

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
	$(MAKE) --silent $(NEWEST)/.installed

$(NEWEST)/.installed: requirements.lock pyproject.toml
	$(UV) venv --quiet --allow-existing --python .cache/real/python-3.13/bin/python $(NEWEST)
	$(UV) pip install --quiet --python $(NEWEST) --requirement requirements.lock --editable .
	touch $@

# More processes than cores, as these tests often wait: for a lease to end, a browser, or an agent to exit.
test-real:
	$(MAKE) --jobs 2 --output-sync test-slow test-postgres

test-slow: components node_modules/.installed
	$(NEWEST)/bin/pytest -q -n 3 --dist worksteal --timeout 300 --durations 10 -m slow

test-postgres: components
	$(NEWEST)/bin/pytest -q --timeout 300 --postgres $(ON_POSTGRES)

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
	$(BIN)/python -m tests.real.install ripgrep
	$(BIN)/python benchmarks/search.py
	$(BIN)/python benchmarks/inbox.py
	$(BIN)/python benchmarks/streams.py
	$(BIN)/python benchmarks/page.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/drop_in.py

lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --group real pyproject.toml --output-file requirements.lock
