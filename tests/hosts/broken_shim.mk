hosts: $(BUILD)/tests/hosts/libbroken_shim.so

$(BUILD)/tests/hosts/libbroken_shim.so: $(call objects,tests/hosts/broken_shim.cpp)
	$(call step,LINK)
	$Q$(CXX) -shared $(SEALED) $^ -o $@
