"""What the job's other threads and signal handlers do while one thread calls CUDA goes as it would alone."""

import pytest
from compiling import PlainDriver

PRELUDE = r"""
#include <errno.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
static volatile int is_done;
static void pair(void) { long block; cuMemAlloc_v2(&block, 512), cuMemFree_v2(block); }
static void start(void* (*work)(void*)) { pthread_t thread; pthread_create(&thread, 0, work, 0); }
"""

FORK_BESIDE_A_WALK_OF_THE_MODULES = r"""
static int stay(struct dl_phdr_info* module, size_t size, void* unused) { return is_done = 1, pause(); }
static void* walk(void* unused) { return dl_iterate_phdr(stay, 0), unused; }
int main(void) {
    int status;
    for (start(walk); !is_done;) usleep(1000);
    if (fork() == 0) dlsym(dlopen("libc.so.6", RTLD_NOW), "puts"), pair(), _exit(0);
    wait(&status);
    _exit(status != 0);
}
"""

DLCLOSE_BESIDE_A_MALLOC_THAT_CALLS_CUDA = r"""
void *__libc_malloc(size_t), __libc_free(void*);
static pthread_mutex_t heap = PTHREAD_MUTEX_INITIALIZER;
void free(void* old) { pthread_mutex_lock(&heap), __libc_free(old), pthread_mutex_unlock(&heap); }
static void* reload(void* unused) {
    for (int i = 0; i < 1000; ++i) dlclose(dlopen("libm.so.6", RTLD_NOW));
    return is_done = 1, unused;
}
int main(void) {
    pair();
    for (start(reload); !is_done; sched_yield()) pthread_mutex_lock(&heap), pair(), pthread_mutex_unlock(&heap);
}
"""

WRITES_TO_A_CLOSED_STDERR = r"""
static void* complain(void* unused) { for (;;) if (write(2, "xxxxxxxx", 8) > 0 || errno != EBADF) _exit(7); }
int main(void) {
    close(2);
    start(complain);
    for (int i = 0; i < 2000000; ++i) pair();
}
"""

A_HANDLER_FORKS_AND_RETURNS = r"""
static volatile int forks, is_child;
static void on_alarm(int number) { if (!is_child && forks < 100) ++forks, is_child = fork() == 0; }
int main(void) {
    int status;
    pair();
    signal(SIGALRM, on_alarm);
    for (ualarm(2000, 2000); forks < 100 && !is_child;) pair();
    if (is_child) pair(), _exit(0);
    for (ualarm(0, 0); wait(&status) > 0;) if (status != 0) return 7;
}
"""

A_JUMP_LEAVES_CANCELLATION_ALONE = r"""
int cuMemGetInfo_v2(long*, long*);
static sigjmp_buf again;
static void on_alarm(int number) { siglongjmp(again, 1); }
int main(void) {
    static int round, state;
    long free, total;
    signal(SIGALRM, on_alarm);
    for (; round < 300; ++round) {
        if (!sigsetjmp(again, 1)) for (ualarm(300 + round, 0);;) cuMemGetInfo_v2(&free, &total);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state);
        if (state != PTHREAD_CANCEL_ENABLE) return 7;
    }
}
"""

A_HANDLERS_STACK_LIES_ABOVE = r"""
static volatile int signals;
static void on_alarm(int number) { pair(), ++signals; }
int main(void) {
    char own[65536];
    struct rusage used;
    // The figure is inherited from whoever started the program.
    long before = (getrusage(RUSAGE_SELF, &used), used.ru_maxrss);
    sigaltstack(&(stack_t){own, 0, sizeof own}, 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_ONSTACK}, 0);
    for (pair(), ualarm(200, 200); signals < 5000;) pair();
    ualarm(0, 0);
    getrusage(RUSAGE_SELF, &used);
    return used.ru_maxrss - before > 30 << 10;
}
"""

A_SERVER_GIVES_UP_ITS_RIGHTS = r"""
int main(void) {
    pair();
    if (setuid(65534) != 0) setrlimit(RLIMIT_FSIZE, &(struct rlimit){8192, 8192});
    for (int i = 0; i < 300000; ++i) pair();
}
"""

PROGRAMS = {name.lower(): source for name, source in globals().items() if name.isupper() and name != "PRELUDE"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_passes_in_silence_and_leaves_readable_traces(tmp_path, name):
    plain = PlainDriver(tmp_path)
    command = [plain.program(PRELUDE + PROGRAMS[name])]
    plain.alone(command).ok()
    job = plain.preloaded(command).ok()
    assert job.stderr == ""
    assert len(job.report["processes"]) == len(job.files) > 0


def test_a_thread_sanitizer_finds_no_race_in_the_library(tmp_path):
    plain = PlainDriver(tmp_path)
    source = """
    static void* once(void* unused) { return pair(), unused; }
    int main(void) { for (int i = 0; i < 8; ++i) start(once), usleep(5000); }
    """
    command = [plain.program(PRELUDE + source, "-fsanitize=thread")]
    if plain.alone(command, TSAN_OPTIONS="report_thread_leaks=0").returncode != 0:
        pytest.skip("ThreadSanitizer does not run on this kernel")
    assert plain.preloaded(command, TSAN_OPTIONS="report_thread_leaks=0").ok().stderr == ""


def test_a_hooked_function_may_be_an_indirect_one(tmp_path):
    plain = PlainDriver(tmp_path)
    source = """
    static int chosen(void) { return 77; }
    static void* choose(void) { return chosen; }
    int cudaDeviceReset(void) __attribute__((ifunc("choose")));
    """
    program = plain.program(
        "int cudaDeviceReset(void); int main(void) { return cudaDeviceReset(); }", plain.library("own.so", source)
    )
    assert plain.alone([program]).returncode == plain.preloaded([program]).returncode == 77
