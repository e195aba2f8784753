"""The loader means the same with the shim as without it."""

import ctypes
import os
import threading

import pytest
from hosts.echo_api import RTLD_DEFAULT, RTLD_NEXT, WORD, address, call, libc, open_echo, open_plugin
from support import HOSTS, SHIM, words

NATIVE = HOSTS / "native"


def assert_invisible(guard, command, card=None, **variables):
    without = guard.bare(command, card, **variables).ok()
    job = guard.run(command, card=card, **variables).ok()
    assert (job.stdout, job.said) == (without.stdout, "")
    assert job.stdout != ""
    return job


def scoped_lookups():
    plugin = open_plugin()
    print("next of its own:", plugin.look_up(RTLD_NEXT, b"look_up"), libc.dlerror())
    print("its own scope:", plugin.look_up(RTLD_DEFAULT, b"tail_call") == address(plugin.tail_call))
    print("not the program's:", libc.dlsym(RTLD_DEFAULT, b"tail_call"), bool(libc.dlerror()))
    print("nor a hooked name:", libc.dlsym(RTLD_DEFAULT, b"cudaMalloc"), libc.dlerror())
    print("by version:", libc.dlvsym(RTLD_DEFAULT, b"cudaMalloc", b"libecho.so"), libc.dlerror())
    print("found:", bool(plugin.look_up(RTLD_DEFAULT, b"cudaMalloc")), libc.dlerror())
    print("probing:", hasattr(ctypes.CDLL(None), "cudaMalloc"), hasattr(ctypes.CDLL("libm.so.6"), "cuInit"))
    print("sibling:", bool(plugin.open_sibling(b"libecho-unbound.so")), libc.dlerror())
    print("missing:", plugin.open_sibling(b"libabsent.so"), libc.dlerror(), libc.dlerror())


def test_scopes_runpaths_and_errors_are_the_callers(guard):
    job = assert_invisible(guard, scoped_lookups, LD_LIBRARY_PATH=None)
    assert "next of its own: None" in job.stdout
    assert "sibling: True" in job.stdout
    assert job.files == []


def test_errno_dlerror_signals_and_descriptors_are_untouched(guard):
    job = assert_invisible(guard, [NATIVE, "observes"], "6gb")
    assert "undefined symbol: no_such_symbol" in job.stdout
    assert len(job.own_calls("cudaMalloc")) == 2


