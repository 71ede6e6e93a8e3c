PYTHON ?= python3

# NVIDIA's libraries are a large download, so they come only where there is a GPU to use them.
CUDA_EXTRA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda)
SOURCES := pyproject.toml CMakeLists.txt $(shell find cuda python src -type f -not -name '*.pyc')
CUDA_SOURCES := $(shell find cuda -type f)

.PHONY: demo test lint

demo: .venv-demo/installed
	.venv-demo/bin/ape profile kalman
	.venv-demo/bin/ape run kalman

test: .venv-test/installed
	.venv-test/bin/pytest $(PYTEST_ARGS)

lint: export PATH := $(CURDIR)/.venv-test/bin:$(PATH)
lint: .venv-test/installed
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check --quiet .
	.venv-test/bin/cython-lint src/apecore/bindings/*
	.venv-test/bin/clang-format --dry-run --Werror $(CUDA_SOURCES)
	PYTHONPATH=python:src .venv-test/bin/lint-imports --no-cache
	.venv-test/bin/mypy

comma := ,
.venv-demo/installed: EXTRAS = $(if $(CUDA_EXTRA),[cuda])
.venv-test/installed: EXTRAS = [test,lint$(if $(CUDA_EXTRA),$(comma)cuda)]
.venv-%/installed: $(SOURCES)
	test -d .venv-$* || $(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet '.$(EXTRAS)'
	.venv-$*/bin/ape devices
	touch $@
