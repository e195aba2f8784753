// What the stand-ins show to the outside, and what each knows about itself.
#pragma once

/// A function of the library that is stood in for.
#define SIM_API extern "C" __attribute__((visibility("default")))
/// A function that libsimcard.so offers to the stand-ins.
#define SIM_CORE __attribute__((visibility("default")))

namespace cuguard::sim {

/// A library's code is compiled once and linked for each of its releases. Only this differs between them.
struct Release {
    int major;  ///< From the soname.
    int cuda;   ///< The toolkit that it came with, as 12090.

    int cuda_major() const { return cuda / 1000; }
    int minor() const { return cuda % 1000 / 10; }

    /// Answers the GetProperty call of any library, whose types are MAJOR_VERSION, MINOR_VERSION and PATCH_LEVEL.
    int property(int type) const { return type == 0 ? major : type == 1 ? minor() : 0; }
};

extern const Release release;

}  // namespace cuguard::sim
