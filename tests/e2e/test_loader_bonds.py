"""Scopes, lifetimes, addresses and errors that the loader keeps track of. Each program also runs alone, as proof."""

import pytest
from compiling import PlainDriver

HELPERS = r"""
#include <errno.h>
#include <link.h>
#define OPEN(name) dlopen(name, RTLD_NOW)
#define OPEN_GLOBAL(name) dlopen(name, RTLD_NOW | RTLD_GLOBAL)
#define CALL(handle, name) ((int (*)(long))dlsym(handle, name))(0)
#define SHOW(value) printf("%d ", (int)(value))
"""

BINDINGS = ["-Wl,-z,now", "-Wl,-z,lazy"]
CALLER = "int release(long block) { return cuMemFree_v2(block); }"
FINDER = """int release(long block) {
    static int (*found)(long);
    if (!found) found = dlsym(RTLD_DEFAULT, "cuMemFree_v2");
    return found ? 0 + found(block) : -1;
}"""


def provider(status):
    return f"""int cuMemFree_v2(long block) {{ return {status}; }}
        __attribute__((destructor)) static void end(void) {{ printf("gone "); }}"""


@pytest.fixture
def plain(tmp_path):
    return PlainDriver(tmp_path)


def check(plain, body, expected, *arguments, linked=False):
    program = plain.program(f"{HELPERS} int main(void) {{ {body} }}", *arguments, linked=linked)
    assert plain.alone([program]).ok().stdout.split() == expected.split()
    job = plain.preloaded([program]).ok()
    assert job.stdout.split() == expected.split()
    return job


@pytest.mark.parametrize(("source", "binding"), [*((CALLER, each) for each in BINDINGS), (FINDER, BINDINGS[0])])
def test_a_global_library_stays_until_its_last_user_has_gone(plain, source, binding):
    plain.library("provider.so", provider(7))
    for name in ("first.so", "second.so"):
        plain.library(name, source, binding)
    body = """void *provider = OPEN_GLOBAL("provider.so"), *first = dlopen("first.so", RTLD_LAZY);
        SHOW(CALL(first, "release")); dlclose(provider); SHOW(CALL(first, "release"));
        void* second = dlopen("second.so", RTLD_LAZY);
        SHOW(CALL(second, "release")); dlclose(first); SHOW(CALL(second, "release")); dlclose(second); SHOW(0);"""
    check(plain, body, "7 7 7 7 gone 0")


def test_a_library_that_the_program_has_looked_into_stays_for_good(plain):
    plain.library("provider.so", provider(7))
    body = """void* provider = OPEN_GLOBAL("provider.so"); int (*found)(long) = dlsym(RTLD_DEFAULT, "cuMemFree_v2");
        dlclose(provider); SHOW(found(0));"""
    check(plain, body, "7 gone")


def test_a_lazy_reference_that_was_never_called_keeps_nothing(plain):
    plain.library("provider.so", provider(7))
    plain.library("user.so", CALLER, "-Wl,-z,lazy")
    body = 'void* provider = OPEN_GLOBAL("provider.so"); dlopen("user.so", RTLD_LAZY); dlclose(provider); SHOW(0);'
    check(plain, body, "gone 0")


def test_a_plugin_goes_but_leaves_the_library_that_its_helper_is_bound_to(plain):
    farewell = '__attribute__((destructor)) static void end(void) { printf("plugin "); }'
    plain.library("plugin.so", farewell, plain.library("helper.so", CALLER), plain.library("provider.so", provider(7)))
    body = """void *plugin = OPEN("plugin.so"), *helper = OPEN("helper.so");
        dlclose(plugin); SHOW(CALL(helper, "release")); dlclose(helper); SHOW(0);"""
    check(plain, body, "plugin 7 gone 0")


def test_a_library_whose_own_helper_is_bound_to_it_is_unloaded(plain):
    plain.library("provider.so", provider(7), plain.library("helper.so", CALLER))
    check(plain, 'void* both = OPEN("provider.so"); SHOW(CALL(both, "release")); dlclose(both); SHOW(0);', "7 gone 0")


def test_a_helper_finds_what_its_plugin_links(plain):
    plain.library("other.so", provider(8))
    plain.library("plugin.so", "", plain.library("helper.so", FINDER), plain.library("provider.so", provider(7)))
    check(plain, 'OPEN("other.so"); SHOW(CALL(OPEN("plugin.so"), "release"));', "7 gone gone")


