// Makes calls and traces for tests.
#pragma once

#include <unistd.h>

#include <cstdlib>

#include "tracer/base/system.hpp"
#include "tracer/state/state.hpp"

namespace cuguard::test {

inline Call make_call(CallId id, std::initializer_list<uint64_t> values, Place place = {1, 0, 0x100}) {
    Call call{.id = id, .place = place};
    std::ranges::copy(values, call.values.begin());
    return call;
}

class Bytes : public Source {
public:
    explicit Bytes(std::string_view bytes) : bytes_(bytes) {}
    size_t read(uint64_t offset, void* into, size_t length) const override {
        return offset < bytes_.size() ? bytes_.copy(static_cast<char*>(into), length, offset) : 0;
    }

private:
    std::string_view bytes_;
};

/// An empty file, which goes when this does.
struct Scratch {
    Scratch() { close(mkstemp(path.data())); }
    Scratch(const Scratch&) = delete;
    ~Scratch() { unlink(path.c_str()); }
    std::string content() const { return read_file(path, SIZE_MAX); }

    std::string path = "/tmp/cuguard-test-XXXXXX";
};

}  // namespace cuguard::test
