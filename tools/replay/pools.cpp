#include "tools/replay/pools.hpp"

#include "tools/replay/protocol.hpp"
#include "tracer/base/sizes.hpp"

namespace cuguard::replaying {
namespace {

/// Frameworks round a pool to 256 bytes or to VMM's granule.
constexpr uint64_t granule = 2 * MiB;

// TensorFlow leaves `small_margin` of less than `small_card`. Of more, it leaves one of `margins`, by its release and
// the GPU's generation, or, up to 2.1, a twentieth if that is more than the first of them.
constexpr uint64_t small_card = 2 * GiB;
constexpr uint64_t small_margin = 225 * MiB;
constexpr uint64_t margins[] = {300 * MiB, 500 * MiB, 1050 * MiB, 1536 * MiB, 1800 * MiB};

bool is_near(uint64_t a, uint64_t b) { return std::max(a, b) - std::min(a, b) < granule; }

/// TensorFlow's limit for `now` free, if `limit` is its limit for `then`.
std::optional<uint64_t> tensorflow_limit(uint64_t limit, uint64_t then, uint64_t now) {
    const uint64_t left = saturating::subtract(then, limit);
    const auto left_is = [&](uint64_t margin) { return is_near(left, margin); };
    const auto oldest = [](uint64_t free) { return std::max(margins[0], free / 20); };
    if (then < small_card ? !left_is(small_margin) : !left_is(oldest(then)) && std::ranges::none_of(margins, left_is))
        return std::nullopt;
    const uint64_t margin = now < small_card                             ? small_margin
                            : then < small_card || left_is(oldest(then)) ? oldest(now)
                                                                         : left;
    return now == then ? limit : margin < now ? now - margin : now;
}

/// The same share of `now`, if `bytes` is a whole percentage of `then`.
std::optional<uint64_t> same_share(uint64_t bytes, uint64_t then, uint64_t now, uint64_t rounding) {
    if (then == 0 || bytes > then) return std::nullopt;
    const uint64_t percent = (bytes * 100 + then / 2) / then;
    const uint64_t exact = then * percent / 100;
    if (percent < 10 || std::max(bytes, exact) - std::min(bytes, exact) >= rounding) return std::nullopt;
    return now == then ? bytes : now * percent / 100;
}

}  // namespace

void Pools::see_query(const Call& recorded, const Call& replayed) {
    Gpu& gpu = gpus_[recorded.device()];
    if (recorded[Role::total] != 0) {
        gpu.then.total = std::min(recorded[Role::total], largest_size);
        gpu.now.total = replayed[Role::total];
    }
    if (!recorded.info().has(Role::free)) return;
    gpu.just_asked = true;
    // A pool's limit is fixed before its first region.
    if (gpu.growing) return;
    gpu.then.free = std::min(recorded[Role::free], largest_size);
    gpu.now.free = replayed[Role::free];
}

std::optional<uint64_t> Pools::resize(const Call& recorded, const Framework* framework) {
    const auto found = gpus_.find(recorded.device());
    const uint64_t bytes = recorded[Role::bytes];
    if (found == gpus_.end() || bytes < 16 * MiB || bytes > largest_size) return std::nullopt;
    Gpu& gpu = found->second;
    const auto& [then, now, just_asked, growing] = gpu;
    const uint64_t unit = recorded.info().space == Space::physical ? granule : 256;

    std::optional<uint64_t> size;
    if (framework != nullptr && framework->preallocates()) {
        // The whole pool at once, or the last region of one that grows.
        size = tensorflow_limit(then.pool + bytes, then.free, now.free);
        if (!size) size = same_share(then.pool + bytes, then.total, now.total, growing ? 1024 : granule);
        if (!size && !growing) size = same_share(bytes, then.free, now.free, granule);
        if (size) size = saturating::subtract(*size, now.pool);
    } else if (std::exchange(gpu.just_asked, false) && !growing && bytes <= then.free && bytes >= then.total / 4) {
        // Of other programs nothing is known, but a round number was surely typed by someone.
        size = tensorflow_limit(bytes, then.free, now.free);
        if (!size && bytes % (256 * MiB) != 0) size = same_share(bytes, then.free, now.free, granule);
        if (!size && bytes % (256 * MiB) != 0 && bytes >= then.free / 4 * 3)
            size = saturating::subtract(now.free, then.free - bytes);
    }
    return size && *size != bytes ? *size / unit * unit : size;
}

void Pools::see_grant(const Call& recorded, uint64_t replayed_bytes, const Framework* framework) {
    // Smaller allocations are not regions of a pool.
    if (framework == nullptr || !framework->preallocates() || recorded.bytes() < MiB) return;
    Gpu& gpu = gpus_[recorded.device()];
    gpu.growing = true;
    gpu.then.pool += std::min(recorded.bytes(), largest_size);
    gpu.now.pool += replayed_bytes;
}

uint64_t backed_off(uint64_t bytes) {
    // In single precision, as they compute it.
    return (static_cast<uint64_t>(static_cast<float>(std::min(bytes, largest_size)) * 0.9F) + 255) / 256 * 256;
}

}  // namespace cuguard::replaying
