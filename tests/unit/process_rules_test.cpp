// The rules that blame the state of the process, and what is said when none holds. Each table has evidence for its
// cause, and then evidence that only looks like it.
#include <catch2/catch_test_macros.hpp>

#include "tests/unit/scene.hpp"

namespace cuguard::test {
namespace {

using enum CallId;

constexpr int illegal_address = 700;
constexpr int device_assertion = 710;

Scene on_a_full_card() { return Scene().allocates(5600 * MiB); }

TEST_CASE("during-exit", "[rules]") {
    check({
        {"the driver has shut down",
         Scene().fails_vaguely().with(fact::Driver{.context_status = cuda_status::shutting_down}), "during-exit"},
        {"exit had begun", Scene().fails_vaguely().while_exiting(), "during-exit (likely)"},
        {"exit had begun, on a full card", on_a_full_card().fails_vaguely().while_exiting(), "pool-preallocation"},
        {"exit had begun, after a kernel failed",
         Scene().inside(cuMemAlloc_v2, illegal_address).fails_vaguely().while_exiting(), "sticky-error"},
        {"an allocation at exit", Scene().is_refused(MiB).while_exiting(), "unknown"},
        {"an allocation after the shutdown", Scene().calls(cudaMalloc, cuda_status::shutting_down), ""},
    });
}

TEST_CASE("fork-after-init", "[rules]") {
    const fact::Process forked{.parent = 99, .parent_call = "cuInit", .parent_origin = "train.py:3"};
    check({
        {"a create",
         Scene().with(forked).inside(cuInit, cuda_status::not_initialised).fails_vaguely(),
         "fork-after-init",
         {"from pid 99", "was cuInit, at train.py:3."}},
        {"an allocation", Scene().with(forked).fails(cudaMalloc, cuda_status::not_initialised, MiB),
         "fork-after-init (likely)"},
        {"the parent had not used CUDA",
         Scene().with(fact::Process{.parent = 99}).fails(cuMemAlloc_v2, cuda_status::not_initialised, MiB), "unknown"},
        {"a child with another trouble", on_a_full_card().with(forked).fails_vaguely(), "pool-preallocation"},
        {"the same number from cuBLAS", Scene().with(forked).fails(cublasCreate_v2, cuda_status::not_initialised),
         "unknown"},
    });
}

TEST_CASE("sticky-error", "[rules]") {
    check({
        {"inside a create that speaks of memory",
         on_a_full_card()
             .inside(cuMemAlloc_v2, device_assertion, MiB)
             .fails(cublasCreate_v2, cublas_status::alloc_failed),
         "sticky-error",
         {"CUDA_ERROR_ASSERT (710)"}},
        {"only the probe finds it",
         Scene().fails_vaguely().with(fact::Driver{.context_status = illegal_address}),
         "sticky-error",
         {"cuMemGetInfo returned"}},
        {"an allocation",
         Scene().fails(cudaMalloc, illegal_address, MiB),
         "sticky-error (likely)",
         {"cudaErrorIllegalAddress"}},
        {"a launch that lacked resources", Scene().inside(cuMemAlloc_v2, 701).fails_vaguely(), "unknown"},
        {"an earlier refusal does not stick", Scene().is_refused(8 * GiB).allocates(MiB).fails_vaguely(), "unknown"},
    });
}

TEST_CASE("during-capture", "[rules]") {
    check({
        {"the driver says so",
         on_a_full_card().inside(cuMemAlloc_v2, cuda_status::capture_unsupported, MiB).fails_vaguely(),
         "during-capture",
         {"cuDNN may not allocate"}},
        {"a capture is open", Scene().calls(cuStreamBeginCapture_v2).fails_vaguely(), "during-capture (likely)"},
        {"a capture is open, on a full card", on_a_full_card().calls(cuStreamBeginCapture_v2).fails_vaguely(),
         "pool-preallocation"},
        {"the capture has ended", Scene().calls(cuStreamBeginCapture_v2).calls(cuStreamEndCapture).fails_vaguely(),
         "unknown"},
        {"a plain refusal during one", Scene().calls(cuStreamBeginCapture_v2).is_refused(MiB), "unknown"},
    });
}

TEST_CASE("exclusive-mode", "[rules]") {
    const auto turned_away = [] {
        return Scene()
            .without_context()
            .inside(cuDevicePrimaryCtxRetain, cuda_status::device_unavailable)
            .fails_vaguely();
    };
    const fact::Nvml exclusive{.compute_mode = fact::compute_mode::exclusive};
    const fact::Holder desktop{.pid = 5, .bytes = GiB, .graphics = true, .name = "Xorg"};
    const fact::Holder rank{.pid = 812, .bytes = 300 * MiB, .name = "python"};
    check({
        {"it has an owner",
         turned_away().with(exclusive).with(desktop).with(rank),
         "exclusive-mode",
         {"in exclusive compute mode", "pid 812", "!Xorg"}},
        {"only the driver knows the mode",
         turned_away().with(fact::Device{.compute_mode = fact::compute_mode::prohibited}),
         "exclusive-mode",
         {"in prohibited compute mode"}},
        {"the mode is unknown", turned_away(), "exclusive-mode (likely)", {"!compute mode"}},
        {"the GPU is shared", turned_away().with(fact::Nvml{.compute_mode = fact::compute_mode::shared}), "unknown"},
        {"this process is the owner", on_a_full_card().fails_vaguely().with(exclusive), "pool-preallocation"},
    });
}

TEST_CASE("jit-cache", "[rules]") {
    const fact::Cache unusable{"/home/me/.nv", "belongs to user 0"};
    check({
        {"all else is well",
         Scene().fails_vaguely().with(unusable),
         "jit-cache (likely)",
         {"/home/me/.nv belongs to user 0"}},
        {"a card that is only likely to be full", Scene().allocates(4500 * MiB).fails_vaguely().with(unusable),
         "jit-cache (likely)"},
        {"a full card", on_a_full_card().fails_vaguely().with(unusable), "pool-preallocation"},
        {"a cache that works", Scene().fails_vaguely().with(fact::Cache{"/home/me/.nv/ComputeCache"}), "unknown"},
        {"the driver gave an error",
         Scene().inside(cuMemAlloc_v2, cuda_status::invalid_value).fails_vaguely().with(unusable), "unknown"},
        {"nothing is known of the card", Scene().without_context().fails_vaguely().with(unusable), "unknown"},
        {"a bad parameter", Scene().fails(cudnnCreate, 2000).with(unusable), "unknown"},
    });
}

TEST_CASE("unknown", "[rules]") {
    const fact::Driver healthy{.context_status = 0, .log = "first\nlast\n", .version = 12040};
    check({
        {"all is well",
         Scene().fails_vaguely().with(healthy).with(fact::Library{"/lib/libcudnn.so.9"}),
         "unknown",
         {"Ruled out: a full card (5700 MiB of 6000 MiB was free); a missing driver (it supports CUDA 12.4); an "
          "earlier kernel's error; libraries that are missing or mixed.",
          "log ends: last"}},
        {"nothing is known", Scene().without_context().fails_vaguely(), "unknown", {"!Ruled out"}},
        {"an error that no rule knows",
         Scene().inside(cuMemAlloc_v2, cuda_status::invalid_value).fails_vaguely(),
         "unknown",
         {"cuMemAlloc_v2 returned CUDA_ERROR_INVALID_VALUE"}},
        {"the process died inside", Scene().dies_inside(cudnnCreate), "unknown", {"killed by SIGABRT inside the call"}},
    });
}

}  // namespace
}  // namespace cuguard::test
