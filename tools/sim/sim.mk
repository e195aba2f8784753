# The simulated card's stand-in libraries, and the demo program that runs on them.

# What the command links in order to parse a card and select it.
SIM_CLIENT_OBJECTS := $(call objects,tools/sim/card.cpp tools/sim/select.cpp)

SIM := $(BUILD)/lib/cuguard/sim
SIM_GEN := $(BUILD)/gen/sim
SIM_CORE := $(SIM)/libsimcard.so
SIM_LINK = $Q$(CXX) -shared $(SEALED) -s -Wl,-Bsymbolic,-z,defs,-z,noseparate-code,-soname,$(@F) -o $@
sim_objects = $(call objects,$(wildcard $(patsubst %,tools/sim/%.cpp,$1)))
sim_stubs = $(SIM_GEN)/$1.o

# Without exceptions the thin libraries need next to nothing of the C++ runtime.
$(call sim_objects,audit runtime/* libraries/*): private CODE_FLAGS += -fno-exceptions
$(call sim_objects,driver/* runtime/* libraries/*): private SOURCE_FLAGS += -Wno-deprecated-declarations

$(SIM_GEN)/%.cpp: tools/sim/stubs/generate tools/sim/stubs/generate.awk
	$(call step,STUBS)
	$Q$< $* $(CXX) -isystem $(CUDA_HOME)/include $(CPPFLAGS) > $@

$(SIM_GEN)/%.o: $(SIM_GEN)/%.cpp tools/sim/driver/entry_points.hpp
	$Q$(CXX) -I. -fPIC -fvisibility=hidden -fno-exceptions -w -c $< -o $@

# A release's major version and CUDA version, as in release-9-12090.o.
$(SIM_GEN)/release-%.o: tools/sim/export.hpp
	@mkdir -p $(@D)
	$Qecho 'const cuguard::sim::Release cuguard::sim::release = {$(subst -,$(comma),$*)};' | \
	    $(CXX) -fPIC -fvisibility=hidden -include $< -x c++ -c - -o $@
comma := ,

$(SIM_CORE): $(call sim_objects,card core/*) $(call objects,tracer/base/units.cpp tracer/base/text.cpp tracer/base/fmt.cpp)
	$(call step,LINK)
	$(SIM_LINK) $^ -Wl,-z,nodelete $(SYSTEM_LIBS)

$(SIM)/libsimaudit.so: $(call sim_objects,audit)
	$(call step,LINK)
	$(SIM_LINK) $^

$(SIM)/python/%.py: tools/sim/python/%.py
	$(call step,COPY)
	$Qcp $< $@

# $(call stand_in,NAME,VERSION:CUDA ...,INPUTS) makes libNAME.so.VERSION for each release. As in NVIDIA's libraries,
# each symbol's version is the soname, except in those that UNVERSIONED lists.
UNVERSIONED := libcuda.so.1 libnvidia-ml.so.1 libnccl.so.2
define stand_in_release
STAND_INS += $(SIM)/lib$1.so.$2
$(SIM)/lib$1.so.$2: $4 $(SIM_GEN)/release-$(firstword $(subst ., ,$2))-$3.o $(SIM_CORE)
endef
stand_in = $(foreach r,$2,$(eval \
    $(call stand_in_release,$1,$(firstword $(subst :, ,$r)),$(lastword $(subst :, ,$r)),$3)))
sim_library = $(call stand_in,$1,$2,$(call sim_objects,libraries/$1) $(call sim_stubs,$1))

$(call stand_in,cuda,1:13000,$(call sim_objects,driver/*) $(call sim_stubs,cuda) $(call objects,tracer/base/text.cpp tracer/base/fmt.cpp))
$(call stand_in,nvidia-ml,1:13000,$(call sim_objects,libraries/nvml) $(call sim_stubs,nvml))
$(call stand_in,cudart,10.0:10000 10.1:10010 10.2:10020 11.0:11080 12:12090 13:13000,\
    $(call sim_objects,runtime/*) $(call sim_stubs,cudart))

$(call stand_in,cudnn,7:10000,$(call sim_objects,libraries/cudnn_handles libraries/cudnn_queries) $(call sim_stubs,cudnn))
$(call stand_in,cudnn,8:11080 9:12090,\
    $(call sim_objects,libraries/cudnn_dispatcher libraries/cudnn_queries) $(call sim_stubs,cudnn))
$(call stand_in,cudnn_ops_infer,8:11080,$(call sim_objects,libraries/cudnn_handles))
$(call stand_in,cudnn_graph,9:12090,$(call sim_objects,libraries/cudnn_handles))
# These only have to load.
$(foreach part,ops_train cnn_infer cnn_train adv_infer adv_train,$(call stand_in,cudnn_$(part),8:11080))
$(foreach part,ops cnn adv heuristic engines_precompiled engines_runtime_compiled,$(call stand_in,cudnn_$(part),9:12090))

$(call sim_library,cublas,10.0:10000 10:10020 11:11080 12:12090 13:13010)
$(call sim_library,cublasLt,10:10020 11:11080 12:12090 13:13010)
$(call sim_library,cusolver,10.0:10000 10:10020 11:11080 12:13000)
$(call sim_library,cusparse,10.0:10000 10:10020 11:11080 12:12090)
$(call sim_library,cufft,10.0:10000 10:10020 11:12090 12:13000)
$(call sim_library,curand,10.0:10000 10:10020)
$(call sim_library,nccl,2:10000)

$(SIM)/libcusolver.so.10.0: $(SIM)/libcublas.so.10.0
$(SIM)/libcusolver.so.10: $(SIM)/libcublas.so.10
$(SIM)/libcusolver.so.11: $(SIM)/libcublas.so.11
$(SIM)/libcusolver.so.12: $(SIM)/libcublas.so.13

$(STAND_INS):
	$(call step,LINK)
	$(SIM_LINK) $^ $(if $(filter $(@F),$(UNVERSIONED)),,-Wl,--default-symver) \
	    $(if $(filter libcuda.so.1,$(@F)),-Xlinker -znodelete) -Wl,-rpath,'$$ORIGIN' $(SYSTEM_LIBS)

$(BUILD)/lib/cuguard/demo: $(call objects,$(wildcard tools/demo/*.cpp))
	$(call step,LINK)
	$Q$(CXX) $(SEALED) $^ -o $@ $(SYSTEM_LIBS)

# What the demo loads, and what cuguard asks about its failure.
DEMO_PARTS := $(BUILD)/lib/cuguard/demo $(SIM)/libsimaudit.so $(addprefix $(SIM)/,libcuda.so.1 libnvidia-ml.so.1) \
    $(filter $(SIM)/libcudnn%.so.9,$(STAND_INS))

.PHONY: sim
sim: $(STAND_INS) $(SIM)/libsimaudit.so $(SIM)/python/jax_plugins/cuguard_simulated_card.py $(BUILD)/lib/cuguard/demo
all: sim