def repeated_lookups():
    library, _ = open_echo()
    answers = set()

    def ask():
        answers.update(libc.dlsym(ctypes.c_void_p(library._handle), b"cuMemAlloc_v2") for _ in range(3000))

    threads = [threading.Thread(target=ask) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    print(len(answers), None in answers)


def test_a_repeated_lookup_always_gets_the_same_answer(guard):
    assert assert_invisible(guard, repeated_lookups).stdout == "1 False\n"


def two_versions(name, first_is_global):
    """Each copy of the library adds its major version to the status."""
    mode = os.RTLD_LAZY if "lazy" in name else os.RTLD_NOW
    handles = [
        ctypes.c_void_p(libc.dlopen(bytes(HOSTS / major / name), mode | scope))
        for major, scope in (("8", os.RTLD_GLOBAL if first_is_global else 0), ("9", 0))
    ]
    for entry in (b"tail_call", b"linked_cudnnDestroy"):
        functions = [libc.dlsym(handle, entry) for handle in handles]
        print([call(function, *[0] * 23) for function in functions[::-1] * 2])


@pytest.mark.parametrize("first_is_global", [False, True])
@pytest.mark.parametrize("name", ["libplugin.so", "libplugin-lazy.so"])
def test_two_major_versions_each_reach_their_own_library(guard, name, first_is_global):
    job = guard.run([two_versions, name, first_is_global], card=None).ok()
    assert job.stdout == "[9, 8, 9, 8]\n" * 2
    assert [call["code"] for call in job.calls] == [9, 8] * 4


def one_after_another():
    for major in "8989":
        handle = ctypes.c_void_p(libc.dlopen(bytes(HOSTS / major / "libplugin.so"), os.RTLD_NOW))
        print(call(libc.dlsym(handle, b"linked_cudnnDestroy"), *[0] * 23), end="")
        assert libc.dlclose(handle) == 0


def test_a_library_that_takes_the_place_of_an_unloaded_one_is_reached(guard):
    assert assert_invisible(guard, one_after_another).stdout == "8989"


def beside_an_interposer():
    plugin = open_plugin(mode=ctypes.RTLD_GLOBAL)
    library, echo = open_echo()
    assert call(address(plugin.linked_cudaMalloc), *[0] * 23) == 0
    counts = [ctypes.c_int.in_dll(libc, f"interposed_{what}").value for what in ("allocations", "lookups")]
    print(echo.calls, counts[0], counts[1] > 0)


@pytest.mark.parametrize("order", [1, -1])
def test_another_interposer_works_in_either_order(guard, order):
    preload = ":".join([str(SHIM), str(HOSTS / "libinterposer.so")][::order])
    job = guard.preloaded(["env", f"LD_PRELOAD={preload}", *words(beside_an_interposer)], card=None).ok()
    assert job.stdout == "1 1 True\n"
    assert [(call["call"], call["depth"]) for call in job.calls] == [("cudaMalloc", 0)]


def with_nothing_behind():
    """What a weak reference would call."""
    shim = ctypes.CDLL(str(SHIM))
    exports = {name: libc.dlsym(ctypes.c_void_p(shim._handle), name) for name in (b"cudaMalloc", b"cudnnCreate")}
    assert exports == {b"cudaMalloc": None, b"cudnnCreate": None}
    base = int(next(line for line in open("/proc/self/maps") if "libcuguard.so" in line).split("-")[0], 16)  # noqa: SIM115
    for line in os.popen(f"env -u LD_PRELOAD nm -D '{SHIM}'"):
        if line.split()[-1] in ("cudaMalloc", "cublasCreate_v2", "cudnnCreate"):
            print(line.split()[-1], call(base + int(line.split()[0], 16), 0, 0))


def test_an_export_with_no_real_function_says_not_initialised(guard):
    job = guard.run(with_nothing_behind, card=None).ok()
    assert sorted(job.stdout.splitlines()) == ["cublasCreate_v2 1", "cudaMalloc 3", "cudnnCreate 1001"]


def deep_bound():
    plugin = open_plugin("9/libplugin.so", os.RTLD_DEEPBIND)
    assert plugin.tail_call(ctypes.byref(WORD())) == 9


def test_the_report_admits_that_a_deep_bound_library_is_out_of_sight(guard):
    job = guard.run(deep_bound, card=None).ok()
    assert job.said == ""
    assert "libplugin.so was opened with RTLD_DEEPBIND" in job.process["caveats"][0]


def test_a_dispatcher_that_looks_itself_up_gives_one_record(guard):
    job = guard.run([NATIVE, "greedy"], "--fix").ok()
    assert [call["depth"] for call in job.calls if call["call"] == "cudnnCreate"] == [0]


def test_loading_and_unloading_while_other_threads_take_stacks(guard):
    job = guard.run([NATIVE, "loads-and-allocates", HOSTS / "libplugin.so"], PLUGIN_ALLOCATES="1").ok()
    assert sum(call["args"]["bytes"] == 1 for call in job.own_calls("cudaMalloc")) == 200


def test_exceptions_and_cancellation_pass_through_a_hook(guard):
    job = guard.run([NATIVE, "unwinds", HOSTS / "libecho.so"]).ok()
    assert [call["args"]["bytes"] for call in job.own_calls("cuMemAlloc_v2")] == [3]
    assert "CUDNN_STATUS_SUCCESS" in [call["status"] for call in job.own_calls("cudnnCreate")]


def global_copy_comes_later():
    first = open_plugin("copy/libplugin.so")
    open_plugin("9/libplugin.so", ctypes.RTLD_GLOBAL)
    print(call(address(first.linked_cudnnDestroy), *[0] * 23))


def test_a_global_copy_that_is_loaded_later_does_not_take_over(guard):
    assert assert_invisible(guard, global_copy_comes_later).stdout == "90\n"


def test_a_linked_call_does_not_wait_for_a_load_on_another_thread(guard):
    # The echo library's own cudaFree has another version, so there is one definition to choose from.
    guard.run([NATIVE, "frees-during-a-load", HOSTS / "libecho.so"], PLUGIN_ALLOCATES="1", timeout=60).ok()


def reloads():
    open_echo(mode=ctypes.RTLD_GLOBAL)
    addresses = set()
    for copy in "112":
        handle = ctypes.c_void_p(libc.dlopen(bytes(HOSTS / f"libreloaded{copy}.so"), os.RTLD_NOW))
        addresses.add(go := libc.dlsym(handle, b"go"))
        assert call(go, 0, 1) == call(go, 0, 1) == libc.dlclose(handle) == 0
    print(len(addresses))


def test_other_code_at_an_unloaded_address_is_unwound_by_its_own_rules(guard):
    job = guard.run(reloads, "--stacks native", card=None).ok()
    if job.stdout != "1\n":
        pytest.skip("the loader did not use the same address again")
    assert [call["origin"] for call in job.calls] == ["go"] * 6
