// Every figure by which cuguard judges, with where it comes from.
//
// "Reported" figures are from other people's public reports and from frameworks' source, not from measurements of our
// own. A "judgement" has no such source: it is a line drawn between two kinds of case, for the reason that is given.
#pragma once

#include "tracer/base/units.hpp"

namespace cuguard::threshold {

struct Fraction {
    uint64_t numerator;
    uint64_t denominator;

    /// Divides first, so that no size overflows.
    constexpr uint64_t of(uint64_t whole) const { return whole / denominator * numerator; }
};

// ---- What handles and contexts take

/// With less than this free, a library's first handle in a context may well fail. Reported: first handles took 84 to
/// 316 MiB (NVIDIA/TensorRT issues 1221 and 2460), and the dearest that we know of 520 MB. The margin is a judgement.
constexpr uint64_t first_handle_need = 768 * MiB;

/// With less than this free, a first handle is not worth trying, while most later ones fit. A judgement: later handles
/// are reported at 8 to 10 MiB, but at 64 to 72 MiB too (TensorRT-LLM issue 455), and cuBLAS 12's first at only 8 MiB
/// (llama.cpp issue 5576).
constexpr uint64_t later_handle_need = 64 * MiB;

/// The most that a context and its code are taken to hold, when NVML does not say. A judgement, meant to cover a
/// framework without lazy loading. It errs high, so that a process's own memory is not blamed on others.
constexpr uint64_t large_context = GiB;
/// On a small card the context is taken to be no more than this. A judgement.
constexpr Fraction largest_context_share{1, 4};

// ---- Whether the card was full

/// An allocation may fail although this much more is free. cuda.h says that not all free memory can be allocated; the
/// amount is a judgement.
constexpr uint64_t fragmentation = 64 * MiB;

/// Having less than `first_handle_need` proves a shortage only if it is also less than this much of the card, since a
/// small card has little free even when it is empty. A judgement.
constexpr Fraction proven_full_share{1, 2};

/// With more than this free, a failed create is not put down to memory. It is a little above the most that TensorFlow
/// leaves beside its pool, which is 1800 MiB (gpu_device.cc, 2.14).
constexpr uint64_t doubtful_room = 2 * GiB;
/// Below `doubtful_room`, a shortage is likely if less than this much of the card is free. A judgement, a little above
/// the quarter that JAX leaves by default.
constexpr Fraction likely_full_share{3, 10};

/// From here up a size has its sign bit set, so it was negative or overflowed before it reached CUDA.
constexpr uint64_t negative_size = uint64_t{1} << 63;

// ---- Who filled it

/// One block that is more than this much of the card is a pool, whoever made it. A judgement: JAX takes three quarters
/// by default and TensorFlow nearly all, while a single tensor is seldom half.
constexpr Fraction pool_share_of_card{1, 2};
/// Beside a neighbour a pool is smaller. Then the block of a framework that preallocates counts as one if it is at
/// least this large, and more than that much of what the neighbour left. Both are judgements.
constexpr uint64_t least_pool = GiB;
constexpr Fraction pool_share_of_room{1, 2};

/// Handles dominate a process if they hold more than this much of its memory. A judgement.
constexpr Fraction dominant_share{1, 2};
/// How many live handles from one place are a leak, if they dominate and if they do not. Judgements: PyTorch and CuPy
/// make one for each thread, so the second is above the number of threads that most jobs have.
constexpr uint64_t dominant_leak_handles = 8;
constexpr uint64_t lesser_leak_handles = 128;

/// Use that NVML does not attribute is certainly other processes' if it is at least this much of the card. A judgement:
/// less could be this process's own code and graphs, which no call shows.
constexpr Fraction surely_others_share{1, 2};

/// A process is said to have filled the card only if its memory and its request come to this much of it. A judgement.
constexpr Fraction filling_share{1, 4};

/// A part of a process's memory that is smaller than this is left out of a verdict. A judgement, for brevity.
constexpr Fraction worth_mentioning{1, 20};

/// NVML is asked after a failure, at worst at exit. Its figures describe the failure if the free memory has changed by
/// no more than this. A judgement.
constexpr uint64_t most_drift = 16 * MiB;

// ---- Inside a pool

/// How often what a statement holds must have risen, to be named as the cause of a shortage, and to be pointed out
/// where nothing has failed. Judgements: a card may hold only four or five kept models, while a warm-up has a few rises
/// too.
constexpr uint64_t rises_of_leak = 3;
constexpr uint64_t rises_of_growth = 10;
/// Rises are alike if none is more than this much of their sum. A doubling's last is always more than half.
constexpr Fraction largest_rise_share{1, 2};
/// A climb is a new thing only if it has this many more rises than any that was given back. A judgement.
constexpr Fraction longer_climb{1, 2};

/// A leak that is less than this much of a pool's tensors, or of other processes' memory, is not what filled the card.
/// A judgement, set low because a job is often sized to nearly fill it.
constexpr Fraction leak_share{1, 20};
/// Where nothing has failed, growth is pointed out from this much, and from this much of the peak. Judgements: a list
/// of scalar losses should not be.
constexpr uint64_t least_growth = 8 * MiB;
constexpr Fraction least_growth_share{1, 100};

/// A full pool always has some small pieces idle. They are the cause from this much of it. A judgement.
constexpr Fraction fragmented_share{1, 10};

/// A pool has got past a refusal once it has granted this much of what it then held. A judgement: a training step
/// takes more, and the clean-up after an error less.
constexpr Fraction recovery_share{1, 2};

/// What TensorFlow leaves outside its pool, by the card's compute capability (gpu_device.cc, 2.14), and the share of
/// the free memory that older releases leave.
constexpr uint64_t tensorflow_margin(int capability) {
    if (capability < 70) return 500 * MiB;
    if (capability < 80) return 1050 * MiB;
    if (capability < 90) return 1536 * MiB;
    return 1800 * MiB;
}
constexpr Fraction older_tensorflow_margin{6, 100};

// ---- Other processes

/// Others who hold less than this are a desktop, which is not going to leave. A judgement.
constexpr uint64_t worth_waiting_for = 512 * MiB;

/// A GPU is idle if no more than this is in use that NVML's list does not explain. A judgement: the driver keeps some
/// hundreds of MiB for itself, and a job in another container, which is not listed, usually holds more.
constexpr uint64_t idle_use = GiB;

// ---- Host memory

/// The address space that starting CUDA, or making a pool, is taken to reserve: so many times the card's size, and at
/// least that much. Judgements: NVIDIA documents no figure.
constexpr uint64_t addresses_per_card_byte = 2;
constexpr uint64_t least_reserved_addresses = 8 * GiB;

/// A control group that uses more than this much of its limit is full. A judgement.
constexpr Fraction full_cgroup_share{19, 20};

}  // namespace cuguard::threshold
