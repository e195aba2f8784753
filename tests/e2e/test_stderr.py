"""A verdict goes to descriptor 2 only while that is stderr."""

import pytest
from compiling import FAIL_A_CREATE, compile_c

PROGRAM = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#define OPEN open("file", O_WRONLY | O_CREAT | O_APPEND, 0600)
int main(void) {
    int ends[2];
    char byte;
    STEPS;
    return fail_a_create() == 0;
}
"""


def build(directory, steps):
    (directory / "file").touch()
    return compile_c(directory / "program", FAIL_A_CREATE + PROGRAM.replace("STEPS", steps))


@pytest.mark.parametrize("way", ["run", "preloaded"])
@pytest.mark.parametrize(
    "steps",
    [
        'fclose(stderr); fopen("file", "w")',
        'fclose(stderr); freopen("file", "w", fopen("/dev/null", "w"))',
        "close(2); dup(OPEN)",
        "close(2); dup2(OPEN, 2)",
        'dup2(open("/dev/null", O_WRONLY), 2); close(2); OPEN',
        "close(2); if (vfork() == 0) dup2(OPEN, 9), dup2(9, 2), _exit(0); wait(0); OPEN",
    ],
)
def test_a_data_file_that_took_descriptor_2_gets_nothing(guard, tmp_path, steps, way):
    job = getattr(guard, way)([build(tmp_path, steps)], cwd=tmp_path).ok()
    assert (tmp_path / "file").read_text() == ""
    assert [failure["cause"] for failure in job.report["failures"]] == ["pool-preallocation"]


def test_a_socket_that_took_descriptor_2_gets_nothing(guard, tmp_path):
    steps = """close(2); socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
        return ends[0] != 2 || fail_a_create() == 0 || recv(ends[1], &byte, 1, MSG_DONTWAIT) > 0"""
    guard.run([build(tmp_path, steps)], cwd=tmp_path).ok()


def test_a_log_file_of_dev_stderr_is_no_way_round(guard, tmp_path):
    guard.run([build(tmp_path, "close(2); OPEN")], "--log-file /dev/stderr", cwd=tmp_path).ok()
    assert (tmp_path / "file").read_text() == ""


@pytest.mark.parametrize(
    "steps",
    [
        "ends[0] = OPEN; dup2(ends[0], 2); close(ends[0])",
        "dup3(OPEN, 2, O_CLOEXEC)",
        'freopen("file", "w", stderr)',
        'freopen64("file", "w", stderr)',
        "if (fork() != 0) return wait(0), 0; dup2(OPEN, 2)",
        "dup2(OPEN, 2); if (vfork() == 0) dup2(1, 2), _exit(0); wait(0)",
    ],
)
def test_a_stderr_that_is_redirected_on_purpose_gets_the_verdict(guard, tmp_path, steps):
    guard.preloaded([build(tmp_path, steps)], cwd=tmp_path).ok()
    assert "cuguard: cause: pool-preallocation" in (tmp_path / "file").read_text()


def test_a_stderr_that_is_put_back_gets_the_verdict(guard, tmp_path):
    steps = "ends[0] = dup(2); dup2(OPEN, 2); close(2); dup(ends[0])"
    assert "cause: pool-preallocation" in guard.preloaded([build(tmp_path, steps)], cwd=tmp_path).ok().said
    assert (tmp_path / "file").read_text() == ""