def test_a_weak_reference_stays_bound_after_a_failed_load(plain):
    weak = plain.library("weak.so", "#pragma weak cuMemFree_v2\nint has_gpu(long _) { return cuMemFree_v2 != 0; }")
    plain.library("plugin.so", "", plain.driver, weak)
    plain.library("broken.so", "extern int missing; int get(void) { return missing; }", "-lm")
    plain.library("other.so", "")
    body = """void* plugin = OPEN("plugin.so"); SHOW(CALL(plugin, "has_gpu"));
        OPEN("broken.so"); OPEN("other.so"); SHOW(CALL(plugin, "has_gpu"));"""
    check(plain, body, "1 1")


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("defines_it_itself", [False, True])
def test_a_tail_call_reaches_the_plugins_own_provider(plain, binding, defines_it_itself):
    for name, status in (("a", 7), ("b", 8)):
        if defines_it_itself:
            plain.library(f"{name}.so", provider(status) + CALLER, "-O2", binding)
        else:
            plain.library(f"{name}.so", CALLER, "-O2", binding, plain.library(f"for-{name}.so", provider(status)))
    body = """void* a = dlopen("a.so", RTLD_LAZY); SHOW(CALL(a, "release"));
        void* b = dlopen("b.so", RTLD_LAZY); SHOW(CALL(b, "release")); SHOW(CALL(a, "release"));"""
    job = check(plain, body, "7 8 7 gone gone")
    assert [call["code"] for call in job.calls] == [7, 8, 7]


def test_dlerror_sets_errno(plain):
    body = """OPEN("/absent/library.so"); errno = 0; SHOW(dlerror() != 0); SHOW(errno == ENOENT);
        dlsym(RTLD_DEFAULT, "cudaMalloc"); errno = EDOM; SHOW(dlerror() != 0); SHOW(errno == EDOM);"""
    check(plain, body, "1 1 1 1")


@pytest.mark.parametrize("failure", ['dlsym(RTLD_DEFAULT, "cudaMalloc")', 'OPEN("absent.so"); cudnnCreate(&handle)'])
@pytest.mark.parametrize(
    ("then", "error"),
    [
        ("dlinfo(self, RTLD_DI_LINKMAP, &map)", 0),
        ('dlmopen(LM_ID_BASE, "libm.so.6", RTLD_NOW)', 0),
        ("dladdr(cudnnCreate, &info)", 1),
        ("dladdr1(cudnnCreate, &info, &map, RTLD_DL_LINKMAP)", 1),
    ],
)
def test_an_error_lasts_until_the_loader_would_replace_it(plain, failure, then, error):
    body = f"void *self = OPEN(0), *map; long handle; Dl_info info; {failure}; {then}; SHOW(dlerror() != 0);"
    check(plain, body, str(error), linked=True)


def test_a_constructors_failed_lookup_outlasts_the_dlopen_only_if_it_would_alone(plain):
    """That depends on the version of glibc."""
    plain.library("plugin.so", '__attribute__((constructor)) void start(void) { dlsym(RTLD_DEFAULT, "cudaMalloc"); }')
    program = plain.program(HELPERS + 'int main(void) { OPEN("plugin.so"); SHOW(dlerror() != 0); }', linked=False)
    assert plain.preloaded([program]).ok().stdout == plain.alone([program]).ok().stdout


def test_the_text_of_an_error_outlasts_a_create(plain):
    body = """long handle; dlsym(RTLD_DEFAULT, "absent"); char *text = dlerror(), *copy = strdup(text);
        cudnnCreate(&handle); SHOW(strcmp(text, copy) == 0);"""
    check(plain, body, "1", linked=True)


def test_a_function_has_one_address_by_every_route(plain):
    plain.library("plugin.so", "int (*in_a_table)(long) = cuMemFree_v2;", plain.driver)
    body = """void* found = dlsym(OPEN("libcuda.so.1"), "cuMemFree_v2");
        SHOW(found == cuMemFree_v2); SHOW(found == dlsym(RTLD_DEFAULT, "cuMemFree_v2"));
        SHOW(found == *(void**)dlsym(OPEN("plugin.so"), "in_a_table")); cuMemFree_v2(1);"""
    assert len(check(plain, body, "1 1 1", "-fPIE", "-pie", linked=True).calls) == 1


def test_an_address_leads_to_the_real_library(plain):
    body = """Dl_info info; struct link_map* map;
        dladdr1(dlsym(RTLD_DEFAULT, "cuMemFree_v2"), &info, (void**)&map, RTLD_DL_LINKMAP);
        printf("%s %s ", basename(map->l_name), info.dli_sname);
        dladdr(dup2, &info); puts(basename(info.dli_fname));"""
    check(plain, body, "libcuda.so.1 cuMemFree_v2 libc.so.6", "-fPIE", "-pie", linked=True)
