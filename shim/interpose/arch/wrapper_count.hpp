// Shared with entries.S.
#pragma once

/// There is a wrapper for each real function, and two CUDA versions in a process need about 300.
#define CUGUARD_WRAPPER_COUNT 2048

/// See shim/frameworks/entries.cpp.
#define CUGUARD_FRAMEWORK_ENTRY_COUNT 4
