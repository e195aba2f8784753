#include <catch2/catch_test_macros.hpp>

#include "tests/unit/scene.hpp"

namespace cuguard::test {
namespace {

using enum PoolKind;

/// A pool of one block, whose tensors lie at its start.
PoolScene pool(PoolKind kind, uint64_t reserved_mib, uint64_t allocated_mib) {
    return {.kind = kind,
            .blocks = 1,
            .block_bytes = reserved_mib * MiB,
            .used_blocks = 1,
            .used_bytes = allocated_mib * MiB};
}

/// 42 blocks of 128 MiB, each of them half used.
PoolScene half_used(PoolKind kind) {
    return {.kind = kind, .blocks = 42, .block_bytes = 128 * MiB, .used_blocks = 42, .used_bytes = 64 * MiB};
}

PoolScene leaking(PoolScene scene, uint64_t rises, uint64_t mib_each) {
    scene.trend = {
        .steps = rises + 1, .rises = rises, .top = {rises * mib_each * MiB, rises}, .largest_rise = mib_each * MiB};
    return scene;
}

}  // namespace

TEST_CASE("tensor-leak", "[rules]") {
    const PoolScene full = pool(pytorch, 5690, 5690);
    PoolScene surging = leaking(full, 100, 4);
    surging.surge = GiB;
    check({
        {"a leak fills the pool",
         Scene().has(leaking(full, 300, 16)).refuses(16 * MiB),
         "tensor-leak",
         {"PyTorch found no room for 16 MiB", "16 MiB more at each step", "!smaller batch", "!expandable"}},
        {"a handle finds the card full of it", Scene().has(leaking(full, 300, 16)).fails_vaguely(), "tensor-leak"},
        {"the pieces would have held the request",
         Scene().has(leaking(half_used(pytorch), 40, 64)).refuses(GiB),
         "tensor-leak",
         {"expandable_segments:True"}},
        {"so would a higher cap",
         Scene().has(leaking(pool(jax, 4500, 4500), 100, 32)).refuses(32 * MiB),
         "tensor-leak",
         {"MEM_FRACTION"}},
        {"too few rises", Scene().has(leaking(full, 2, 1000)).refuses(16 * MiB), "card-filled"},
        {"too small a part of the pool", Scene().has(leaking(full, 100, 2)).refuses(16 * MiB), "card-filled"},
        {"smaller than the request", Scene().has(leaking(full, 100, 4)).refuses(GiB), "card-filled"},
        {"this step asked for much more", Scene().has(surging).refuses(16 * MiB), "card-filled"},
    });
}

TEST_CASE("fragmentation", "[rules]") {
    const auto with_setting = [](const char* value) {
        return Scene().with_variable("PYTORCH_CUDA_ALLOC_CONF", value).has(half_used(pytorch)).refuses(GiB);
    };
    PoolScene nearly_full = half_used(pytorch);
    nearly_full.used_bytes = 120 * MiB;
    check({
        {"half of the pool is in holes",
         Scene().has(half_used(pytorch)).refuses(GiB),
         "fragmentation",
         {"2688 MiB of PyTorch's 5376 MiB pool", "The largest is 64 MiB", "export PYTORCH_CUDA_ALLOC_CONF=", "!batch"}},
        {"the user has another setting", with_setting("max_split_size_mb:64"), "fragmentation", {"!export"}},
        {"the switch is on already", with_setting("expandable_segments: True"), "fragmentation", {"!expandable"}},
        {"in TensorFlow", Scene().has(half_used(tensorflow)).refuses(GiB), "fragmentation", {"TF_GPU_ALLOCATOR"}},
        {"the holes do not add up to it", Scene().has(half_used(pytorch)).refuses(3100 * MiB), "card-filled"},
        {"a full pool's usual crumbs", Scene().has(nearly_full).refuses(400 * MiB), "card-filled"},
    });
}

TEST_CASE("pool-capped", "[rules]") {
    check({
        {"JAX's default",
         Scene().has(pool(jax, 4500, 4490)).refuses(32 * MiB),
         "pool-capped",
         {"default is .75", "!batch"}},
        {"the user's fraction",
         Scene().with_variable("XLA_CLIENT_MEM_FRACTION", ".2").has(pool(jax, 1200, 1200)).refuses(MiB),
         "pool-capped",
         {"raise XLA_CLIENT_MEM_FRACTION, which is .2"}},
        {"PyTorch's", Scene().has(pool(pytorch, 1500, 1500)).refuses(MiB), "pool-capped", {"memory_fraction"}},
        {"TensorFlow's",
         Scene().has(pool(tensorflow, 1000, 1000)).refuses(MiB),
         "pool-capped (likely)",
         {"memory_limit"}},
        {"TensorFlow's own margin", Scene().has(pool(tensorflow, 4164, 4164)).refuses(MiB), "card-filled"},
        {"more than the card has free", Scene().has(pool(jax, 4500, 4490)).refuses(1300 * MiB), "card-filled"},
        {"a neighbour has the rest",
         Scene().beside({.pid = 7, .bytes = 4690 * MiB}).has(pool(pytorch, 1000, 1000)).refuses(20 * MiB),
         "other-process"},
    });
}

TEST_CASE("idle-cache", "[rules]") {
    const auto cache = [](PoolKind kind, uint64_t used_blocks) {
        return Scene().has(
            {.kind = kind, .blocks = 568, .block_bytes = 10 * MiB, .used_blocks = used_blocks, .used_bytes = MiB});
    };
    check({
        {"a handle", cache(pytorch, 1).fails_vaguely(), "idle-cache", {"5670 MiB", "--fix", "empty_cache", "!batch"}},
        {"a communicator, which --fix leaves alone",
         cache(pytorch, 1).inside(CallId::cuMemAlloc_v2, 2, 30 * MiB).fails(CallId::ncclCommInitRank, 1),
         "idle-cache",
         {"!--fix"}},
        {"another library's allocation", cache(pytorch, 1).is_refused(GiB), "idle-cache (likely)"},
        {"every block has a tensor in it", cache(pytorch, 568).fails_vaguely(), "card-filled"},
        {"too little is idle", cache(pytorch, 560).is_refused(GiB), "card-filled (likely)"},
        {"a pool that cannot be emptied", Scene().has(pool(tensorflow, 5600, 10)).fails_vaguely(),
         "pool-preallocation"},
    });
}

TEST_CASE("a pool's refusal stands for the calls that led to it", "[rules]") {
    const Scene full = Scene().has(pool(pytorch, 5690, 5690));
    check({
        {"CUDA refused first", Scene(full).is_refused(20 * MiB).refuses(16 * MiB), "card-filled", {"!cuMemAlloc"}},
        {"a later CUDA call does not make it good", Scene(full).refuses(16 * MiB).allocates(MiB), "card-filled"},
        {"more than the card", Scene(full).refuses(100 * GiB), "request-too-large"},
    });
}

}  // namespace cuguard::test
