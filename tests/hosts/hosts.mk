# The programs and libraries that the end-to-end tests put the shim into.

HOSTS := $(BUILD)/tests/hosts
HOST_LINK = $Q$(CXX) $(PLAIN_SPECS) -o $@ -Wl,--build-id,--enable-new-dtags
host_object = $(call objects,tests/hosts/$1.cpp)

hosts: $(addprefix $(HOSTS)/,native refuse real-shared real-static libinterposer.so libecho.so libecho-unbound.so \
    libreloaded1.so libreloaded2.so copy/libplugin.so libplugin.so 8/libplugin.so 9/libplugin.so 8/libplugin-lazy.so 9/libplugin-lazy.so)

$(call host_object,native): CXXFLAGS := -O1 -g
$(call host_object,plugin): CXXFLAGS := -O2 -g1

# It takes the C++ runtime from the compiler's own directory, as a conda program does.
$(HOSTS)/native: $(call host_object,native) $(addprefix $(SIM)/,libcudart.so.12 libcudnn.so.9 libcublas.so.12)
	$(call step,LINK)
	$Q$(CXX) $^ -o $@ -Wl,--build-id,-rpath-link,$(SIM) $(SYSTEM_LIBS)

REAL_CUDNN = $(CUDNN_LIB)/libcudnn.so.9 -Wl,--allow-shlib-undefined,-rpath,$(CUDNN_LIB):$(CUDA_LIB) $(SYSTEM_LIBS)
$(HOSTS)/real-shared: $(call host_object,create_handle)
	$(call step,LINK)
	$(HOST_LINK) $< $(CUDA_LIB)/libcudart.so $(REAL_CUDNN)
$(HOSTS)/real-static: $(call host_object,create_handle)
	$(call step,LINK)
	$(HOST_LINK) $< $(CUDA_LIB)/libcudart_static.a $(REAL_CUDNN)

$(HOSTS)/libinterposer.so: $(call host_object,interposer)
	$(call step,LINK)
	$(HOST_LINK) -shared $< -Wl,--as-needed -ldl

# Like NVIDIA's, these bind to themselves and use the soname as each symbol's version.
ECHO_LINK = $(HOST_LINK) -shared -Wl,-soname,$(@F),--default-symver,--as-needed
$(HOSTS)/libecho.so: $(call host_object,echo)
	$(call step,LINK)
	$(ECHO_LINK) -Wl,-Bsymbolic $< -ldl
$(HOSTS)/libecho-unbound.so: $(call host_object,echo)
	$(call step,LINK)
	$(ECHO_LINK) $< -ldl
$(HOSTS)/%/libcudnn.so: tests/hosts/echo.cpp tracer/calls/calls.def
	$(call step,CXX)
	$(HOST_LINK) -std=c++20 -I. -fPIC -DECHO_COPY=$* -shared -Wl,-soname,libcudnn.so.$*,--default-symver,-Bsymbolic $< \
	    -Wl,--as-needed -ldl && ln -sf libcudnn.so $@.$*

PLUGIN_LINK = $(HOST_LINK) -shared -Wl,--as-needed $^ -Wl,-rpath,'$$ORIGIN' $(SYSTEM_LIBS)
$(HOSTS)/libplugin.so: $(call host_object,plugin) $(HOSTS)/libecho.so
	$(call step,LINK)
	$(PLUGIN_LINK)
$(HOSTS)/%/libplugin.so: $(call host_object,plugin) $(HOSTS)/%/libcudnn.so
	$(call step,LINK)
	$(PLUGIN_LINK) -Wl,-z,now,-z,relro
$(HOSTS)/%/libplugin-lazy.so: $(call host_object,plugin) $(HOSTS)/%/libcudnn.so
	$(call step,LINK)
	$(PLUGIN_LINK) -Wl,-z,lazy

$(HOSTS)/refuse: $(call host_object,refuse)
	$(call step,LINK)
	$Q$(CXX) $(SEALED) $< -o $@

# A second copy of version 9, as a wheel bundles one: it has a soname of its own and the same symbol versions.
$(HOSTS)/copy/libcudnn-1a.so.9: tests/hosts/echo.cpp tracer/calls/calls.def
	$(call step,CXX)
	$Qecho 'libcudnn.so.9 { global: *; };' > $@.map
	$(HOST_LINK) -std=c++20 -I. -fPIC -DECHO_COPY=90 -shared -Wl,-soname,$(@F),--version-script=$@.map,-Bsymbolic $< \
	    -Wl,--as-needed -ldl
$(HOSTS)/copy/libplugin.so: $(call host_object,plugin) $(HOSTS)/copy/libcudnn-1a.so.9
	$(call step,LINK)
	$(PLUGIN_LINK) -Wl,-z,now

$(HOSTS)/libreloaded%.so: tests/hosts/reloaded.S
	$(call step,AS)
	$(HOST_LINK) -shared -DCOPY=$* $<
