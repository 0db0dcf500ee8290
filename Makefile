PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test test-slow test-gpu test-windows lint docs prove wheel
.PHONY: tools arm-tools x86-tools gpu-tools windows-tools

run: $(VENV)/.installed
	$(BIN)/lanewise demo

test: $(VENV)/.installed-test
	$(BIN)/pytest -q -n auto --maxschedchunk 1 -m "not slow" $(PYTEST_ARGS)

# Other CPUs and systems under emulation, GPUs, PyTorch's operators, and real models. What lacks
# its tool is skipped: see `tools`. With a worker on each core, PyTorch's threads must not spin.
test-slow: $(VENV)/.installed-test
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n auto --maxschedchunk 1 -m slow $(PYTEST_ARGS)

# On a machine with a GPU: its tests, then the race against PyTorch.
test-gpu: $(VENV)/.installed-test
	$(BIN)/pytest -q tests/gpu
	$(BIN)/python -m benchmarks gpu gpu-whole

# Under Wine: the core tests, the runtime's tests, the command's tests of ONNX models, and the demo.
test-windows: $(VENV)/.installed-test windows-tools
	LANEWISE_REQUIRE_TOOLS=1 $(BIN)/pytest -q -n auto --maxschedchunk 1 \
		tests/emulated/test_windows_python.py

lint: $(VENV)/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 src/lanewise/runtime/system/windows.py
	$(BIN)/lint-imports

# The manual as a site, in site/.
docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

# Proves the integer rules with an SMT solver: see docs/compiler.md.
prove: $(VENV)/.installed-prove
	PYTHONPATH=tests $(BIN)/python -m support.proofs $(PROVE_ARGS)

wheel: $(VENV)/.installed
	$(BIN)/pip wheel -q --no-deps -w dist .

# What the tests of other machines need. Without it they are skipped, with the reason.
tools: arm-tools x86-tools gpu-tools windows-tools

arm-tools: $(VENV)/.installed
	scripts/install_arm_tools.sh $(BIN)/python

x86-tools:
	scripts/install_x86_tools.sh

gpu-tools:
	scripts/install_gpu_tools.sh

windows-tools: $(VENV)/.installed
	scripts/install_windows_tools.sh $(BIN)/python

$(VENV)/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

$(VENV)/.installed-prove: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[prove]"
	touch $@

$(VENV)/.installed-docs: $(VENV)/.installed
	$(BIN)/pip install -q -e ".[docs]"
	touch $@
