"""A hook may run anywhere that the job calls CUDA from, and the job must not notice."""

import signal

import pytest
from compiling import PlainDriver

REFUSED = "1L << 41"


@pytest.fixture
def plain(tmp_path):
    return PlainDriver(tmp_path)


LEAVE_FROM_A_HANDLER = r"""
#include <setjmp.h>
#include <signal.h>
#include <sys/time.h>
static long weights;
static sigjmp_buf again;
static volatile int jumps;
static void clean_up(void) { cuMemFree_v2(weights); }
static void on_alarm(int number) {
    long block;
    cuMemAlloc_v2(&block, 512);
    if (++jumps < JUMPS) siglongjmp(again, 1);
    exit(0);
}
int main(int count, char** words) {
    struct itimerval soon = {{0, 300}, {0, atoi(words[1])}};
    cuMemAlloc_v2(&weights, 512);
    atexit(clean_up);
    signal(SIGALRM, on_alarm);
    if (JUMPS == 1) soon.it_interval.tv_usec = 0;
    if (!sigsetjmp(again, 1)) setitimer(ITIMER_REAL, &soon, 0);
    for (long block;;) cuMemAlloc_v2(&block, 512), cuMemFree_v2(block);
}
"""


@pytest.mark.parametrize(("jumps", "runs"), [(1, 60), (300, 3)])
def test_a_signal_handler_may_call_cuda_and_then_exit_or_jump_away(plain, jumps, runs):
    program = plain.program(LEAVE_FROM_A_HANDLER, f"-DJUMPS={jumps}")
    for run in range(runs):
        job = plain.preloaded([program, 30000 + 997 * run], CUGUARD_MAX_TRACE="1M").ok()
    assert job.process["ending"] == "exited with status 0"


ON_A_SMALL_STACK = r"""
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
enum { size = 16384 };
static char* bottom;
static void call_cuda(void) {
    long block;
    for (int i = 0; i < 200000; ++i) cuMemAlloc_v2(&block, 512), cuMemFree_v2(block);
    cuMemAlloc_v2(&block, 1L << 41);
    cudnnCreate(&block);
}
static void* nearly_fill(void* unused) {
    volatile char* own = alloca((char*)__builtin_frame_address(0) - bottom - 4096);
    own[0] = 0;
    call_cuda();
    return 0;
}
static void* in_own_stack(void* unused) {
    pthread_attr_t own;
    size_t length;
    pthread_getattr_np(pthread_self(), &own);
    pthread_attr_getstack(&own, (void**)&bottom, &length);
    return nearly_fill(0);
}
int main(int count, char** words) {
    static ucontext_t outer, inner;
    pthread_attr_t small;
    pthread_t thread;
    bottom = (char*)mmap(0, 4096 + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + 4096;
    mprotect(bottom, size, PROT_READ | PROT_WRITE);
    pthread_attr_init(&small);
    if (!strcmp(words[1], "coroutine")) {
        getcontext(&inner);
        inner.uc_stack = (stack_t){.ss_sp = bottom, .ss_size = size};
        inner.uc_link = &outer;
        makecontext(&inner, (void (*)(void))nearly_fill, 0);
        return swapcontext(&outer, &inner);
    }
    if (!strcmp(words[1], "least")) pthread_attr_setstacksize(&small, size);
    if (!strcmp(words[1], "supplied")) pthread_attr_setstack(&small, bottom, size);
    pthread_create(&thread, &small, in_own_stack, 0);
    return pthread_join(thread, 0);
}
"""


@pytest.mark.parametrize("stack", ["least", "supplied", "deep", "coroutine"])
def test_four_kib_of_stack_are_enough(plain, stack):
    command = [plain.program(ON_A_SMALL_STACK), stack]
    plain.alone(command).ok()
    job = plain.preloaded(command, CUGUARD_MAX_TRACE="1M").ok()
    assert "cudnnCreate failed" in job.said
    assert job.own_calls("cuMemAlloc_v2")[-1]["origin"].startswith("call_cuda")


