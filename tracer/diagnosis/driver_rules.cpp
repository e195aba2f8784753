// Causes that lie in the driver or in access to the device.
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/diagnosis/case.hpp"

namespace cuguard {
namespace {

/// The CUDA major version that the failing library was built for, with that library's note. Of several copies it is
/// not known which was called, so this is the oldest's.
std::pair<int64_t, const fact::Library*> built_for(const Case& problem) {
    const LibraryName own{library_stem(problem.api())};
    std::pair<int64_t, const fact::Library*> oldest;
    for (const fact::Library& library : problem.failure.evidence.libraries) {
        const auto name = gpu_library(library.path);
        if (!name || name->family() != own.family() || !library.cuda) continue;
        if (oldest.second == nullptr || library.cuda.value_or(0) / 1000 < oldest.first)
            oldest = {library.cuda.value_or(0) / 1000, &library};
    }
    return oldest;
}

}  // namespace

Conclusion driver_missing(const Case& problem) {
    // Some other library that did not load is the nearer problem.
    if (problem.is_load() && gpu_library(problem.failure.library).value_or(LibraryName{}).stem != "libcuda") return {};
    if (problem.driver().error.empty()) return {};
    Finding finding;
    finding.saw("The driver's library cannot be loaded: {}.", problem.driver().error);
    const fact::Machine& machine = problem.machine();
    if (!machine.kernel_module.empty()) {
        finding.saw("Kernel module {} is loaded, so only its libraries are missing.", machine.kernel_module);
    }
    if (machine.container) {
        return finding.advise("start the container with `--gpus all` (Podman: `--device nvidia.com/gpu=all`)");
    }
    return finding.advise("install NVIDIA's driver; in a container, start it with `--gpus all`");
}

Conclusion stub_driver(const Case& problem) {
    const bool stub = problem.cuda_status() == cuda_status::stub_library ||
                      (!problem.is_load() && problem.driver().version_status.value_or(0) == cuda_status::stub_library);
    if (!stub) return {};
    const std::string_view path = problem.driver().loaded_as;
    if (path.empty())
        return Finding{}
            .saw("{}.", problem.cuda_status_text())
            .advise("take the toolkit's stubs directory off the library path");
    return Finding{}
        .saw("{} is the toolkit's link stub, not the driver.", path)
        .advise("take {} out of LD_LIBRARY_PATH and ld.so.conf", shell_quoted(directory_of(path)));
}

Conclusion driver_mismatch(const Case& problem) {
    const int status = problem.cuda_status();
    if (status != cuda_status::driver_mismatch && status != cuda_status::compat_unsupported) return {};
    const std::string_view path = problem.driver().path;
    const std::string_view kernel = problem.machine().kernel_module;
    Finding finding;
    finding.saw("{}.", problem.cuda_status_text());
    if (!path.empty())
        finding.saw("The driver's library is {}{}{}.", path, kernel.empty() ? "" : "; the kernel module is ", kernel);
    if (contains(path, "compat") || status == cuda_status::compat_unsupported) {
        return finding.advise(
            "take the forward-compatibility directory{}{} off the library path, or upgrade the host's driver",
            contains(path, "compat") ? " " : "", contains(path, "compat") ? shell_quoted(directory_of(path)) : "");
    }
    return finding.advise("reboot if the driver was upgraded; otherwise reinstall it, so that both parts match");
}

Conclusion driver_too_old(const Case& problem) {
    if (problem.failure.kind != Failure::Kind::call) return {};
    const int64_t has = problem.driver().version.value_or(0);
    const auto [needs, library] = built_for(problem);
    const bool said_so = problem.cuda_status() == cuda_status::driver_too_old || problem.has_status(Api::cudnn, {3005});
    // Within one major version a newer library runs on an older driver.
    const bool implied = has > 0 && needs > has / 1000 && problem.cuda_status() != cuda_status::out_of_memory;
    if (!said_so && !implied) return {};
    Finding finding;
    if (has > 0) finding.saw("The driver, {}, supports CUDA up to {}.", problem.driver().path, cuda_version_text(has));
    if (library != nullptr) finding.saw("{} was built for CUDA {}.", library->path, needs);
    if (problem.cuda_status() == cuda_status::driver_too_old) finding.saw("{}.", problem.cuda_status_text());
    const std::string_view least = needs > has / 1000 ? least_driver(needs) : "";
    return finding.advise("upgrade the driver{}{}, or install builds for {}", least.empty() ? "" : " to at least ",
                          least, has > 0 ? "CUDA " + cuda_version_text(has) : "an older CUDA");
}

Conclusion driver_wedged(const Case& problem) {
    const int status = problem.state.failures.init_status != 0 ? problem.cuda_status() : 0;
    if (status == cuda_status::system_not_ready) {
        return Finding{}
            .saw("{}: on a machine with NVSwitch, the fabric manager is not running.", problem.cuda_status_text())
            .advise("sudo systemctl start nvidia-fabricmanager, in the driver's exact version");
    }
    if (status != cuda_status::unknown) return {};
    return Finding{}
        .saw("{}, as it does after a suspend or a GPU fault.", problem.cuda_status_text())
        .advise("end all GPU jobs, then `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`; failing that, reboot");
}

Conclusion no_device_found(const Case& problem) {
    if (problem.cuda_status() != cuda_status::no_device) return {};
    Finding finding;
    finding.saw("{}.", problem.cuda_status_text());
    const fact::Machine& machine = problem.machine();
    const std::string_view visible = problem.environment().value("CUDA_VISIBLE_DEVICES");
    const bool chosen = problem.environment().is_set("CUDA_VISIBLE_DEVICES");
    const bool hides_all = chosen && (visible.empty() || visible.starts_with('-'));
    if (hides_all) {
        return finding.saw("CUDA_VISIBLE_DEVICES is '{}', which hides every GPU.", visible)
            .advise("unset CUDA_VISIBLE_DEVICES");
    }
    if (!machine.denied.empty()) {
        return finding.saw("This user may not open {}.", machine.denied)
            .advise("add the user to the group that owns it (`ls -l /dev/nvidia*`), rather than using sudo");
    }
    const int64_t gpus = std::max<int64_t>(machine.gpu_nodes, problem.nvml().gpus.value_or(0));
    if (chosen && gpus > 0) {
        return finding
            .saw("CUDA_VISIBLE_DEVICES is '{}', and this machine has {} GPU{}, numbered from 0.", visible, gpus,
                 gpus == 1 ? "" : "s")
            .advise("unset CUDA_VISIBLE_DEVICES, or name a GPU that `nvidia-smi -L` lists");
    }
    if (problem.failure.evidence.machine && gpus == 0) finding.saw("There is no /dev/nvidia0 or other GPU node.");
    if (machine.container) return finding.advise("start the container with `--gpus all`");
    if (!machine.kernel_module.empty())
        return finding.advise("see whether `nvidia-smi -L` lists a GPU, and what `dmesg` says of it");
    return finding.advise("run on a machine with a GPU, and load its kernel module (`sudo modprobe nvidia`)");
}

}  // namespace cuguard
