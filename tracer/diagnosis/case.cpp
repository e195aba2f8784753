#include "tracer/diagnosis/case.hpp"

#include "tracer/calls/libraries.hpp"

namespace cuguard {
namespace {

bool some_version_is_loaded(const Case& problem, const LibraryName& wanted) {
    return std::ranges::any_of(problem.evidence().libraries, [&](const fact::Library& loaded) {
        return library_name(loaded.path).stem == wanted.stem;
    });
}

/// Whether a library that did not load can be why a call failed or never returned. Programs look for many libraries
/// that they can do without, so the load must have a connection with the call.
bool bears_on(const Case& problem, const Failure& load) {
    const std::optional<LibraryName> name = gpu_library(load.library);
    if (!name) return false;
    const Call& call = problem.call();
    const bool before_the_call = load.call.end < call.start;

    // A process that died inside a create may have died of any load that failed there.
    if (problem.failure.kind == Failure::Kind::unfinished && !before_the_call) return true;
    if (load.first.end > call.end) return false;
    if (name->is(Api::driver)) return true;
    if (!call.info().is_library() || !name->is_part_of(problem.api())) return false;
    // The library got as far as asking for memory, so it had what it needed.
    if (problem.failure.inner.status == cuda_status::out_of_memory) return false;
    // The program may have gone on to load another version.
    return !before_the_call || !some_version_is_loaded(problem, *name);
}

}  // namespace

const fact::Device& Case::device() const {
    const auto found = state.devices.find(std::max(call().device(), 0));
    if (found == state.devices.end()) return or_blank<fact::Device>(std::nullopt);
    return found->second;
}

const PoolAtFailure* Case::refusing_pool() const {
    const auto found = std::ranges::find_if(failure.pools, &PoolAtFailure::refused);
    return found != failure.pools.end() ? &*found : nullptr;
}

/// A library hides CUDA's status behind one of its own, so the best witness that is left is asked.
Case::CudaError Case::deepest_error() const {
    if (!returned_error()) return {};
    const Call& inner = failure.inner;
    if (inner.status != 0 && !inner.info().is_library()) return {inner.status, inner.info().name, inner.info().api};
    if (!call().info().is_library()) return {call().status, call().info().name, api()};
    // A library remembers that CUDA did not start, and does not ask again.
    if (state.failures.init_status != 0) return {state.failures.init_status, "cuInit"};
    // What remains is how the driver answered cuguard afterwards.
    if (driver().version_status.value_or(0) != 0) return {*driver().version_status, "cuDriverGetVersion"};
    return {driver().context_status.value_or(0), "cuMemGetInfo"};
}

int Case::cuda_status() const { return deepest_error().status; }

std::string Case::cuda_status_text() const {
    const CudaError error = deepest_error();
    return fmt::format("{} returned {} ({})", error.function, status_name(error.api, error.status), error.status);
}

std::vector<const Failure*> Case::failed_loads() const {
    if (is_load()) return {&failure};
    if (failure.kind == Failure::Kind::suspect) return {};
    std::vector<const Failure*> loads;
    for (const Failure& other : state.failures.list) {
        // A count of 0 means that the library loaded under another name.
        if (other.kind == Failure::Kind::load && other.count > 0 && bears_on(*this, other)) loads.push_back(&other);
    }
    return loads;
}

std::string Case::origin(uint32_t stack) const { return origin_of(state, state.stack(stack), namer); }

std::string Case::at(uint32_t stack) const {
    const std::string place = origin(stack);
    if (place.empty()) return {};
    return ", at " + place;
}

std::string_view Case::asker() const {
    if (call().info().is_library()) return display_name(api());
    if (const PoolAtFailure* then = refusing_pool()) return name_of(then->pool.kind);
    if (is_allocation()) return "the program";
    return "a new context";
}

}  // namespace cuguard
