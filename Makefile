PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
BIOME := .tools/bin/biome
# With bytecode, even where the environment turns it off: the tests start hundreds of Pythons.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --numprocesses 2 --dist worksteal
EXAMPLE := $(BIN)/kernelwatch dashboard examples/h100-history --out .kernelwatch/example

.PHONY: install tools bench example peers corpus drills trust commands detection scale cluster adoption conformance fuzz test test-slow lint cxx bytecode

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[compiler,dev]'
	touch $@

# Gitea, git-lfs, act, the linters of workflows and of the dashboard's scripts, Google Benchmark and hyperfine.
tools: $(BIOME) .tools/bin/act .tools/bin/git-lfs

$(BIOME) .tools/bin/act .tools/bin/git-lfs &:
	.ci/micromamba create --yes --quiet --prefix "$(CURDIR)/.tools" --override-channels --channel conda-forge \
		gitea=1.25 act=0.2 actionlint=1.7 zizmor=1.23 biome=2.4 benchmark=1.9 hyperfine=1.20 git-lfs=3.7

# Said once here, rather than by every benchmark and test in turn.
cxx:
	$(if $(shell command -v $(firstword $(CXX))),@:,$(error the C++ compiler $(CXX) is missing: install g++, or name another in CXX))

# asv's status 2 means that some benchmark failed; the others' results are still worth showing.
bench: cxx $(INSTALLED)
	@$(BIN)/asv run --show-stderr; status=$$?; \
	[ $$status = 1 ] || { $(BIN)/kernelwatch show && $(BIN)/kernelwatch dashboard; } || status=$$?; \
	printf '\nAn example, 12 commits of solder on an H100:\n'; $(EXAMPLE) || status=$$?; exit $$status

example: $(INSTALLED)
	@$(EXAMPLE)

peers: cxx $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[conformance]'
	$(BIN)/python -m benchmarks.peers

corpus: cxx $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[corpus]'
	$(BIN)/python -m pip install --quiet --no-deps liger-kernel==0.8.7
	$(BIN)/python -m benchmarks.corpus score

drills: cxx $(INSTALLED)
	$(BIN)/python -m drills

trust: $(INSTALLED)
	$(BIN)/python -m drills.trust

commands: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --no-deps liger-kernel==0.8.7
	$(BIN)/python -m drills.commands

detection: $(INSTALLED)
	$(BIN)/python -m drills.detection

scale: bytecode
	$(BIN)/python -m drills.scale

cluster: bytecode
	$(BIN)/python -m drills.cluster

adoption: cxx $(INSTALLED)
	$(BIN)/python -m drills.adoption

conformance: cxx $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[conformance]'
	$(BIN)/pytest tests/solder --every-rung --numprocesses auto
	$(BIN)/python -m tests.solder.sweeps.opinfo
	$(BIN)/python -m tests.solder.sweeps.opinfo --gradients
	$(BIN)/python -m tests.solder.sweeps.opinfo --errors
	$(BIN)/python -m tests.solder.sweeps.opinfo --nonfinite
	$(BIN)/python -m tests.solder.sweeps.opinfo --nonfinite --gradients
	$(BIN)/python -m tests.solder.sweeps.models
	$(BIN)/python -m benchmarks.growth

fuzz: cxx $(INSTALLED)
	$(BIN)/python -m tests.solder.fuzz --count 5000 --jobs $$(nproc)

# Where CI is set, Biome is installed if it is missing. Elsewhere the tests need nothing but pip.
lint: $(INSTALLED) $(if $(CI),$(BIOME))
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(if $(CI)$(wildcard $(BIOME)),$(BIOME) ci --error-on-warnings --colors=off,@echo 'The scripts were NOT linted: `make tools` installs Biome.')

# The gate's workers write none themselves. A file that does not compile is left to lint and the tests to report.
bytecode: $(INSTALLED)
	@$(BIN)/python -m compileall -qq ci compiler dashboards || true

# The quick tier. Lint runs beside it, and its output is held back until the tests have ended.
test: cxx bytecode
	@log=$$(mktemp); $(MAKE) --no-print-directory lint >"$$log" 2>&1 & \
	$(PYTEST) -m 'not slow'; tested=$$?; \
	wait $$!; linted=$$?; cat "$$log"; rm "$$log"; exit $$((tested || linted))

# The browser, Gitea, the linters of workflows, the benchmark suites, real builds and long waits.
test-slow: cxx bytecode
	$(PYTEST) -m slow
