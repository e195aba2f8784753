// Shared with entries.S. There is a wrapper for each real function, and two CUDA versions in a process need about 300.
#pragma once

#define CUGUARD_WRAPPER_COUNT 2048
