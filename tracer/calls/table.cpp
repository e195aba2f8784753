#include "tracer/calls/table.hpp"

namespace cuguard {
namespace {

struct ApiNames {
    char display[16];
    char stem[16];
};

constexpr ApiNames api_names[api_count] = {
    {"the driver", "libcuda"},   {"the runtime", "libcudart"}, {"cuDNN", "libcudnn"},       {"cuBLAS", "libcublas"},
    {"cuBLASLt", "libcublasLt"}, {"cuSOLVER", "libcusolver"},  {"cuSPARSE", "libcusparse"}, {"cuFFT", "libcufft"},
    {"cuRAND", "libcurand"},     {"NCCL", "libnccl"},
};

// Every dlsym in the process asks whether its name is ours, so names are found by a hash of a few letters.
constexpr size_t bucket_count = 1024;

constexpr size_t bucket_of(std::string_view name) {
    const size_t n = name.size();
    return (n * 331 + size_t(name[n - 1]) * 97 + size_t(name[n - 4]) * 29 + size_t(name[n / 2]) * 7 + size_t(name[4])) %
           bucket_count;
}

constexpr auto buckets = [] {
    std::array<CallId, bucket_count> ids{};
    ids.fill(CallId::count);
    for (size_t id = 0; id < call_count; ++id) {
        size_t bucket = bucket_of(call_table[id].name);
        while (ids[bucket] != CallId::count) bucket = (bucket + 1) % bucket_count;
        ids[bucket] = static_cast<CallId>(id);
    }
    return ids;
}();

}  // namespace

std::optional<CallId> find_call(std::string_view name) {
    if (name.size() < 5) return std::nullopt;
    for (size_t bucket = bucket_of(name); buckets[bucket] != CallId::count; bucket = (bucket + 1) % bucket_count) {
        if (name == info(buckets[bucket]).name) return buckets[bucket];
    }
    return std::nullopt;
}

std::string_view display_name(Api api) { return api_names[static_cast<size_t>(api)].display; }
std::string_view library_stem(Api api) { return api_names[static_cast<size_t>(api)].stem; }

}  // namespace cuguard
