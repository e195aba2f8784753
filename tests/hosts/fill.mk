# One program with debug information, in three builds whose frames the report must name.

FILL := $(addprefix $(BUILD)/tests/hosts/fill-,c c++ c++-O2)
hosts: $(FILL)

$(FILL): $(BUILD)/tests/hosts/fill-%: tests/hosts/fill.c
	$(call step,CC)
	$Q$(CXX) -x $(subst -, -,$*) -g -isystem $(CUDA_HOME)/include $(CPPFLAGS) $< -x none -o $@ \
	    -L$(CUDA_LIB) -L$(CUDNN_LIB) -lcudart -lcudnn -Wl,--build-id,--allow-shlib-undefined
