#include "tracer/state/python_files.hpp"

#include <algorithm>

#include "tracer/base/text.hpp"

namespace cuguard {
namespace {

constexpr std::string_view framework_packages =
    "torch functorch torchgen triton tensorflow tensorflow_core tensorflow_estimator keras keras_core tf_keras "
    "jax jaxlib jax_plugins jax_cuda12_plugin jax_cuda13_plugin cupy cupyx cupy_backends";

/// A framework that is run from its source tree may lie anywhere. Its bare name will not do as a sign, since people
/// keep their own scripts in folders that are called torch or keras.
constexpr std::string_view framework_sources =
    "/torch/_ /torch/nn/ /torch/autograd/ /torch/cuda/ /torch/optim/ /torch/amp/ /torch/distributed/ "
    "/torch/distributions/ /torch/fx/ /torch/jit/ /torch/utils/_ /torch/utils/data/ /torch/utils/checkpoint.py "
    "/torch/functional.py /torch/overrides.py /torch/serialization.py /torch/storage.py /tensorflow/python/ "
    "/keras/src/ /tf_keras/src/ /jax/_src/ /jaxlib/ /jax_plugins/ /cupy/_ /cupy/cuda/ /cupy/linalg/ /cupy/random/ "
    "/cupyx/ /cupy_backends/";

/// They are not built on a framework, but stand between the user and one: as its decorators and containers, around a
/// loop, or as whatever runs the user's code.
constexpr std::string_view plumbing_packages =
    "wrapt decorator decorator.py six.py typing_extensions.py absl optree tree numpy opt_einsum ml_dtypes tqdm rich "
    "IPython ipykernel ipykernel_launcher.py traitlets tornado zmq debugpy _pytest pytest pluggy";

/// What the interpreter's own prompts call their input.
constexpr std::string_view prompts = "<stdin <console> <python-input-";

/// What follows the last `mark` in `text`.
std::optional<std::string_view> after(std::string_view text, std::string_view mark) {
    const size_t found = text.rfind(mark);
    if (found == text.npos) return std::nullopt;
    return text.substr(found + mark.size());
}

std::string_view up_to(std::string_view text, char end) { return text.substr(0, text.find(end)); }

/// "torch" for ".../site-packages/torch/nn/init.py".
std::optional<std::string_view> installed_package(std::string_view file) {
    std::optional<std::string_view> rest = after(file, "site-packages/");
    if (!rest) rest = after(file, "dist-packages/");
    if (!rest) return std::nullopt;
    return up_to(after(*rest, ".egg/").value_or(*rest), '/');
}

Author author_of_package(std::string_view package) {
    if (is_one_of(package, framework_packages)) return Author::framework;
    if (is_one_of(package, plumbing_packages)) return Author::plumbing;
    return Author::library;
}

/// For a name in angle brackets, which is no file's.
Author author_of_text(std::string_view name) {
    if (name.starts_with("<frozen ")) return Author::plumbing;
    const auto starts = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (cell_number_in_name(name) || std::ranges::any_of(split(prompts, " "), starts)) return Author::user;
    return Author::generated;
}

/// It lies in a folder such as lib/python3.12.
bool is_standard_library(std::string_view file) {
    std::optional<std::string_view> rest = after(file, "/lib/python3.");
    if (!rest) rest = after(file, "/lib64/python3.");
    return rest && parse_integer<uint32_t>(up_to(*rest, '/'));
}

bool is_framework_source(std::string_view file) {
    return std::ranges::any_of(split(framework_sources, " "), [&](auto sign) { return contains(file, sign); });
}

/// By torch.compile or by TensorFlow's autograph, whose older releases leave the name to the tempfile module.
bool is_generated(std::string_view file) {
    const std::string_view name = file_name(file);
    if (contains(file, "/torchinductor_") || name.starts_with("__autograph_generated")) return true;
    return name.starts_with("tmp") && name.size() == std::string_view("tmp12345678.py").size() &&
           file_name(directory_of(file)) == "tmp";
}

/// The few lines that pip writes for a package's command.
bool is_installed_command(std::string_view file) {
    return file_name(directory_of(file)) == "bin" && !file.ends_with(".py");
}

}  // namespace

Author author_of(std::string_view file) {
    if (file.starts_with('<')) return author_of_text(file);
    if (const auto package = installed_package(file)) return author_of_package(*package);
    if (is_standard_library(file)) return Author::plumbing;
    if (is_framework_source(file)) return Author::framework;
    if (is_generated(file)) return Author::generated;
    if (is_installed_command(file)) return Author::library;
    return Author::user;
}

bool is_kernel_cell(std::string_view file) {
    const std::optional<std::string_view> rest = after(file, "/ipykernel_");
    return rest && parse_integer<uint32_t>(up_to(*rest, '/')) && parse_integer<uint64_t>(up_to(file_name(file), '.'));
}

std::optional<uint32_t> cell_number_in_name(std::string_view file) {
    const std::optional<std::string_view> rest = after(file, "<ipython-input-");
    if (!rest) return std::nullopt;
    return parse_integer<uint32_t>(up_to(*rest, '-'));
}

}  // namespace cuguard
