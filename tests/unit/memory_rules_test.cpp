// The rules that blame memory. Each table has evidence for its cause, and then evidence that only looks like it.
#include <catch2/catch_test_macros.hpp>

#include "tests/unit/scene.hpp"

namespace cuguard::test {
namespace {

using enum CallId;
using cuda_status::out_of_memory;
using HolderState = fact::Holder::State;

const fact::Framework tensorflow{"TensorFlow", "/env/lib/libtensorflow_framework.so.2"};
const fact::Framework pytorch{"PyTorch", "/env/lib/libtorch_cuda.so"};

fact::Holder job(uint64_t mib, HolderState state = HolderState::running) {
    return {.pid = 812, .bytes = mib * MiB, .name = "python", .parent = 7, .user = "alice", .state = state};
}

/// Many allocations leave this much free.
Scene filled_but(uint64_t mib) { return Scene().allocates((Scene::room - mib * MiB) / 16, 16); }
/// One allocation leaves 100 MiB, and then a create fails.
Scene greedy() { return Scene().allocates(5600 * MiB).fails_vaguely(); }

TEST_CASE("limit-reached", "[rules]") {
    const fact::Process limited{.limit = "1024 MiB"};
    check({
        {"the program's request",
         Scene().with(limited).allocates(900 * MiB).fails(cudaMalloc, out_of_memory, 200 * MiB, Call::refused),
         "limit-reached (likely)",
         {"--limit 1024 MiB refused 200 MiB", "held 900 MiB on GPU 0"}},
        {"a request inside another",
         Scene()
             .with(limited)
             .inside(cuMemAlloc_v2, out_of_memory, 2 * GiB, Call::refused)
             .fails(cudaMalloc, out_of_memory, 2 * GiB),
         "limit-reached (likely)",
         {"refused 2048 MiB"}},
        {"the driver refused it, under a limit", filled_but(100).with(limited).is_refused(200 * MiB),
         "card-filled (likely)"},
    });
}

TEST_CASE("request-too-large", "[rules]") {
    check({
        {"more than the card",
         Scene().is_refused(8 * GiB),
         "request-too-large (likely)",
         {"asked for 8192 MiB", "at most 5700 MiB", "!negative"}},
        {"more than the card less a context", Scene().is_refused(5800 * MiB), "request-too-large (likely)"},
        {"it would fit if the process held less", filled_but(1000).is_refused(3 * GiB), "card-filled (likely)"},
        {"it would fit if a neighbour left", Scene().beside(job(4000)).is_refused(3 * GiB).with_nvml(),
         "other-process (likely)"},
        {"a library's own request", filled_but(100).inside(cuMemAlloc_v2, out_of_memory, 8 * GiB).fails_vaguely(),
         "card-filled"},
    });
}

TEST_CASE("a size that went negative is too large, by any route", "[rules]") {
    const fact::Host limits{
        .address_limit = 64 * GiB, .address_use = 30 * GiB, .cgroup_limit = 8 * GiB, .cgroup_use = GiB};
    for (const uint64_t size : {-uint64_t{1}, -4 * KiB, -64 * MiB, -2 * GiB}) {
        for (const CallId id :
             {cuMemAlloc_v2, cudaMalloc, cudaMallocManaged, cudaMallocAsync, cuMemCreate, cudaMallocHost}) {
            INFO(info(id).name << " of " << size);
            const char* const cause = "request-too-large (likely)";
            check({
                {"on an empty card", Scene().fails(id, out_of_memory, size), cause, {"gone negative"}},
                {"on a full card", filled_but(10).fails(id, out_of_memory, size).with(limits), cause},
                {"with no context", Scene().without_context().fails(id, out_of_memory, size), cause},
                {"as an invalid value", Scene().fails(id, cuda_status::invalid_value, size), cause},
                {"under --limit", Scene().fails(id, out_of_memory, size, Call::refused), cause, {"!--limit"}},
            });
        }
    }
}

TEST_CASE("host-memory", "[rules]") {
    const fact::Host few_addresses{.address_limit = 16 * GiB, .address_use = 15 * GiB};
    const fact::Host full_cgroup{.cgroup_limit = 4000 * MiB, .cgroup_use = 3900 * MiB};
    const fact::Host roomy{.address_limit = 512 * GiB,
                           .lock_limit = 64 * MiB,
                           .address_use = GiB,
                           .available = 8 * GiB,
                           .cgroup_limit = 64 * GiB,
                           .cgroup_use = GiB};
    check({
        {"pinned memory, over the lock limit",
         Scene().fails(cudaMallocHost, out_of_memory, GiB).with(roomy),
         "host-memory (likely)",
         {"is host memory", "ulimit -l"}},
        {"pinned memory, more than there is",
         Scene().fails(cudaMallocHost, out_of_memory, 9 * GiB).with(roomy),
         "host-memory (likely)",
         {"had 8192 MiB available", "!ulimit"}},
        {"pinned memory, on a full card", filled_but(10).fails(cudaMallocHost, out_of_memory, GiB),
         "host-memory (likely)"},
        {"cuDNN says so", Scene().fails(cudnnCreate, cudnn9_status::host_allocation_failed), "host-memory"},
        {"pinned memory inside a create", Scene().inside(cuMemHostAlloc, out_of_memory, MiB).fails_vaguely(),
         "host-memory"},
        {"room on the card, and no addresses",
         Scene().is_refused(2 * GiB).with(few_addresses),
         "host-memory (likely)",
         {"The card had room", "ulimit -v"}},
        {"no addresses to start CUDA",
         Scene().without_context().fails(cuInit, out_of_memory).with(few_addresses),
         "host-memory (likely)",
         {"before it had a context"}},
        {"a full control group",
         Scene().fails_vaguely().with(full_cgroup),
         "host-memory (likely)",
         {"may use 4000 MiB"}},
        {"limits that are far off", Scene().fails_vaguely().with(roomy), "unknown"},
        {"addresses enough for this request", Scene().is_refused(512 * MiB).with(few_addresses), "unknown"},
        {"a full card outweighs a limit", filled_but(100).fails_vaguely().with(few_addresses), "card-filled"},
        {"a status that is not about memory", Scene().fails(cudnnCreate, 2000).with(full_cgroup), "unknown"},
    });
}

TEST_CASE("handle-leak", "[rules]") {
    check({
        {"handles fill the card",
         Scene().makes_handles(56, 100 * MiB).fails_vaguely(),
         "handle-leak",
         {"56 cuDNN handles", "hold 5600 MiB"}},
        {"another library's are to blame",
         Scene().makes_handles(8, 700 * MiB, cublasCreate_v2).fails_vaguely(),
         "handle-leak",
         {"8 cuBLAS handles"}},
        {"very many, beside larger allocations",
         Scene().allocates(270 * MiB, 16).makes_handles(128, 10 * MiB).fails_vaguely(), "handle-leak (likely)"},
        {"a few that are dear", Scene().makes_handles(7, 800 * MiB).fails_vaguely(), "card-filled"},
        {"one for each of many threads", Scene().allocates(270 * MiB, 16).makes_handles(127, 10 * MiB).fails_vaguely(),
         "card-filled"},
        {"very many that hold less than is free",
         Scene().allocates(330 * MiB, 16).makes_handles(128, MiB).fails_vaguely(), "card-filled"},
        {"many, beside a larger neighbour",
         Scene().beside(job(5000)).makes_handles(60, 10 * MiB).fails_vaguely().with_nvml(), "other-process"},
        {"many, on a card with room", Scene().makes_handles(200, 10 * MiB).fails_vaguely(), "unknown"},
    });
}

TEST_CASE("pool-preallocation", "[rules]") {
    const std::string growth = "TF_FORCE_GPU_ALLOW_GROWTH";
    check({
        {"one allocation",
         greedy(),
         "pool-preallocation",
         {"This process took 5600 MiB of this 6000 MiB card in one allocation", "100 MiB was free when cuDNN asked",
          "--fix"}},
        {"one run of chunks",
         Scene().allocates(100 * MiB, 56, cuMemCreate).fails_vaguely(),
         "pool-preallocation",
         {"one run of chunks"}},
        {"TensorFlow's",
         greedy().with(tensorflow),
         "pool-preallocation",
         {"TensorFlow took", "export TF_FORCE_GPU_ALLOW_GROWTH=true", "os.environ"}},
        {"a value that TensorFlow ignores",
         greedy().with(tensorflow).with_variable(growth, "1"),
         "pool-preallocation",
         {"is '1', which TensorFlow does not take for 'true'"}},
        {"growth is switched off",
         greedy().with(tensorflow).with_variable(growth, "false"),
         "pool-preallocation",
         {"asks for that"}},
        {"--fix is on already",
         greedy().with(tensorflow).with(fact::Process{.fix = true}),
         "pool-preallocation",
         {"larger --reserve", "!--fix"}},
        {"either of two frameworks",
         greedy().with(tensorflow).with(pytorch),
         "pool-preallocation",
         {"This process took"}},
        {"TensorFlow's usual margin", Scene().allocates(4650 * MiB).fails_vaguely().with(tensorflow),
         "pool-preallocation (likely)"},
        {"what a neighbour left",
         Scene().beside(job(3000)).allocates(2600 * MiB).fails_vaguely().with(tensorflow).with_nvml(),
         "pool-preallocation",
         {"Other processes hold 3000 MiB"}},
        {"as much, but from no known framework",
         Scene().beside(job(3000)).allocates(2600 * MiB).fails_vaguely().with_nvml(), "other-process"},
        {"the little that a neighbour left",
         Scene().beside(job(4700)).allocates(900 * MiB).fails_vaguely().with(tensorflow).with_nvml(), "other-process"},
        {"a pool that grew", greedy().with(tensorflow).with_variable(growth, "true"), "card-filled"},
        {"PyTorch's expandable segments", Scene().allocates(100 * MiB, 56, cuMemCreate).fails_vaguely().with(pytorch),
         "card-filled"},
        {"a pool that leaves room", Scene().allocates(3500 * MiB).fails_vaguely().with(tensorflow), "unknown"},
    });
}

TEST_CASE("other-process", "[rules]") {
    fact::Holder sibling = job(5600);
    sibling.role = fact::Holder::Role::same_job;
    const fact::Holder unseen{.pid = 40000, .bytes = 5600 * MiB};
    check({
        {"NVML names it",
         Scene().beside(job(5600)).fails_vaguely().with_nvml(),
         "other-process",
         {"pid 812 (python, alice) holds 5600 MiB"}},
        {"stopped",
         Scene().beside(job(5600, HolderState::stopped)).fails_vaguely().with_nvml(),
         "other-process",
         {"kill -CONT 812"}},
        {"a zombie",
         Scene().beside(job(5600, HolderState::zombie)).fails_vaguely().with_nvml(),
         "other-process",
         {"end its parent, pid 7"}},
        {"a sibling worker",
         Scene().beside(sibling).fails_vaguely().with_nvml(),
         "other-process",
         {"each worker its own GPU"}},
        {"no NVML",
         Scene().loses(5600 * MiB).fails_vaguely().with(fact::Nvml{.error = "NVML is not installed"}),
         "other-process",
         {"unknown: NVML is not installed"}},
        {"no NVML, and under half the card", Scene().loses(3600 * MiB).allocates(125 * MiB, 16).fails_vaguely(),
         "other-process (likely)"},
        {"no room for a context",
         Scene().without_context().beside(job(5900)).fails(cuDevicePrimaryCtxRetain, out_of_memory).with_nvml(),
         "other-process (likely)",
         {"when a new context asked", "pid 812"}},
        {"no context and no NVML",
         Scene().without_context().fails(cuDevicePrimaryCtxRetain, out_of_memory),
         "other-process (likely)",
         {"no memory for a new context"}},
        {"managed memory that is not on the card",
         Scene().beside(job(5600)).allocates(4 * GiB, 2, cuMemAllocManaged).fails_vaguely().with_nvml(),
         "other-process"},
        {"this process, under another namespace's pid",
         filled_but(100).fails_vaguely().with(unseen),
         "card-filled",
         {"!40000", "!Other processes"}},
        {"a smaller neighbour", Scene().beside(job(2000)).allocates(225 * MiB, 16).fails_vaguely().with_nvml(),
         "card-filled"},
        {"a neighbour that leaves room", Scene().beside(job(3000)).fails_vaguely().with_nvml(), "unknown"},
    });
}

TEST_CASE("card-filled", "[rules]") {
    const Scene idle_pool = Scene().allocates(350 * MiB, 16, cuMemAllocAsync).frees_all().fails_vaguely();
    check({
        {"a create",
         filled_but(100).fails_vaguely(),
         "card-filled",
         {"holds 5600 MiB of this 6000 MiB card, in 16 allocations", "--fix"}},
        {"an allocation",
         filled_but(100).is_refused(200 * MiB).with(pytorch),
         "card-filled (likely)",
         {"the program asked for 200 MiB", "!--fix", "!cache"}},
        {"PyTorch's cache",
         filled_but(100).fails_vaguely().with(pytorch),
         "card-filled",
         {"PyTorch's cache", "torch.cuda.empty_cache()"}},
        {"--fix is on already",
         filled_but(100).with(fact::Process{.fix = true}).fails_vaguely(),
         "card-filled",
         {"!--fix"}},
        {"a pool that keeps what is freed",
         Scene(idle_pool).with_nvml(),
         "card-filled",
         {"a stream-ordered pool keeps"}},
        {"the same without NVML", idle_pool, "card-filled (likely)"},
        {"this process holds under a quarter",
         Scene(4000 * MiB).allocates(60 * MiB, 16).loses(1600 * MiB).fails_vaguely(),
         "unknown",
         {"Who holds the rest is unknown"}},
        {"a later allocation succeeds", filled_but(100).is_refused(200 * MiB).allocates(MiB), ""},
        {"the process exits 0", filled_but(100).fails_vaguely().exits(0), ""},
        {"a status that is not about memory", filled_but(100).fails(cudnnCreate, 2000), "unknown"},
    });
}

TEST_CASE("how full a card must be", "[rules]") {
    const auto after_inner_refusal = [](uint64_t free_mib, uint64_t request_mib) {
        return filled_but(free_mib).inside(cuMemAlloc_v2, out_of_memory, request_mib * MiB).fails_vaguely();
    };
    check({
        {"less than a first handle may need", filled_but(767).fails_vaguely(), "card-filled"},
        {"as much as it may need", filled_but(768).fails_vaguely(), "card-filled (likely)"},
        {"little is free on a small card that is empty",
         Scene(1000 * MiB).fails_vaguely(),
         "unknown",
         {"Ruled out: a full card"}},
        {"under three tenths of the card", filled_but(1799).fails_vaguely(), "card-filled (likely)"},
        {"three tenths", filled_but(1800).fails_vaguely(), "unknown"},
        {"a refusal inside, with under 2 GiB", after_inner_refusal(2047, 10), "card-filled"},
        {"a refusal inside, with 2 GiB", after_inner_refusal(2048, 10), "unknown"},
        {"a refusal inside of more than is free", after_inner_refusal(2500, 2501), "card-filled"},
        {"an allocation of nearly all that is free", filled_but(1000).is_refused(937 * MiB), "card-filled (likely)"},
        {"an allocation that should have fitted", filled_but(1000).is_refused(936 * MiB), "unknown"},
    });
}

TEST_CASE("waiting is worth it only where memory would help", "[rules]") {
    const auto prospect_of = [](const Scene& scene) {
        return prospect(scene.state(), scene.state().failures.list.back());
    };
    const auto beside_a_job = prospect_of(Scene().beside(job(5600)).fails_vaguely().with_nvml());
    CHECK(beside_a_job.value().others == 5600 * MiB);
    CHECK(beside_a_job.value().holders == "pid 812 (python, alice) holds 5600 MiB");
    CHECK_FALSE(prospect_of(Scene().fails_vaguely()));
    CHECK_FALSE(prospect_of(Scene().beside(job(5600)).is_refused(8 * GiB).with_nvml()));
    CHECK_FALSE(prospect_of(Scene().beside(job(5600)).is_refused(-MiB).with_nvml()));
    CHECK_FALSE(prospect_of(Scene().beside(job(5600)).cannot_load("libcudnn_ops.so.9").fails_vaguely()));
}

}  // namespace
}  // namespace cuguard::test
