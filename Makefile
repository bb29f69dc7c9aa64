# uv from PATH, or else a private copy in .tools.
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --locked
SCRIPTS := .ci/run tests/support/*.sh tests/servers/vllm/bin/* infra/{lab,lab/lived-in,lab/server,lab/machine,vm,bundle}/*.sh infra/lab/machine/{payload,grubby,grub2-mkconfig,grub.d/*} infra/vllm/scripts/*.sh gemma_forge/{site/built_in,remediation/edits,remediation/rehearsing,scap/offenders,engine}/*.sh infra/lab/guest/{provision.sh,dnf,update-crypto-policies}
SHELL := bash

.PHONY: help install remediate adk-web test chaos kernel-faults soak conformance bench bench-files bench-fleet scale cases vm bundle serve check-vllm lint format

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 13

install: $(UV) ## Put the gemma-forge command in .venv/bin
	$(UV) sync --locked

remediate: $(UV) ## Harden the target; pass flags as ARGS="--max-minutes 20"
	@$(RUN) gemma-forge remediate $(ARGS)

adk-web: $(UV) ## Watch and tune the agents in ADK's page; they work on a twin alone
	ADK_DISABLE_LOAD_DOTENV=1 OTEL_EXPORTER_OTLP_ENDPOINT= OTEL_EXPORTER_OTLP_TRACES_ENDPOINT= \
	$(RUN) adk web gemma_forge --port 8080 --no_use_local_storage $(ARGS)

test: $(UV) ## Run the tests; the lab tests need root
	$(RUN) pytest --numprocesses 3 --dist loadgroup $(ARGS)

chaos: $(UV) ## Inject every fault into the lab, and check that the host survives each
	$(RUN) pytest -m chaos -v $(ARGS)

kernel-faults: $(UV) ## The same for faults that need the lab's virtual machine; hours without KVM
	$(RUN) pytest -m vm -v $(ARGS)

soak: $(UV) ## Run the other slow lab tests, such as a whole run and its undo
	$(RUN) pytest -m "slow and lab and not chaos" -v $(ARGS)

conformance: $(UV) ## Run ComplianceAsCode's test scenarios in the lab; ARGS=path/to/its/checkout
	$(RUN) python -m benchmarks.conformance $(ARGS)

bench: $(UV) ## Compare stock remediation, --no-model and the agents on the lab; ARGS="--only stock"
	$(RUN) python -m benchmarks.compare $(ARGS)

bench-files: $(UV) ## Measure checkpoints, restores and an undo with 12,000 and 120,000 more files
	$(RUN) python -m benchmarks.files

bench-fleet: $(UV) ## Measure `status` and its page with 1,000 hosts of simulated history
	$(RUN) python -m benchmarks.fleet

scale: $(UV) ## Measure briefings, memory and the report on a run with ten times the usual events
	$(RUN) python -m benchmarks.scale

cases: $(UV) ## Record the built-in cases of `eval` anew on the lab, after a change to the briefings
	$(RUN) python -m tests.record_cases

vm: ## Create a Rocky Linux 9 target under libvirt; ARGS=reset, down or destroy
	@infra/vm/vm.sh $(or $(ARGS),up)

bundle: $(UV) ## Pack the product for a machine with no network; ARGS="--model --sign KEY"
	UV=$(abspath $(UV)) $(RUN) --with pip python infra/bundle/pack.py $(ARGS)

serve: ## Serve Gemma 4 with vLLM on this machine's GPUs; ARGS=check only says what fits
	@infra/vllm/scripts/serve.sh $(ARGS)

check-vllm: $(UV) ## Send odd and sound replies through the real vLLM and llama.cpp, with no GPU (9 GB)
	$(RUN) pytest -m slow tests/servers $(ARGS)

lint: $(UV) ## Check style, types, imports and shell scripts
	$(RUN) ruff format --check .
	$(RUN) ruff check .
	$(RUN) mypy
	$(RUN) mypy infra/bundle/pack.py infra/lab/guest_agent.py infra/vllm/scripts/require_key.py
	$(RUN) mypy infra/lab/lived-in
	$(RUN) mypy tests/support/fake_host.py
	$(RUN) lint-imports --no-cache
	$(RUN) shellcheck --external-sources --source-path=SCRIPTDIR $(SCRIPTS)

format: $(UV) ## Reformat the Python code
	$(RUN) ruff check --fix --select I .
	$(RUN) ruff format .

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/pip install --quiet uv >&2
