#include "tools/replay/protocol.hpp"

#include <sys/socket.h>

namespace cuguard::replaying {
namespace {

bool transfer(uint8_t* bytes, size_t length, auto move) {
    while (length > 0) {
        const ssize_t moved = move(bytes, length);
        if (moved < 0 && errno == EINTR) continue;
        if (moved <= 0) return false;
        bytes += moved;
        length -= moved;
    }
    return true;
}

}  // namespace

void Channel::send_bytes(std::vector<uint8_t> bytes) const {
    const auto length = std::bit_cast<std::array<uint8_t, sizeof(size_t)>>(bytes.size());
    bytes.insert(bytes.begin(), length.begin(), length.end());
    transfer(bytes.data(), bytes.size(),
             [&](const uint8_t* from, size_t count) { return ::send(socket_.get(), from, count, MSG_NOSIGNAL); });
}

std::vector<uint8_t> Channel::receive_bytes() const {
    const auto read = [&](uint8_t* into, size_t count) { return recv(socket_.get(), into, count, 0); };
    size_t length = 0;
    if (!transfer(reinterpret_cast<uint8_t*>(&length), sizeof length, read)) return {};
    std::vector<uint8_t> bytes(length + varint::slack);
    return transfer(bytes.data(), length, read) ? bytes : std::vector<uint8_t>{};
}

}  // namespace cuguard::replaying
