# CUDA. docs/cuda.md says what each target shows.
#
#   make test-cuda   needs nvcc and no GPU. FULL=1 runs every case, and not a share of them.
#   make lint-cuda
#   make check-gpu   needs a GPU and no network. STEPS="build torch" runs some of its steps.
#   make gpu-sweep   finds the best launch parameters for each case. ARGS="-k rope" selects cases.

.PHONY: test-cuda test-cuda-build lint-cuda check-gpu

# ---- Without a GPU -------------------------------------------------------------------------------

build/cuda/site/ready: DEFINES = LANEWISE_SIMD=OFF LANEWISE_CUDA=ON
build/cuda-emulator/site/ready: DEFINES = LANEWISE_SIMD=OFF LANEWISE_CUDA_EMULATOR=ON
build/cuda-emulator/site/ready: $(shell find tests/cuda/emulator -type f)

EMULATED = PYTHONPATH=build/cuda-emulator/site:tests OPENBLAS_NUM_THREADS=1 \
    LD_PRELOAD="$(shell $(CC) -print-file-name=libasan.so) $(shell $(CC) -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16:allocator_may_return_null=1 \
    build/env/test/bin/python $(PYTEST)

# $(call emulate_conformance,GPU,N) runs one in N of each test's cases.
emulate_conformance = LANEWISE_TEST_GPU=$1 $(if $(filter 1,$(FULL)),,LANEWISE_TEST_THINNING=4) \
    $(EMULATED) tests/conformance --device cuda $(if $(filter 1,$(FULL)),,-m "not large" --one-in $2)

