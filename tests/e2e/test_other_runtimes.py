"""Programs whose loader or runtime objects to a preload: those for musl, and those built with AddressSanitizer."""

import os

import pytest
from compiling import FAIL_A_CREATE, compile_c
from support import BUILD, DEMO, SHIM, execute

WAYS = pytest.mark.parametrize("way", ["run", "preloaded"])
# A sanitizer does not get on with the simulated card's loader module, and the libraries can be found without it.
UNAUDITED = ["env", "-u", "LD_AUDIT", f"LD_LIBRARY_PATH={BUILD}/lib/cuguard/sim"]


@pytest.fixture
def musl_launcher(tmp_path):
    """Says hello, and then becomes its arguments or exits with 5."""
    source = """
        #include <dlfcn.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(int argc, char** argv) {
            const char* error = dlerror();
            puts(error ? error : "hello");
            fflush(stdout);
            return argc > 1 ? execv(argv[1], argv + 1) : 5;
        }"""
    return compile_c(tmp_path / "launcher", source, compiler="musl-gcc")


@WAYS
def test_a_musl_program_that_the_job_starts_runs_silently(guard, musl_launcher, way):
    job = getattr(guard, way)(["sh", "-c", f"'{musl_launcher}'; exit $?"], card=None)
    assert (job.returncode, job.stdout, job.stderr) == (5, "hello\n", "")


def test_what_a_musl_program_starts_is_covered(guard, musl_launcher):
    guard.run([musl_launcher, DEMO]).verdict("pool-preallocation")


def test_a_stripped_library_is_hidden_from_musl_too(musl_launcher, tmp_path):
    stripped = tmp_path / "libcuguard.so"
    assert execute(["strip", SHIM, "-o", stripped]).returncode == 0
    result = execute([musl_launcher, "/bin/cat", "/proc/self/maps"], LD_PRELOAD=stripped)
    assert (result.returncode, result.stderr, str(stripped) in result.stdout) == (0, "", True)


@pytest.mark.parametrize("glibc", ["this system's", "2.17"])
def test_glibc_never_binds_to_the_names_that_turn_musl_away(tmp_path, glibc):
    """The library is linked without libc, so its references have no version."""
    compiler, loader = "gcc", []
    if glibc == "2.17":
        root = os.environ["TEST_TOOLCHAIN"] or pytest.skip("only the conda toolchain brings glibc 2.17")
        libraries = f"{root}/x86_64-conda-linux-gnu/sysroot/lib64"
        compiler = f"{root}/bin/x86_64-conda-linux-gnu-gcc"
        loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", libraries]
    unversioned = "extern char stdin[], __libc_start_main[]; void* bound[] = {stdin, __libc_start_main};"
    library = compile_c(tmp_path / "libunversioned.so", unversioned, "-shared", "-fPIC", "-nostdlib", libraries=[])
    source = """
        #include <dlfcn.h>
        #include <stdio.h>
        int main(int argc, char** argv) {
            void** bound = dlsym(dlopen(argv[1], RTLD_NOW), "bound");
            void* found[] = {&stdin, bound[0], bound[1], dlsym(RTLD_DEFAULT, "stdin"), dlsym(RTLD_NEXT, "stdin"),
                             dlsym(RTLD_DEFAULT, "__libc_start_main"), dlsym(RTLD_NEXT, "__libc_start_main")};
            Dl_info info;
            for (int i = 0; i < 7 && dladdr(found[i], &info); ++i) puts(info.dli_fname);
            if (dlsym(RTLD_DEFAULT, "__gmon_start__")) puts("preloaded");
        }"""
    program = compile_c(tmp_path / "program", source, "-fPIC", compiler=compiler)
    homes = execute([*loader, program, library], LD_PRELOAD=SHIM).stdout.splitlines()
    assert [os.path.basename(home) for home in homes[:7]] == ["libc.so.6"] * 7
    assert homes[7:] == ["preloaded"]


@WAYS
def test_a_programs_own_sanitizer_options_hold(guard, tmp_path, way):
    source = """
        const char* __asan_default_options(void) { return "protect_shadow_gap=0:exitcode=42"; }
        int main(int argc, char** argv) {
            char small[1] = {fail_a_create()};
            return small[argc];
        }"""
    program = compile_c(tmp_path / "program", FAIL_A_CREATE + source, "-fsanitize=address")
    job = getattr(guard, way)([*UNAUDITED, program])
    assert (job.returncode, "stack-buffer-overflow" in job.stderr) == (42, True), job
    job.verdict("pool-preallocation")


@WAYS
def test_the_leak_checker_finds_no_leak_of_ours(guard, tmp_path, way):
    source = """
        const char* __asan_default_options(void) { return "detect_leaks=1"; }
        int main(void) { return fail_a_create() == 0; }"""
    program = compile_c(tmp_path / "program", FAIL_A_CREATE + source, "-fsanitize=address")
    assert "Sanitizer" not in getattr(guard, way)([*UNAUDITED, program]).ok().stderr


def test_the_sanitizer_still_objects_to_another_preload(tmp_path):
    program = compile_c(tmp_path / "program", "int main(void) { return 0; }", "-fsanitize=address")
    for preload in ("libz.so.1", f"{SHIM}:libz.so.1"):
        assert "does not come first" in execute([program], LD_PRELOAD=preload).stderr
