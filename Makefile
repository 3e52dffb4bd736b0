PYTHON ?= python3
MODEL ?= pretrained
ZOO_VENV ?= .bench/zoo-venv
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: export demo test lint bench zoo docs browser compilers

export: .venv/installed
	$(BIN)/qship export tflite "$(MODEL)"

demo: .venv/installed-compile
	$(BIN)/qship web serve "$(MODEL)"

test: lint browser
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/installed-dev node_modules/.package-lock.json compilers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m tests.boundaries
	$(BIN)/check-jsonschema --quiet --builtin-schema vendor.github-actions action.yml
	$(BIN)/python -m tests.lint_kernels
	npm run --silent check

bench: .venv/installed-dev browser
	$(BIN)/python -m benchmarks.peers $(if $(TINYNN),--tinynn "$(TINYNN)") $(if $(ORIGINAL),--original "$(ORIGINAL)")

zoo: $(ZOO_VENV)/installed
	$(ZOO_VENV)/bin/python -m benchmarks.zoo $(ZOO)

docs: .venv/installed-dev
	$(BIN)/python -m tests.export.conformance

browser: .venv/installed-dev
	@$(BIN)/python -m tests.install_browser

compilers: .venv/installed-dev
	@$(BIN)/python -m tests.install_compilers

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-compile: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[compile]"
	touch $@ .venv/installed

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/installed .venv/installed-compile

# torchvision needs a newer torch than the tests have.
$(ZOO_VENV)/installed: pyproject.toml constraints.txt benchmarks/zoo/requirements.txt
	$(PYTHON) -m venv $(ZOO_VENV)
	grep -v '^torch==' constraints.txt > $(ZOO_VENV)/constraints.txt
	$(ZOO_VENV)/bin/python -m pip install --quiet --constraint $(ZOO_VENV)/constraints.txt \
	    --requirement benchmarks/zoo/requirements.txt --editable ".[hub,compile,browser]"
	touch $@

node_modules/.package-lock.json: package-lock.json
	@command -v npm >/dev/null || { echo "npm is missing: install Node.js 20 or later."; exit 3; }
	npm ci --silent
