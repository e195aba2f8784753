#include "shim/prevention/variables.hpp"

#include "shim/interpose/loader.hpp"
#include "tracer/base/settings.hpp"
#include "tracer/base/text.hpp"

namespace cuguard::shim {

/// glibc's own setenv, since a host such as bash replaces it with one that is not ready before main.
void set_variable(const char* name, const std::string& value) { system_loader().setenv(name, value.c_str(), 1); }

void change_variable(const std::string& name, const std::string& value) {
    set_variable(name.c_str(), value);
    const char* changed = environment_value(internal_variable::changed);
    if (changed == nullptr) {
        set_variable(internal_variable::changed, name);
    } else if (!is_one_of(name, changed)) {
        set_variable(internal_variable::changed, changed + (" " + name));
    }
}

}  // namespace cuguard::shim
