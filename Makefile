PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := -m pip install -qq --disable-pip-version-check --no-cache-dir
# Many tests wait for a process, so two workers share each core.
PYTEST = $(BIN)/pytest -n $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 16))')
# Long tests are handed out one by one, so that no worker is left with several at the end.
ONE_BY_ONE := --maxschedchunk 1
PEERS := .tools/peers
AGENT_CLIS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 \
	@qwen-code/qwen-code@0.24.4 opencode-ai@1.19.5 @github/copilot@1.0.102 \
	@earendil-works/pi-coding-agent@1.10.0 @moonshot-ai/kimi-code@2.1.0
# It has the same command name as opencode 1, and so needs a folder of its own.
OPENCODE_2 := @opencode/cli@2.2.5
# Kilo's binary, from the package for this processor. The tests need no launcher around it.
KILO = @kilocode/cli-linux-$(shell node -p process.arch)
# Programs that drive Claude Code. The Python SDK is in the `dev` extra.
CLAUDE_CLIENTS := @anthropic-ai/claude-agent-sdk@0.3.358 @paperclipai/adapter-claude-local@2026.916.1

.PHONY: demo test compile-routing drill lint test-interop test-agents test-real test-temporal test-install soak fuzz \
	bench bench-peers bench-outages bench-overhead bench-brief bench-contention bench-fleet bench-jobs bench-failover \
	bench-waiting bench-job-cost bench-explain bench-held-lock bench-stand-in bench-makespan \
	reference recording clean

demo: $(VENV)/runtime
	@$(BIN)/python -B examples/demo.py

test: $(VENV)/dev
	$(PYTEST) --dist worksteal

compile-routing: $(VENV)/runtime
	$(BIN)/turnout compile --config bernstein.yaml

reference: $(VENV)/runtime
	$(BIN)/python -B scripts/reference.py

recording: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python -B scripts/record_demo.py docs/demo.svg

drill: $(VENV)/runtime
	@$(BIN)/turnout doctor --failover-drill --format markdown

lint: $(VENV)/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/turnout compile --config bernstein.yaml --check

test-interop: $(VENV)/dev $(PEERS)/bernstein
	$(PYTEST) $(ONE_BY_ONE) -m interop

test-agents: $(VENV)/dev .tools/agents/installed
	$(PYTEST) $(ONE_BY_ONE) -m agents

test-real: $(VENV)/dev $(PEERS)/bernstein .tools/agents/installed
	$(PYTEST) $(ONE_BY_ONE) -m 'interop or agents'

test-temporal: $(VENV)/dev
	$(BIN)/pytest -n 2 -m temporal

test-install: $(VENV)/dev
	$(BIN)/pytest -n 2 -m install

soak: $(VENV)/dev .tools/agents/installed
	$(BIN)/pytest -m soak -s

fuzz: $(VENV)/dev
	$(BIN)/python $(PIP) atheris
	PYTHONPATH=tests $(BIN)/python tests/soak/fuzz.py

# The parts run one after another, so that none disturbs another's figures. A missed target does not stop the rest.
bench:
	@$(MAKE) --no-print-directory --jobs=1 --keep-going bench-peers bench-outages bench-overhead bench-brief

# Turnout is installed as users install it, beside its peers, so that all run on one interpreter.
bench-peers: $(PEERS)/bernstein
	$(PEERS)/bin/python $(PIP) litellm .
	$(PEERS)/bin/python benchmarks/compare.py $(PARTS)

bench-outages: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/outages.py

bench-overhead: $(VENV)/dev .tools/agents/installed
	PYTHONPATH=tests $(BIN)/python benchmarks/overhead.py $(CLIS)

bench-brief: $(VENV)/dev .tools/agents/installed
	PYTHONPATH=tests $(BIN)/python benchmarks/brief.py

bench-contention: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/contention.py

bench-fleet: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/fleet.py

bench-jobs: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/jobs.py

bench-waiting: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/waiting.py $(JOBS)

# AGAINST may name another checkout, with its own .venv.
bench-job-cost: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/job_cost.py $(AGAINST)

bench-explain: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/explain.py $(RECEIPTS)

bench-held-lock: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/held_lock.py $(JOBS)

bench-makespan: $(VENV)/dev
	PYTHONPATH=tests $(BIN)/python benchmarks/makespan.py $(JOBS)

bench-failover: $(VENV)/dev .tools/agents/installed
	PYTHONPATH=tests $(BIN)/python benchmarks/failover.py $(CLIS)

bench-stand-in: $(VENV)/dev .tools/agents/installed
	PYTHONPATH=tests $(BIN)/python benchmarks/stand_in.py

clean:
	rm -rf $(VENV) .tools build dist *.egg-info

$(VENV)/runtime: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP) --editable .
	@touch $@

$(VENV)/dev: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(PIP) --editable '.[dev]'
	@touch $@ $(VENV)/runtime

$(PEERS)/bernstein:
	"$$(.ci/find-python 3.12)" -m venv $(PEERS)
	$(PEERS)/bin/python $(PIP) bernstein==3.23.0
	@touch $@

.tools/agents/installed: Makefile
	@node -e 'parseInt(process.versions.node) >= 22 || (console.error("The agent CLIs need Node 22."), process.exit(1))'
	npm install --silent --no-save --prefix .tools/agents $(AGENT_CLIS) $(KILO)@7.7.9
	npm install --silent --no-save --prefix .tools/opencode2 $(OPENCODE_2)
	npm install --silent --no-save --prefix .tools/oldest-pi @earendil-works/pi-coding-agent@0.87.1
	npm install --silent --no-save --omit=optional --prefix .tools/clients $(CLAUDE_CLIENTS)
	ln -sf ../$(KILO)/bin/kilo .tools/agents/node_modules/.bin/kilo
	@touch $@
