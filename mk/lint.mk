# Formatters and linters. clang-tidy leaves a stamp for each file, so only what changed is checked again.

.PHONY: lint lint-includes lint-style lint-tidy format

tracked = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(patsubst %,'%',$1) 2>/dev/null))
CXX_FILES = $(call tracked,*.cpp *.hpp *.def)
TIDY_FILES := $(call tracked,*.cpp)
SCRIPTS = $(shell grep -l '^\#!/usr/bin/env bash' /dev/null $(call tracked,scripts/* .ci/* tools/* tests/*))
TYPED_PYTHON = $(filter-out tests/%,$(call tracked,*.py)) scripts/check-includes
LINT = "$$(scripts/deps lint)"/bin
TIDY_TOOLCHAIN = $(if $(TOOLCHAIN),--target=x86_64-conda-linux-gnu --gcc-toolchain=$(TOOLCHAIN) \
    --sysroot=$(TOOLCHAIN)/x86_64-conda-linux-gnu/sysroot)

lint: lint-includes lint-style lint-tidy

lint-includes:
	$Q$(LINT)/python scripts/check-includes

lint-style:
	$Q$(LINT)/clang-format --dry-run --Werror $(CXX_FILES)
	$Q$(LINT)/shellcheck $(SCRIPTS)
	$Q$(LINT)/ruff check --quiet
	$Q$(LINT)/ruff format --quiet --check
	$Q$(LINT)/mypy --strict --cache-dir=$(BUILD)/mypy $(TYPED_PYTHON)

lint-tidy: $(patsubst %.cpp,$(BUILD)/tidy/%.ok,$(TIDY_FILES))

# The object file stands for the headers that the source includes. The source is read without a precompiled header, so
# that a missing include shows, and with its assertions.
$(BUILD)/tidy/%.ok: %.cpp $(BUILD)/obj/%.o .clang-tidy
	$(call step,TIDY)
	$Q$(LINT)/clang-tidy --quiet $< -- $(SOURCE_FLAGS) $(TIDY_TOOLCHAIN) -fno-caret-diagnostics
	@touch $@

format:
	$Q$(LINT)/clang-format -i $(CXX_FILES)
	$Q$(LINT)/ruff format --quiet
