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

}  // namespace

std::optional<CallId> find_call(std::string_view name) {
    const auto* row = std::ranges::find_if(call_table, [&](const CallInfo& each) { return name == each.name; });
    return row != std::end(call_table) ? std::optional(static_cast<CallId>(row - call_table)) : std::nullopt;
}

std::string_view display_name(Api api) { return api_names[static_cast<size_t>(api)].display; }
std::string_view library_stem(Api api) { return api_names[static_cast<size_t>(api)].stem; }

}  // namespace cuguard
