// A `docker run` or `podman run` command line, and what the engine knows of its image.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace cuguard {

using Words = std::vector<std::string>;

struct EngineCommand {
    Words engine;   ///< what precedes `run`, such as sudo docker --context lab
    Words options;  ///< those of `run`, less --entrypoint
    std::optional<Words> entrypoint;
    Words platform;  ///< the --platform option again, for pulling
    std::string image;
    Words arguments;
};

/// Throws InputError.
EngineCommand parse_engine_command(const Words& command);

/// What the container would run: the image's ENTRYPOINT and CMD, or what replaces them. It pulls an image that is
/// missing. Throws InputError.
Words container_command(const EngineCommand& command);

}  // namespace cuguard
