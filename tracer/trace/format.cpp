#include "tracer/trace/format.hpp"

namespace cuguard::format {

std::string schema() {
    std::string text;
    for (const CallInfo& call : call_table) {
        text += call.name;
        for (const auto& field : call.fields()) {
            const char pointer = field.role == Role::object ? 'o' : field.role == Role::address ? 'a' : 'p';
            text.append(" ").append(field.name).append(":");
            text += field.encoding == Encoding::pointer ? pointer : field.encoding == Encoding::size ? 'u' : 'i';
        }
        text += '\n';
    }
    return text;
}

}  // namespace cuguard::format