# The wheel is tested as docs/install.md has it distributed: after auditwheel's repair.
build/cuda/repaired/ready: build/cuda/site/ready build/env/check-install/ready
	@rm -rf $(@D)
	PATH="$(CURDIR)/build/env/check-install/bin:$$PATH" \
	    auditwheel repair --wheel-dir $(@D) build/cuda/wheel/*.whl
	$(PYTHON) -m zipfile --extract $(@D)/*manylinux*.whl $(@D)
	@touch $@

test-cuda-build: build/cuda/repaired/ready build/env/test/ready
	PYTHONPATH=$(<D):tests build/env/test/bin/python -m pytest --quiet -rfEs \
	    tests/cuda/test_no_driver.py

test-cuda: test-cuda-build build/cuda-emulator/site/ready
	$(EMULATED) $(KERNEL_TESTS) $(addprefix tests/cuda/test_,calls.py barriers.py manual.py torch.py) $(ARGS)
	$(call emulate_conformance,cuda,1) $(ARGS)
	$(call emulate_conformance,cuda:1,4) $(ARGS)

# clang-tidy reads the kernels as the emulator compiles them.
lint-cuda: build/env/lint/ready build/cuda-emulator/site/ready
	@mkdir -p build/cuda-emulator/tidy
	$(PYTHON) -c 'import json, sys; \
	    json.dump([c for c in json.load(sys.stdin) if "lanewise_cuda.dir" in c["command"]], sys.stdout)' \
	    < build/cuda-emulator/native/compile_commands.json > build/cuda-emulator/tidy/compile_commands.json
	$(PYTHON) .ci/tidy.py $(<D)/bin/clang-tidy build/cuda-emulator/tidy

# ---- On a GPU ------------------------------------------------------------------------------------

# The tests run side by side. Every other step runs alone, in this order.
GPU_TESTS := tiers conformance large torch
GPU_STEPS := build $(GPU_TESTS) bench memcheck racecheck
STEPS ?= $(GPU_STEPS)
GPU_REPORT ?= build/gpu/report.md

KERNEL_TESTS := tests/cuda/test_tiers.py tests/cuda/test_rope.py
GPU_BUILD = build/gpu
ON_GPU = PYTHONPATH=$(GPU_BUILD)/site:tests PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1 \
    OMP_WAIT_POLICY=passive
GPU_PYTEST = $(PYTHON) -m pytest --quiet -rfEs --tb=short --maxfail=20
SANITIZE = $(ON_GPU) compute-sanitizer --error-exitcode=1 --print-limit=10 --tool

# A step that fails does not stop the others. The report has the latest run of each.
check-gpu:
	@mkdir -p build/gpu/steps; \
	run_step() { start=$$(date +%s); log=build/gpu/steps/$$1; \
	    if timeout 570 $(MAKE) --silent gpu-$$1 > $$log.log 2>&1; \
	    then result=passed; else result="FAILED ($$?)"; fi; \
	    echo "$$result in $$(($$(date +%s) - start)) s" > $$log.result; \
	    echo "$$1: $$(cat $$log.result)"; }; \
	for step in $(filter build,$(STEPS)); do run_step $$step; done; \
	for step in $(filter $(GPU_TESTS),$(STEPS)); do run_step $$step & done; wait; \
	for step in $(filter-out build $(GPU_TESTS),$(STEPS)); do run_step $$step; done
	@{ echo "# Lanewise on $$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>&1)"; \
	  for step in $(GPU_STEPS); do log=build/gpu/steps/$$step; \
	    if [ -f $$log.result ]; then printf '\n## %s: %s\n\n```\n' $$step "$$(cat $$log.result)"; \
	        tail -n 400 $$log.log; echo '```'; \
	    else printf '\n## %s: not run\n' $$step; fi; \
	  done; } > $(GPU_REPORT)
	@echo "Wrote $(GPU_REPORT)"
	@! grep --quiet FAILED $(STEPS:%=build/gpu/steps/%.result)

gpu-build: TUNING = OFF
gpu-build-tuning: TUNING = ON
gpu-build-tuning gpu-sweep: GPU_BUILD = build/gpu-tuning

gpu-build gpu-build-tuning: FORCE
	rm -rf $(GPU_BUILD)/wheel $(GPU_BUILD)/site
	$(PYTHON) $(PIP) wheel . --no-deps --no-build-isolation --no-index --wheel-dir $(GPU_BUILD)/wheel \
	    -Cbuild-dir=$(GPU_BUILD)/native -Ccmake.define.CMAKE_CUDA_FLAGS=-lineinfo \
	    -Ccmake.define.CMAKE_CUDA_ARCHITECTURES=$(or $(CUDAARCHS),native) \
	    $(addprefix -Ccmake.define.LANEWISE_,SIMD=OFF CUDA=ON CUDA_TUNING=$(TUNING))
	$(PYTHON) -m zipfile --extract $(GPU_BUILD)/wheel/*.whl $(GPU_BUILD)/site
	$(ON_GPU) $(PYTHON) -c 'import lanewise as lw; print(lw.info()); lw.to_device(0.0, "cuda")'

# The process counts of these four steps add up to 16.
gpu-tiers: FORCE
	$(ON_GPU) $(GPU_PYTEST) --numprocesses=3 --dist=worksteal $(KERNEL_TESTS)

gpu-conformance: FORCE
	$(ON_GPU) $(GPU_PYTEST) --numprocesses=7 --dist=worksteal tests/conformance --device cuda -m "not large"

gpu-large: FORCE
	$(ON_GPU) $(GPU_PYTEST) --numprocesses=4 --dist=worksteal tests/conformance --device cuda -m large

gpu-torch: FORCE
	$(ON_GPU) $(GPU_PYTEST) --numprocesses=2 tests/cuda/test_torch.py tests/cuda/test_manual.py
	$(ON_GPU) $(GPU_PYTEST) tests/torch/test_cuda.py

gpu-bench: FORCE
	$(ON_GPU) $(PYTHON) -m bench.cuda $(ARGS)

gpu-sweep: gpu-build-tuning
	$(ON_GPU) $(PYTHON) -m bench.cuda --sweep --output $(GPU_BUILD)/sweep.jsonl $(ARGS)

gpu-memcheck: FORCE
	$(SANITIZE) memcheck $(GPU_PYTEST) $(KERNEL_TESTS)

gpu-racecheck: FORCE
	$(SANITIZE) racecheck $(GPU_PYTEST) tests/cuda/test_tiers.py \
	    -k "bf16 or a_block_keeps or a_little or (blocks and heads_first)"
