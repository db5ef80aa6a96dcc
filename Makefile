PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
VENV = .venv/bin

.PHONY: all run test gpu-test bench lint format docs python sanitized clean

all:
	cmake -S . -B build -DBRAZE_TESTS=ON $(CMAKE_FLAGS)
	cmake --build build --parallel $(JOBS)

run: all
	build/tests/bias_gelu_dropout examples/bias_gelu_dropout.ir
	@if build/braze doctor | grep -q '^GPU 0'; then type=bf16 rows=16384; else type=f32 rows=1024; fi; \
	build/braze bench examples/bias_gelu_dropout.ir "$$type[$$rows,4096]" "$$type[4096]"

$(VENV)/python:
	$(PYTHON) -m venv .venv

python: $(VENV)/python
	$(VENV)/python -m pip install --quiet '.[test]' -Ccmake.define.BRAZE_WERROR=$(if $(findstring WERROR,$(CMAKE_FLAGS)),ON,OFF)

sanitized:
	cmake -S . -B build/address -DBRAZE_TESTS=ON -DCMAKE_BUILD_TYPE=Debug $(CMAKE_FLAGS) \
	    -DCMAKE_C_FLAGS='-fsanitize=address,undefined -fno-sanitize-recover=all'
	cmake --build build/address --parallel $(JOBS)
	cmake -S . -B build/thread -DBRAZE_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-fsanitize=thread $(CMAKE_FLAGS)
	cmake --build build/thread --parallel $(JOBS) --target embedding

test: all sanitized python
	$(VENV)/python -m pytest -n $(JOBS) --dist worksteal $(TESTS)

# For a machine with a GPU and no network, whose own Python has PyTorch, pytest and scikit-build-core.
gpu-test: all
	$(PYTHON) -m pip install --quiet --no-index --no-deps --no-build-isolation --upgrade --target build/site .
	PYTHONPATH=$(CURDIR)/build/site $(PYTHON) -m pytest -n $(JOBS) --dist worksteal -m gpu $(TESTS)

bench: all $(VENV)/python
	$(VENV)/python -m pip install --quiet '.[bench]'
	$(VENV)/python benchmarks/run.py

docs: python
	$(VENV)/python tests/op_page.py
	$(VENV)/python tests/python_page.py
	$(VENV)/python tests/numpy_page.py

SOURCES = $(shell git ls-files '*.c' '*.h' '*.cuh' '*.hpp' '*.cpp')

lint: all python
	$(VENV)/python -m pip install --quiet '.[lint]'
	$(VENV)/clang-format --dry-run --Werror $(SOURCES)
	$(VENV)/ruff format --check
	$(VENV)/ruff check
	$(VENV)/mypy
	mkdir -p build/openmp && cp $(shell gcc -print-file-name=include/omp.h) build/openmp
	printf '%s\n' $(filter %.c,$(SOURCES)) | xargs -n 8 -P $(JOBS) sh -c '$(VENV)/clang-tidy --quiet "$$@" -- $(TIDY_FLAGS)' tidy

TIDY_FLAGS = -std=c11 -D_GNU_SOURCE -DPRELUDE=\"\" -DSANITIZERS=\"\" -Iinclude -Isrc \
    -isystem build/openmp "-D__malloc__(...)=" \
    -isystem $(shell $(VENV)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')

format:
	$(VENV)/clang-format -i $(SOURCES)
	$(VENV)/ruff format

clean:
	rm -rf build
