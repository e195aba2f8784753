#include "tools/replay/cuda.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include "tracer/base/units.hpp"
#include "tracer/calls/libraries.hpp"

namespace cuguard::replaying {
namespace {

using namespace parameters;

/// Holds one argument for the length of a call.
template <class Parameter>
struct Argument {
    typename Parameter::Abi value{};

    explicit Argument(const uint64_t* values) {
        if constexpr (std::is_integral_v<typename Parameter::Abi>) {
            value = static_cast<typename Parameter::Abi>(*values);
        } else {
            std::copy_n(values, Parameter::fields.size(), value.begin());
        }
    }
    auto get() const { return value; }
};

template <bool output, class... Members>
struct Argument<Indirect<output, Members...>> {
    /// The table describes only the start of a structure, and CUDA wants the rest zeroed.
    uint64_t structure[16]{};
    static_assert(Indirect<output, Members...>::extent <= sizeof structure);

    explicit Argument(const uint64_t* values) {
        if constexpr (!output) Indirect<output, Members...>::store(structure, values);
    }
    void* get() { return structure; }
};

template <class Signature>
struct Step;

template <class... Parameters>
struct Step<Signature<Parameters...>> {
    using Row = Signature<Parameters...>;

    static int make(void* function, uint64_t* values) {
        [[maybe_unused]] const uint64_t* next = values;
        std::tuple<Argument<Parameters>...> held{
            Argument<Parameters>(std::exchange(next, next + Parameters::fields.size()))...};
        const auto with = [&](auto&... each) {
            const int status = reinterpret_cast<typename Row::Function>(function)(each.get()...);
            Row::read(status == 0, values, each.get()...);
            return status;
        };
        return std::apply(with, held);
    }
};

constexpr int (*steps[])(void*, uint64_t*) = {
#define CUGUARD_CALL(name, ...) Step<SignatureOf<CallId::name>>::make,
#include "tracer/calls/calls.def"
};

/// The newest that the driver can run.
void* open_library(Api api) {
    int driver_version = 0;
    if (api != Api::driver) driver_call("cuDriverGetVersion", &driver_version);
    for (const std::string& name : sonames(api, std::max(cuda_major(driver_version), oldest_cuda))) {
        if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    }
    throw InputError(fmt::format("the replay needs {} ({}.so), which is not on the loader's path", display_name(api),
                                 library_stem(api)));
}

}  // namespace

void* find_function(Api api, const char* name) {
    static void* libraries[api_count];
    void*& library = libraries[static_cast<size_t>(api)];
    if (library == nullptr) library = open_library(api);
    if (void* function = dlsym(library, name)) return function;
    throw InputError(fmt::format("the replay needs {}, which {} here lacks", name, display_name(api)));
}

void invoke(Call& call) {
    static void* functions[call_count];
    const CallInfo& row = call.info();
    void*& function = functions[static_cast<size_t>(call.id)];
    if (function == nullptr) function = find_function(row.api, row.name);
    if (row.has(Role::opaque)) {
        static std::array<uint64_t, 128> zeroes;
        zeroes = {};
        for (size_t i = 0; i < row.field_count; ++i) {
            if (row.columns[i].role == Role::opaque) call.values[i] = reinterpret_cast<uintptr_t>(zeroes.data());
            if (row.columns[i].role == Role::count) call.values[i] = 0;
        }
    }
    call.status = steps[static_cast<size_t>(call.id)](function, call.values.data());
}

}  // namespace cuguard::replaying