BENEATH_GENERATED_CODE = r"""
#include <sys/mman.h>
#include <ucontext.h>
static int (*generated)(long*, long, void*, void*);
static char* buffer;
static volatile int is_done;
static void call_with(void* rbp) { long block; generated(&block, 512, cuMemAlloc_v2, rbp); }
static void* flicker(void* unused) {
    while (!is_done) mprotect(buffer, 4096, PROT_NONE), mprotect(buffer, 4096, PROT_READ);
    return 0;
}
static void work(void) {
    pthread_t thread;
    void* noise[64];
    buffer = mmap(0, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    call_with(0);
    call_with(buffer + 4096 + 64);
    munmap(buffer + 4096, 4096);
    call_with(buffer + 4096 + 64);
    for (int round = 0; round < 2000; ++round) {
        void* choices[] = {noise + rand() % 64, buffer + 4090, (char*)work + rand() % 900, (void*)(long)rand(),
                           (void*)-8};
        noise[rand() % 64] = choices[rand() % 5];
        call_with(choices[rand() % 5]);
    }
    pthread_create(&thread, 0, flicker, 0);
    for (int round = 0; round < 100000; ++round) call_with(buffer + 64);
    is_done = 1;
    pthread_join(thread, 0);
}
int main(int count, char** words) {
    // Puts its fourth argument, or else rsp, in rbp, and calls its third.
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xcd, 0x48, 0x85, 0xc9, 0x48,
                                  0x0f, 0x44, 0xec, 0xff, 0xd2, 0x5d, 0xc3};
    static ucontext_t outer, inner;
    generated = memcpy(mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), code, sizeof code);
    if (!strcmp(words[1], "thread")) return work(), 0;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = malloc(1 << 20), .ss_size = 1 << 20};
    inner.uc_link = &outer;
    makecontext(&inner, work, 0);
    return swapcontext(&outer, &inner);
}
"""


@pytest.mark.parametrize("stack", ["thread", "coroutine"])
def test_generated_code_may_keep_anything_in_its_frame_pointer(plain, stack):
    command = [plain.program(BENEATH_GENERATED_CODE), stack]
    plain.alone(command).ok()
    assert plain.preloaded(command).ok().process["calls"] == 102003


INSIDE_MALLOC = r"""
static __thread int is_inside;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void*, size_t), __libc_free(void*);
static void enter(void) { if (is_inside) abort(); }
void* malloc(size_t size) { return enter(), __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return enter(), __libc_calloc(count, size); }
void* realloc(void* old, size_t size) { return enter(), __libc_realloc(old, size); }
void free(void* old) { if (old) enter(); __libc_free(old); }
static void* work(void* unused) {
    long block;
    is_inside = 1;
    for (int i = 0; i < 200000; ++i) cuMemAlloc_v2(&block, 512), cuMemFree_v2(block);
    cuMemAlloc_v2(&block, 1L << 41);
    is_inside = 0;
    return 0;
}
int main(void) {
    pthread_t thread;
    pthread_key_t key;
    for (int i = 0; i < 40; ++i) pthread_key_create(&key, 0);
    work(0);
    pthread_create(&thread, 0, work, 0);
    return pthread_join(thread, 0);
}
"""


@pytest.mark.parametrize("output", [None, "/dev/null/traces"])
def test_an_allocation_never_enters_the_hosts_malloc(plain, tmp_path, output):
    program = plain.program(INSIDE_MALLOC)
    plain.alone([program]).ok()
    plain.preloaded([program], CUGUARD_MAX_TRACE="1M", CUGUARD_OUTPUT=output, TMPDIR=tmp_path).ok()
    assert len(list(tmp_path.rglob("*.trace"))) == (output is None)


PLUGIN_THAT_WANTS_THE_POOL = "void enter_pool(void); __attribute__((constructor)) void start(void) { enter_pool(); }"

