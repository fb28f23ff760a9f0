PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test test-package lint types

install: $(INSTALLED)

$(INSTALLED): pyproject.toml setup.py constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python examples/demo.py

test: lint types
	$(BIN)/pytest -m "not package"

test-package: install
	$(BIN)/pytest -m package

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy names a package after its folder, so it is shown the two packages through links.
types: install
	mkdir -p $(VENV)/types
	ln -sfn $(CURDIR) $(VENV)/types/kgd
	ln -sfn $(CURDIR)/cli $(VENV)/types/kgd_cli
	cd $(VENV)/types && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml \
		kgd_cli $$(ls kgd/*.py | grep -v setup.py) $(addprefix kgd/,files documents retrieval corpora evaluation publishing training release serving examples benchmarks)
