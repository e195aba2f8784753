// An LD_AUDIT module that answers every search for a GPU library with its stand-in. Unlike LD_LIBRARY_PATH it also
// wins against RPATH and absolute paths. It is in every process of a run, so it uses nothing but libc.
#include <link.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "tools/sim/environment.hpp"
#include "tools/sim/export.hpp"

namespace {

struct Family {
    std::string_view stem;
    const char* unversioned[3];  ///< What a name with no version means in CUDA 11, 12 and 13.
};

constexpr Family families[] = {
    {"libcuda", {"1", "1", "1"}},        {"libnvidia-ml", {"1", "1", "1"}},   {"libcudart", {"11.0", "12", "13"}},
    {"libcudnn", {"8", "9", "9"}},       {"libcublas", {"11", "12", "13"}},   {"libcublasLt", {"11", "12", "13"}},
    {"libcusolver", {"11", "11", "12"}}, {"libcusparse", {"11", "12", "12"}}, {"libcufft", {"10", "11", "12"}},
    {"libcurand", {"10", "10", "10"}},   {"libnccl", {"2", "2", "2"}},
};

const char* directory;
const char* hidden;
int toolkit_index;

/// A copy, since programs overwrite their environment.
const char* variable(const char* name) {
    const char* value = getenv(name);
    return strdup(value != nullptr ? value : "");
}

const Family* family_of(const char* file) {
    const char* suffix = strstr(file, ".so");
    if (suffix == nullptr || (suffix[3] != '\0' && suffix[3] != '.')) return nullptr;
    const std::string_view stem =
        std::string_view(file).starts_with("libcudnn_") ? std::string_view("libcudnn") : std::string_view(file, suffix);
    const Family* found = std::ranges::find(families, stem, &Family::stem);
    return found != std::end(families) ? found : nullptr;
}

/// Whether the card hides `file`, by its whole name or by the part before one of its dots.
bool is_hidden(const char* file) {
    for (const char* entry = hidden; *entry != '\0'; entry += strspn(entry, "+ ")) {
        const size_t length = strcspn(entry, "+ ");
        if (length > 0 && strncmp(file, entry, length) == 0 && (file[length] == '\0' || file[length] == '.')) {
            return true;
        }
        entry += length;
    }
    return false;
}

/// Writes the path of the stand-in for `file`, dropping minor versions until there is one.
bool find_stand_in(const char* file, const Family& family, char (&path)[PATH_MAX]) {
    const bool versioned = !std::string_view(file).ends_with(".so");
    snprintf(path, sizeof path, "%s/%s%s%s", directory, file, versioned ? "" : ".",
             versioned ? "" : family.unversioned[toolkit_index]);
    while (access(path, F_OK) != 0) {
        char* dot = strrchr(path, '.');
        if (dot == nullptr || strcmp(dot, ".so") == 0) return false;
        *dot = '\0';
    }
    return !is_hidden(strrchr(path, '/') + 1);
}

}  // namespace

SIM_API unsigned la_version(unsigned version) {
    directory = variable(cuguard::sim::directory_variable);
    hidden = variable(cuguard::sim::hide_variable);
    toolkit_index =
        std::clamp(static_cast<int>(strtol(variable(cuguard::sim::toolkit_variable), nullptr, 10)), 11, 13) - 11;
    return *directory != '\0' ? std::min<unsigned>(version, LAV_CURRENT) : 1;
}

SIM_API char* la_objsearch(const char* name, uintptr_t* /*cookie*/, unsigned flag) {
    static char path[PATH_MAX];  // The loader holds its lock for as long as it uses the answer.
    const char* slash = strrchr(name, '/');
    const char* file = slash != nullptr ? slash + 1 : name;
    const Family* family = family_of(file);
    if (*directory == '\0' || (family == nullptr && !is_hidden(file))) return const_cast<char*>(name);
    if (family != nullptr && find_stand_in(file, *family, path)) return path;

    // Let the search for a bare name go on and fail at each candidate, so that the error reads as usual.
    if (flag == LA_SER_ORIG && slash == nullptr) return const_cast<char*>(name);
    snprintf(path, sizeof path, "%s/hidden/%s", directory, file);
    return path;
}
