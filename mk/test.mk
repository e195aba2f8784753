# The test suites. `make test ARGS='-k fork'` passes ARGS to pytest.

.PHONY: test test-unit test-frameworks hosts

PYTEST = TEST_BUILD=$(abspath $(BUILD)) TEST_CUDA_LIB=$(CUDA_LIB) TEST_CUDNN_LIB=$(CUDNN_LIB) \
    TEST_TOOLCHAIN=$(TOOLCHAIN) "$$(scripts/deps test)"/bin/python -B -m pytest

UNIT_OBJECTS := $(call objects,$(wildcard tests/unit/*.cpp))

# The files of tracer/ that include <cassert> are compiled again with assertions on, and hide the archive's copies.
ASSERTING_SOURCES := $(shell grep -lF '<cassert>' $(call sources,tracer))
ASSERTING_OBJECTS := $(call objects,$(addprefix asserting/,$(ASSERTING_SOURCES)))

$(UNIT_OBJECTS) $(ASSERTING_OBJECTS): private OPTIMISE := -O0
$(UNIT_OBJECTS) $(ASSERTING_OBJECTS): private ASSERTIONS := 1

# The shipped object stands for the headers that the source includes, generated ones too.
$(BUILD)/obj/asserting/%.o: %.cpp $(BUILD)/obj/%.o
	$(call step,CXX)
	$(COMPILE) -c $< -o $@

$(BUILD)/tests/unit: $(UNIT_OBJECTS) $(ASSERTING_OBJECTS) $(SIM_CLIENT_OBJECTS) $(TRACER)
	$(call step,LINK)
	$Q$(CXX) $^ -o $@ $(shell $(PKG_CONFIG) --libs catch2-with-main) -Wl,-rpath,$(call package_libdir,catch2) \
	    $(SYSTEM_LIBS)

# Each file here adds its programs to `hosts`.
include $(wildcard tests/hosts/*.mk)

test-unit: $(BUILD)/tests/unit
	$Q$< --rng-seed 1

test: all hosts test-unit
	$Q$(PYTEST) tests/e2e $(ARGS)

test-frameworks: all hosts
	$Q$(PYTEST) tests/frameworks $(ARGS)
