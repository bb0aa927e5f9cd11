PYTHON ?= python3
SEED ?= 1
JOBS ?= 10000
BENCH ?=
SECONDS ?= 60
TARGETS ?=
BIN := .venv/bin

.PHONY: install test test-live lint demo bench chaos fuzz

# An editable install has no bytecode, and where Python may not write it, every start would compile Fleet.
install: .venv/.installed
	@$(BIN)/python -m compileall -q fleet tasks tools

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	$(BIN)/pytest -q -n 4 -rfEs

test-live: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[live]'
	$(BIN)/python -m tests.live.fetch .live
	$(BIN)/pytest -q tests/live/test_llama_cpp.py

demo: install
	@PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo.sh

bench: install .venv-peers/.installed .venv-curator/.installed
	$(BIN)/python -m bench.turns $(BENCH)
	$(BIN)/python -m bench.rows
	$(BIN)/python -m bench.idle

.venv-peers/.installed: bench/peers/requirements.txt
.venv-curator/.installed: bench/peers/requirements-curator.txt
.venv-peers/.installed .venv-curator/.installed: | install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --compile-bytecode --requirements $^
	touch $@

chaos: install
	$(BIN)/python -m tests.chaos.driver --seed $(SEED) --jobs $(JOBS) $(if $(WITHOUT),--without $(WITHOUT))

fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris==3.0.0
	$(BIN)/python -m tests.fuzz.driver --seconds $(SECONDS) $(TARGETS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
