// Causes that lie in the driver or in access to the device.
#include "tracer/base/text.hpp"
#include "tracer/calls/libraries.hpp"
#include "tracer/diagnosis/case.hpp"

namespace cuguard {
namespace {

/// The loaded part of the failing library that says which CUDA it was built for, or null. Of several copies it is not
/// known which was called, so this is the one that asks least of the driver.
const fact::Library* least_demanding_part(const Case& problem) {
    const fact::Library* oldest = nullptr;
    for (const fact::Library& library : problem.evidence().libraries) {
        if (!library.cuda || !library_name(library.path).is_part_of(problem.api())) continue;
        if (oldest == nullptr || cuda_major(*library.cuda) < cuda_major(*oldest->cuda)) oldest = &library;
    }
    return oldest;
}

/// Each version is 0 if it is unknown.
std::string upgrade_advice(int driver_version, int needed_major) {
    std::string upgrade = "upgrade the driver";
    const std::string_view least = least_driver(needed_major);
    if (needed_major > cuda_major(driver_version) && !least.empty()) upgrade += fmt::format(" to at least {}", least);
    if (driver_version <= 0) return upgrade + ", or install builds for an older CUDA";
    return upgrade + ", or install builds for CUDA " + cuda_version_text(driver_version);
}

bool hides_every_gpu(std::string_view visible_devices) {
    return visible_devices.empty() || visible_devices.starts_with('-');
}

/// For a machine that shows no GPU to anyone.
Finding& advise_finding_a_gpu(const fact::Machine& machine, Finding& finding) {
    if (machine.container) return finding.advise("start the container with `--gpus all`");
    if (!machine.kernel_module.empty()) {
        return finding.advise("see whether `nvidia-smi -L` lists a GPU, and what `dmesg` says of it");
    }
    return finding.advise("run on a machine with a GPU, and load its kernel module (`sudo modprobe nvidia`)");
}

}  // namespace

Conclusion driver_missing(const Case& problem) {
    // Some other library that did not load is the nearer problem.
    if (problem.is_load() && !is_driver_library(problem.failure.library)) return {};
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
    const bool said_so = problem.cuda_status() == cuda_status::stub_library;
    const bool admits_it = !problem.is_load() && problem.driver().version_status == cuda_status::stub_library;
    if (!said_so && !admits_it) return {};

    const std::string& path = problem.driver().loaded_as;
    if (path.empty()) {
        return Finding{}
            .saw("{}.", problem.cuda_status_text())
            .advise("take the toolkit's stubs directory off the library path");
    }
    return Finding{}
        .saw("{} is the toolkit's link stub, not the driver.", path)
        .advise("take {} out of LD_LIBRARY_PATH and ld.so.conf", shell_quoted(directory_of(path)));
}

Conclusion driver_mismatch(const Case& problem) {
    const int status = problem.cuda_status();
    if (status != cuda_status::driver_mismatch && status != cuda_status::compat_unsupported) return {};

    Finding finding;
    finding.saw("{}.", problem.cuda_status_text());
    const std::string& path = problem.driver().path;
    const std::string& kernel_module = problem.machine().kernel_module;
    if (!path.empty() && !kernel_module.empty()) {
        finding.saw("The driver's library is {}; the kernel module is {}.", path, kernel_module);
    } else if (!path.empty()) {
        finding.saw("The driver's library is {}.", path);
    }

    if (contains(path, "compat")) {
        return finding.advise(
            "take the forward-compatibility directory {} off the library path, or upgrade the host's driver",
            shell_quoted(directory_of(path)));
    }
    if (status == cuda_status::compat_unsupported) {
        return finding.advise(
            "take the forward-compatibility directory off the library path, or upgrade the host's driver");
    }
    return finding.advise("reboot if the driver was upgraded; otherwise reinstall it, so that both parts match");
}

Conclusion driver_too_old(const Case& problem) {
    if (!problem.returned_error()) return {};
    const int status = problem.cuda_status();
    const int driver_version = problem.driver().version.value_or(0);
    const fact::Library* library = least_demanding_part(problem);
    const int needed_major = library != nullptr ? cuda_major(*library->cuda) : 0;

    const bool said_so =
        status == cuda_status::driver_too_old || problem.has_status(Api::cudnn, {cudnn9_status::incompatible_driver});
    // Within one major version a newer library runs on an older driver. One that got as far as asking for memory runs.
    const bool implied =
        driver_version > 0 && needed_major > cuda_major(driver_version) && status != cuda_status::out_of_memory;
    if (!said_so && !implied) return {};

    Finding finding;
    if (driver_version > 0) {
        finding.saw("The driver, {}, supports CUDA up to {}.", problem.driver().path,
                    cuda_version_text(driver_version));
    }
    if (library != nullptr) finding.saw("{} was built for CUDA {}.", library->path, needed_major);
    if (status == cuda_status::driver_too_old) finding.saw("{}.", problem.cuda_status_text());
    return finding.advise("{}", upgrade_advice(driver_version, needed_major));
}

Conclusion driver_wedged(const Case& problem) {
    // Once CUDA has started, these statuses can mean anything.
    if (problem.state.failures.init_status == 0) return {};
    if (problem.cuda_status() == cuda_status::system_not_ready) {
        return Finding{}
            .saw("{}: on a machine with NVSwitch, the fabric manager is not running.", problem.cuda_status_text())
            .advise("sudo systemctl start nvidia-fabricmanager, in the driver's exact version");
    }
    if (problem.cuda_status() == cuda_status::unknown) {
        return Finding{}
            .saw("{}, as it does after a suspend or a GPU fault.", problem.cuda_status_text())
            .advise("end all GPU jobs, then `sudo rmmod nvidia_uvm && sudo modprobe nvidia_uvm`; failing that, reboot");
    }
    return {};
}

Conclusion no_device_found(const Case& problem) {
    if (problem.cuda_status() != cuda_status::no_device) return {};
    Finding finding;
    finding.saw("{}.", problem.cuda_status_text());

    const bool user_chose = problem.environment().is_set("CUDA_VISIBLE_DEVICES");
    const std::string_view choice = problem.environment().value("CUDA_VISIBLE_DEVICES");
    if (user_chose && hides_every_gpu(choice)) {
        return finding.saw("CUDA_VISIBLE_DEVICES is '{}', which hides every GPU.", choice)
            .advise("unset CUDA_VISIBLE_DEVICES");
    }
    const fact::Machine& machine = problem.machine();
    if (!machine.denied.empty()) {
        return finding.saw("This user may not open {}.", machine.denied)
            .advise("add the user to the group that owns it (`ls -l /dev/nvidia*`), rather than using sudo");
    }
    const uint32_t gpus = std::max(machine.gpu_nodes, problem.nvml().gpus.value_or(0));
    if (user_chose && gpus > 0) {
        return finding
            .saw("CUDA_VISIBLE_DEVICES is '{}', and this machine has {}, numbered from 0.", choice,
                 counted(gpus, "GPU"))
            .advise("unset CUDA_VISIBLE_DEVICES, or name a GPU that `nvidia-smi -L` lists");
    }
    if (problem.evidence().machine && gpus == 0) finding.saw("There is no /dev/nvidia0 or other GPU node.");
    return advise_finding_a_gpu(machine, finding);
}

}  // namespace cuguard
