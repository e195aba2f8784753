# Slower checks: neighbours in the process and long runs, fuzzing, and the shim under sanitizers.

.PHONY: test-stress test-fuzz test-sanitized

# Builds in a directory of its own, with this toolchain's headers and libraries.
variant = $(MAKE) --no-print-directory BUILD=$(BUILD)/$1 ASSERTIONS=1 PKG_CONFIG='$(PKG_CONFIG)' \
    CUDA_HOME=$(CUDA_HOME) CPPFLAGS='$(CPPFLAGS)'

test-stress: all hosts
	$Q$(PYTEST) tests/stress $(ARGS)

test-fuzz: all hosts
	$Q+$(call variant,fuzz) CXX="$$(scripts/deps fuzz)/bin/clang++" WERROR= \
	    CXXFLAGS='-O1 -g1 -w -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all' $(BUILD)/fuzz/fuzzer
	$Q$(PYTEST) tests/fuzz $(ARGS)

$(BUILD)/fuzzer: $(call objects,tests/fuzz/fuzz.cpp tools/sim/card.cpp) $(TRACER)
	$(call step,LINK)
	$Q$(CXX) $(CXXFLAGS) -fsanitize=fuzzer $^ -o $@ -Wl,-rpath,$(dir $(CXX))../lib $(SYSTEM_LIBS)

test-sanitized: test-sanitized-address test-sanitized-thread
test-sanitized-%: all hosts
	$Q+$(call variant,$*) CXX=$(CXX) SANITIZE=-fsanitize=$* WERROR= CXXFLAGS='-g1 -w' SIM=$(SIM) \
	    $(addprefix $(BUILD)/$*/,lib/libcuguard.so lib/cuguard/unwind.so native)
	$QTEST_SANITIZER=$* $(PYTEST) tests/stress/sanitized.py $(ARGS)

ifdef SANITIZE
SEALED += $(SANITIZE)
# A sanitizer calls dlsym while it starts, so the code that answers cannot be instrumented, nor call a copy of an inline
# function that is.
UNINSTRUMENTED := $(call objects,$(patsubst %,shim/interpose/%.cpp,entry list_use lookups loader module next_function) \
    shim/sanitizer.cpp shim/musl_decoys.cpp)
CODE_FLAGS += $(if $(filter $@,$(UNINSTRUMENTED)),-O2,$(SANITIZE) -O1)
$(SHIM): $(call objects,tests/stress/loader_lock.cpp)
$(SHIM): SEALED += -Wl,--wrap=_ZN7cuguard4shim15iterate_modulesEPFiP12dl_phdr_infomPvES3_
$(BUILD)/native: $(call objects,tests/hosts/native.cpp)
	$(call step,LINK)
	$Q$(CXX) $(SANITIZE) $< $(addprefix $(SIM)/,libcudart.so.12 libcudnn.so.9 libcublas.so.12) -o $@ $(SYSTEM_LIBS)
endif
