# Needs Python 3.11 or newer, git and make. `make test VENV=/path` uses another environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: run test benchmark gpu install install-package

run: install-package
	"$(BIN)/shardmill" build
	"$(BIN)/shardmill" show data/shards/* data/partitions/*

test: install
	"$(BIN)/python" -m pytest -n 2 --dist loadfile $(ARGS)

benchmark: install
	"$(BIN)/python" -m benchmarks $(SUITES)

# Installs nothing: $(PYTHON) needs only torch, torchvision, numpy, numba, xxhash, h5py and pytest.
gpu:
	PYTHONPATH=src "$(PYTHON)" -m pytest --confcutdir tests/gpu tests/gpu
	PYTHONPATH=src "$(PYTHON)" -m benchmarks gpu

install:
	@$(call install,.[test],test)

install-package:
	@$(call install,.,package test)

# Installs $(1), unless the stamp says that one of the sets $(2) is there for this very checkout.
# pip compiles no editable package, and in many containers Python is told not to keep bytecode.
define install
set -e; \
stamp="$(VENV)/shardmill.stamp"; \
source="$$(pwd) $$(cksum <pyproject.toml)"; \
for set in $(2); do \
    if [ "$$(cat "$$stamp" 2>/dev/null)" = "$$set $$source" ]; then exit 0; fi; \
done; \
if [ ! -x "$(BIN)/pip" ]; then \
    "$(PYTHON)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
        echo "shardmill needs Python 3.11 or newer. Name one: make PYTHON=python3.13" >&2; exit 1; }; \
    "$(PYTHON)" -m venv "$(VENV)"; \
fi; \
echo "Installing into $(VENV). The first time, PyTorch takes some minutes."; \
"$(BIN)/python" -m pip install --quiet --editable '$(1)'; \
"$(BIN)/python" -m compileall -q src flows tasks; \
echo "$(firstword $(2)) $$source" >"$$stamp"
endef
