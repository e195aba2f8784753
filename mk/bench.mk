# `make bench` compares cuguard with other tracers. `make bench ARGS=--help` says how to choose measures and scale.

.PHONY: bench

BENCH := $(BUILD)/tests/bench
bench_object = $(call objects,tests/bench/$1.cpp)

$(BENCH)/libcuda.so.1: $(call bench_object,null_driver)
$(BENCH)/libcudart.so.13: $(call bench_object,null_runtime)
$(BENCH)/libcuda.so.1 $(BENCH)/libcudart.so.13:
	$(call step,LINK)
	$Q$(CXX) -shared $^ -o $@ $(SEALED) -Wl,-Bsymbolic,-soname,$(@F),-rpath,'$$ORIGIN' $(SYSTEM_LIBS)

$(BENCH)/workload: $(call bench_object,workload) $(BENCH)/libcuda.so.1 $(BENCH)/libcudart.so.13
$(BENCH)/spawn: $(call bench_object,spawn)
$(BENCH)/workload $(BENCH)/spawn:
	$(call step,LINK)
	$Q$(CXX) $^ -o $@ $(SEALED) -Wl,-z,lazy,-rpath,'$$ORIGIN' $(SYSTEM_LIBS)

$(BENCH)/empty.so:
	$(call step,LINK)
	$Q$(CXX) -shared -x c /dev/null -o $@ $(SEALED)

$(BENCH)/lttng/installed: tests/bench/install-peers
	$Q$< $(@D) && touch $@

# With the system's compiler, as LTTng's libraries were.
$(BENCH)/lttng_wrapper.so: tests/bench/lttng_wrapper.c tests/bench/lttng_events.h $(BENCH)/lttng/installed
	$(call step,CC)
	$Qgcc -O2 -shared -fPIC -I. $< -o $@ -llttng-ust -ldl

bench: all $(addprefix $(BENCH)/,workload spawn empty.so lttng_wrapper.so)
	$QTEST_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests "$$(scripts/deps test)"/bin/python -B tests/bench/run.py $(ARGS)
