# A library with libunwind's soname and exports, which cuguard's own unwinder must not meet.

HOST_UNWINDER := $(BUILD)/tests/hosts/unwinder/libunwind.so.8
hosts: $(HOST_UNWINDER)

$(HOST_UNWINDER): tests/hosts/host_unwinder.c
	$(call step,CC)
	$Q$(CXX) $(PLAIN_SPECS) -x c -shared -fPIC $< -o $@ -Wl,--as-needed,-soname,$(@F)
