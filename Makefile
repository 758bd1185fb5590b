PYTHON ?= python3
VENV ?= .venv
UV_VENV ?= .venv-uv
UV ?= $(UV_VENV)/bin/uv
# What `make install` installs: this checkout, a wheel or a git URL.
PACKAGE ?= .
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell read -r version < .python-version && echo "$$version")

# uv searches PATH for the interpreter, and downloads one only if that search fails.
UV_COMMAND := PATH="$$PATH:/usr/local/bin:/opt/homebrew/bin" "$(UV)"
INSTALL_OPTIONS := --compile-bytecode --constraints constraints.txt

.PHONY: demo test lint install

demo: $(VENV)/installed
	$(BIN)/upgrade-pipeline demo

test: $(VENV)/installed
	$(BIN)/pytest -n 2 $(TESTS)

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: | $(filter $(UV_VENV)/%,$(UV))
	$(UV_COMMAND) tool install --python $(PYTHON_VERSION) $(INSTALL_OPTIONS) \
		--reinstall-package upgrade-pipeline \
		$(if $(REQUIREMENTS),--with-requirements "$(REQUIREMENTS)") "$(PACKAGE)"

$(VENV)/installed: pyproject.toml constraints.txt .python-version | $(filter $(UV_VENV)/%,$(UV))
	$(UV_COMMAND) venv --quiet --clear --python $(PYTHON_VERSION) $(VENV)
	$(UV_COMMAND) pip install --quiet --python $(BIN)/python $(INSTALL_OPTIONS) \
		--editable '.[test,lint,cluster]'
	$(BIN)/python -m compileall -q upgrade_pipeline assets sensors -x templates
	: > $@

# Runs from /, because in the checkout a pyenv shim fails if .python-version is not installed.
$(UV_VENV)/bin/uv:
	target="$(abspath $(UV_VENV))" && cd / && $(PYTHON) -m venv "$$target"
	$(UV_VENV)/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.14'
