"""A weak reference to a hooked name is null exactly when it would be without cuguard."""

import pytest
from compiling import PlainDriver, compile_c

PROBE = r"""
__attribute__((weak)) int cuMemAlloc_v2(long*, long);
int (*in_a_table)(long*, long) = cuMemAlloc_v2;
static int in_constructor = -1;
__attribute__((constructor)) static void start(void) { in_constructor = cuMemAlloc_v2 != 0; }
void probe(void) {
    long block;
    printf("%d %d %d\n", cuMemAlloc_v2 != 0, in_a_table != 0, in_constructor);
    if (cuMemAlloc_v2) cuMemAlloc_v2(&block, 512);
}
"""

OPENER = r"""
int main(int count, char** words) {
    if (count > 2) dlopen("libcuda.so.1", RTLD_NOW | atoi(words[2]));
    ((void (*)(void))dlsym(dlopen(words[1], RTLD_LAZY), "probe"))();
}
"""

ABSENT, PRESENT = "0 0 0\n", "1 1 1\n"


@pytest.fixture
def plain(tmp_path):
    return PlainDriver(tmp_path)


def check(plain, command, expected, **variables):
    assert plain.alone(command).ok().stdout == expected
    job = plain.preloaded(command, **variables).ok()
    assert job.stdout == expected
    assert len(job.files) == (expected == PRESENT)


@pytest.mark.parametrize("binding", ["lazy", "now"])
@pytest.mark.parametrize("linked", [False, True])
def test_in_the_program(plain, binding, linked):
    program = plain.program(PROBE + "int main(void) { probe(); }", f"-Wl,-z,{binding}", linked=linked)
    check(plain, [program], PRESENT if linked else ABSENT)


@pytest.mark.parametrize("variables", [{}, {"CUGUARD_DISABLE": 1}])
def test_in_a_linked_library(plain, variables):
    library = plain.library("probe.so", PROBE)
    program = plain.program("void probe(void); int main(void) { probe(); }", library, linked=False)
    check(plain, [program], ABSENT, **variables)


@pytest.mark.parametrize(("driver_flags", "expected"), [([], ABSENT), ([0], ABSENT), ([0x100], PRESENT)])
def test_in_a_plugin_a_driver_counts_only_if_it_is_global(plain, driver_flags, expected):
    check(plain, [plain.program(OPENER, linked=False), plain.library("probe.so", PROBE), *driver_flags], expected)


def test_in_a_library_whose_opener_brings_the_driver(plain):
    plugin = plain.library("plugin.so", "", plain.library("probe.so", PROBE), plain.driver)
    check(plain, [plain.program(OPENER, linked=False), plugin], PRESENT)


def test_in_a_plugin_without_start_files(plain):
    source = '__attribute__((weak)) int cudaMalloc(); void probe(void) { printf("%d\\n", cudaMalloc != 0); }'
    check(plain, [plain.program(OPENER, linked=False), plain.library("probe.so", source, "-nostartfiles")], "0\n")


def test_in_a_process_that_cannot_write_to_its_own_memory_file(plain):
    no_files = "#include <sys/resource.h>\nstruct rlimit few = {4, 4};"
    opener = OPENER.replace("    if (count", "setrlimit(RLIMIT_NOFILE, &few); if (count")
    # The library is open while it is mapped, and its constructor's dependency then takes the last descriptor.
    taker = plain.library("taker.so", "__attribute__((constructor)) void take(void) { dup(0); }", "-nostartfiles")
    check(plain, [plain.program(no_files + opener, linked=False), plain.library("probe.so", PROBE, taker)], ABSENT)


def test_a_program_that_is_built_for_gprof_still_writes_its_profile(plain, tmp_path):
    program = compile_c(tmp_path / "profiled", "int main(void) { return 0; }", "-pg")
    plain.preloaded([program], cwd=tmp_path).ok()
    assert (tmp_path / "gmon.out").exists()
