PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install bench drills trust scale conformance fuzz test lint cxx

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[compiler,dev]'
	touch $@

# Said once here, rather than by every benchmark and test in turn.
cxx:
	$(if $(shell command -v $(firstword $(CXX))),@:,$(error the C++ compiler $(CXX) is missing: install g++, or name another in CXX))

# asv's status 2 means that some benchmark failed; the others' results are still worth showing.
bench: cxx $(INSTALLED)
	@$(BIN)/asv run --show-stderr; status=$$?; \
	[ $$status = 1 ] || { $(BIN)/kernelwatch show && $(BIN)/kernelwatch dashboard; } || status=$$?; exit $$status

drills: cxx $(INSTALLED)
	$(BIN)/python -m drills

trust: $(INSTALLED)
	$(BIN)/python -m drills.trust

scale: $(INSTALLED)
	$(BIN)/python -m drills.scale

conformance: cxx $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[conformance]'
	$(BIN)/pytest tests/solder --every-rung --numprocesses auto
	$(BIN)/python -m tests.solder.sweeps.opinfo
	$(BIN)/python -m tests.solder.sweeps.opinfo --gradients
	$(BIN)/python -m tests.solder.sweeps.opinfo --errors
	$(BIN)/python -m tests.solder.sweeps.models
	$(BIN)/python -m benchmarks.growth

fuzz: cxx $(INSTALLED)
	$(BIN)/python -m tests.solder.fuzz --count 5000 --jobs $$(nproc)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: cxx lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal
