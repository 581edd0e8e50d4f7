PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo editor test lint wheel

demo: .venv/core
	@if command -v nvidia-smi >/dev/null && ! $(BIN)/python -c 'import pycuda' 2>/dev/null; then \
		$(BIN)/pip install -q -e '.[cuda]' >.venv/cuda.log 2>&1 || { \
			echo "The cuda extra did not install, so the demo runs on the CPU. The end of .venv/cuda.log says why:"; \
			tail -n 8 .venv/cuda.log; }; \
	fi
	$(BIN)/python -m samples.demo

editor: .venv/gui
	$(BIN)/sdflow edit

test: .venv/dev
	$(BIN)/python -m pytest -q -n auto

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/dev
	$(BIN)/python .ci/check_wheel.py

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

.venv/gui .venv/dev: .venv/%: .venv/core
	$(BIN)/pip install -q -e '.[$*]'
	@touch $@
