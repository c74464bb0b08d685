# Each target sets up what it needs, in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
PYTEST_ARGS ?=

BIN := $(VENV)/bin
BUILD_INPUTS := pyproject.toml setup.py $(wildcard */csrc/*.[ch] */csrc/*/*.[ch] src/*/*/csrc/*.[ch]) \
	src/framejit/system/building.py

.PHONY: demo test test-quick golden lint docs site benchmark check-install clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal $(PYTEST_ARGS)

test-quick: $(VENV)/installed-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal --quick $(PYTEST_ARGS)

# Rewrites the printed IR in the golden tests. Read the diff before you keep it.
golden: $(VENV)/installed-test
	REFRESH_GOLDEN=1 $(BIN)/python -m pytest -q $$(find tests -name 'test_golden*.py')

lint: $(VENV)/installed-lint
	$(BIN)/python tools/lint.py

docs: $(VENV)/installed-test
	$(BIN)/python tools/reference_pages.py
	$(BIN)/python tools/coverage_page.py

site: $(VENV)/installed-publish
	$(BIN)/python -m mkdocs build

benchmark: $(VENV)/installed-rivals
	$(BIN)/python tools/benchmark/run.py --engines framejit,rivals

check-install: $(VENV)/installed-publish
	$(BIN)/python tools/check_install.py

clean:
	rm -rf $(VENV) build dist *.egg-info */_*.so

$(VENV)/installed: $(BUILD_INPUTS)
	$(PYTHON) tools/install.py $(VENV)
	@touch $@

$(VENV)/installed-%: $(BUILD_INPUTS)
	$(PYTHON) tools/install.py $(VENV) $*
	@touch $@ $(VENV)/installed