WHILE_A_CONSTRUCTOR_WAITS = r"""
#include <semaphore.h>
static pthread_mutex_t pool = PTHREAD_MUTEX_INITIALIZER;
static sem_t is_loading;
void enter_pool(void) { sem_post(&is_loading), pthread_mutex_lock(&pool), pthread_mutex_unlock(&pool); }
static void* load(void* path) { return dlopen(path, RTLD_NOW); }
int main(int count, char** words) {
    pthread_t thread;
    int (*use_cuda)(void) = dlsym(dlopen(words[1], RTLD_NOW), "use_cuda");
    sem_init(&is_loading, 0, 0);
    // Its error is never asked for.
    dlopen("libcublas.so.99", RTLD_NOW);
    pthread_mutex_lock(&pool);
    pthread_create(&thread, 0, load, words[2]);
    sem_wait(&is_loading);
    printf("%d\n", use_cuda());
    pthread_mutex_unlock(&pool);
    return pthread_join(thread, 0);
}
"""


@pytest.mark.parametrize(
    ("call", "status"), [("cuMemAlloc_v2(&block, 512)", 0), (f"cuMemAlloc_v2(&block, {REFUSED})", 2)]
)
@pytest.mark.parametrize("is_contested", [False, True])
def test_an_allocation_does_not_wait_for_the_loader(plain, call, status, is_contested):
    rival = [plain.library("rival.so", "int cuMemAlloc_v2(long* block, long bytes) { return 999; }")] * is_contested
    user = plain.library("user.so", f"int use_cuda(void) {{ long block; return {call}; }}", plain.driver, *rival)
    plugin = plain.library("plugin.so", PLUGIN_THAT_WANTS_THE_POOL)
    command = [plain.program(WHILE_A_CONSTRUCTOR_WAITS, "-rdynamic", linked=False), user, plugin]
    assert plain.alone(command).ok().stdout == f"{status}\n"
    job = plain.preloaded(command).ok()
    assert job.stdout == f"{status}\n"
    assert len(job.own_calls("cuMemAlloc_v2")) == 1


NVML_THAT_TELLS = '__attribute__((constructor)) void start(void) { puts("NVML was loaded"); }'


@pytest.mark.parametrize("status", [0, 1])
def test_nvml_is_asked_about_a_refusal_only_if_the_job_ends_badly(plain, status):
    plain.library("libnvidia-ml.so.1", NVML_THAT_TELLS)
    source = f'int main(void) {{ long block; cuMemAlloc_v2(&block, {REFUSED}); puts("went on"); return {status}; }}'
    job = plain.preloaded([plain.program(source)])
    assert job.stdout == "went on\n" + "NVML was loaded\n" * status


def test_a_create_that_fails_in_a_constructor_does_not_wait_for_nvml(plain):
    """NVML is loaded by another thread, which cannot have the loader until the constructor has returned."""
    source = "__attribute__((constructor)) void start(void) { long handle; cudnnCreate(&handle); }"
    plugin = plain.library("plugin.so", source, plain.cudnn, plain.driver)
    program = plain.program("int main(int count, char** words) { return !dlopen(words[1], RTLD_NOW); }", linked=False)
    job = plain.preloaded([program, plugin]).ok()
    assert "cudnnCreate failed" in job.said
    (trace,) = job.files
    assert b"while another library was loading" in trace.read_bytes()


RAW_CHILD = r"""
#include <sys/syscall.h>
#include <sys/wait.h>
static void pairs(int count, long bytes) {
    for (long block; count--;) cuMemAlloc_v2(&block, bytes), cuMemFree_v2(block);
}
int main(void) {
    int status;
    pairs(10, 512);
    long child = syscall(SYS_clone, 17, 0, 0, 0, 0);
    pairs(20000, child ? 512 : 768);
    if (child == 0) _exit(0);
    waitpid(child, &status, 0);
    return status != 0;
}
"""


def test_the_child_of_a_raw_clone_has_a_trace_of_its_own(plain):
    job = plain.preloaded([plain.program(RAW_CHILD)]).ok()
    peaks = sorted((process["peak_bytes"], process["calls"]) for process in job.report["processes"])
    assert peaks == [(512, 40020), (768, 40000)]


def test_a_fault_of_the_jobs_own_is_still_its_own(plain):
    source = "int main(void) { long block; cuMemAlloc_v2(&block, 512); return cuMemAlloc_v2(0, 512); }"
    program = plain.program(source)
    assert plain.alone([program]).returncode == plain.preloaded([program]).returncode == -signal.SIGSEGV
