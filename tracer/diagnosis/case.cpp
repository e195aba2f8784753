#include "tracer/diagnosis/case.hpp"

#include "tracer/calls/libraries.hpp"

namespace cuguard {

const fact::Device& Case::device() const {
    const auto found = state.devices.find(std::max(call().device(), 0));
    return found != state.devices.end() ? found->second : or_blank<fact::Device>(std::nullopt);
}

std::pair<int, std::string_view> Case::deepest_error() const {
    if (failure.kind != Failure::Kind::call) return {};
    if (failure.inner.status != 0 && !failure.inner.info().is_library()) {
        return {failure.inner.status, failure.inner.info().name};
    }
    if (!call().info().is_library()) return {call().status, call().info().name};
    // A library remembers that CUDA did not start, and does not ask again.
    if (state.failures.init_status != 0) return {state.failures.init_status, "cuInit"};
    if (const int status = driver().version_status.value_or(0)) return {status, "cuDriverGetVersion"};
    return {driver().context_status.value_or(0), "cuMemGetInfo"};
}

int Case::cuda_status() const { return deepest_error().first; }

std::string Case::cuda_status_text() const {
    const auto [status, name] = deepest_error();
    const Api of = name.starts_with("cuda") ? Api::runtime : Api::driver;
    return fmt::format("{} returned {} ({})", name, status_name(of, status), status);
}

std::vector<const Failure*> Case::failed_loads() const {
    if (is_load()) return {&failure};
    std::vector<const Failure*> loads;
    const LibraryName own{library_stem(api())};
    for (const Failure& load : state.failures.list) {
        const auto name = load.kind == Failure::Kind::load && load.count > 0 ? gpu_library(load.library) : std::nullopt;
        if (!name || failure.kind == Failure::Kind::suspect) continue;
        // A process that died inside a create may have died of any load that failed there.
        const bool fatal = failure.kind == Failure::Kind::unfinished && load.call.end >= call().start;
        // A load from before the call was shrugged off if some version of that library has been loaded all the same.
        const bool replaced = load.call.end < call().start &&
                              std::ranges::any_of(
                                  failure.evidence.libraries,
                                  [&](const fact::Library& loaded) {
                                      return gpu_library(loaded.path).value_or(LibraryName{}).stem == name->stem;
                                  });
        const bool ran_out = failure.inner.status == cuda_status::out_of_memory;
        const bool needed = name->family() == own.family() && call().info().is_library() && !replaced && !ran_out;
        if (fatal || ((needed || name->stem == "libcuda") && load.first.end <= call().end)) loads.push_back(&load);
    }
    return loads;
}

std::string Case::at(uint32_t stack) const {
    const std::string origin = origin_of(state, state.stack(stack), namer);
    return origin.empty() ? "" : ", at " + origin;
}

std::string_view Case::asker() const {
    if (call().info().is_library()) return display_name(api());
    return call().info().effect == Effect::allocate ? "the program" : "a new context";
}

}  // namespace cuguard
