"""Containers in podman, through its own client and through Docker's, with the unpacked tarball."""

import json
import os
import pty
import shlex
import subprocess
import time

import pytest
from engine import Engine, glibc_files
from support import Job, clean_environment, cuguard, environment, words

ODD = ["two words", "it's", 'say "hi"', "", "$HOME", "[a,b]", "--fix", "--", "new\nline"]
# The image's entrypoint shows its own argument, and then starts the command.
ENTRYPOINT = ["/bin/dash", "-c", 'echo "$0"; exec "$@"', "entry 'point'"]


def wait_until(condition):
    while not condition():
        time.sleep(0.1)


@pytest.fixture(scope="module")
def engine(tmp_path_factory, prefix):
    engine = Engine(tmp_path_factory.mktemp("engine"))
    lines = ["FROM scratch", f"ENTRYPOINT {json.dumps(ENTRYPOINT)}", 'CMD ["/app/demo"]']
    engine.build("my-image", lines, glibc_files())
    engine.build("no-glibc", ["FROM scratch"], [("/bin/busybox", "/bin/busybox"), ("/bin/busybox", "/bin/cp")])
    dockerfile = prefix / "share/cuguard/Dockerfile"
    engine.podman("build", "--pull-never", "--build-arg", "BASE=no-glibc", "-t", "cuguard", "-f", dockerfile, prefix)
    service = ["podman", "system", "service", "--time", "0", engine.variables["DOCKER_HOST"]]
    with subprocess.Popen(service, env=clean_environment(**engine.variables)) as server:
        try:
            wait_until(lambda: (engine.directory / "socket").exists() or server.poll() is not None)
            yield engine
        finally:
            server.terminate()
            engine.podman("pod", "rm", "--all", "--force")
            engine.podman("rm", "--all", "--force")


@pytest.fixture
def wrap(engine, prefix, tmp_path):
    def wrap(flags, arguments, *more, client="podman"):
        start = [prefix / "bin/cuguard", "container", *flags.split(), "--", client, "run"]
        result = engine.execute(*start, *shlex.split(arguments), *more, TMPDIR=tmp_path)
        return Job(result, tmp_path / f"cuguard-{os.geteuid()}")

    return wrap


@pytest.mark.parametrize("client", ["podman", "docker"])
def test_the_demo_is_diagnosed_and_then_cured_behind_the_images_entrypoint(wrap, client):
    client = environment("compose") / "bin/docker" if client == "docker" else client
    # With --rm, podman's service tells Docker's client that every container exited with 0.
    failed = wrap("--sim 6gb", "--network none my-image", client=client)
    assert (failed.returncode, failed.stdout.splitlines()[0]) == (1, "entry 'point'"), failed
    failed.verdict("pool-preallocation")
    assert f"details: cuguard report {failed.files[0].parent}" in failed.said
    assert "The model trains" in wrap("--sim 6gb --fix", "--network none my-image", client=client).ok().stdout


def test_arguments_arrive_whole_among_any_options(wrap):
    options = "--rm -ie A=b -eB=c --env=C=d --workdir /app --net none --read-only=false -l run"
    job = wrap("", f"{options} my-image /usr/bin/printf '<%s>'", *ODD).ok()
    assert (job.stdout, job.stderr) == ("entry 'point'\n" + "".join(f"<{word}>" for word in ODD), "")


@pytest.mark.parametrize("option", ["--entrypoint /usr/bin/printf", """--entrypoint='["/usr/bin/printf"]'"""])
def test_a_given_entrypoint_replaces_the_images(wrap, option):
    assert wrap("", f"--rm {option} my-image 'a b'").ok().stdout == "a b"


def test_the_program_is_pid_1_and_stop_reaches_it(engine, wrap):
    script = "trap 'echo stopped; exit 7' TERM; echo pid $$; while :; do /bin/sleep 0.1; done"
    wrap("--fix", "-d --name waiting my-image /bin/dash -c", script).ok()
    wait_until(lambda: "pid" in engine.podman("logs", "waiting"))
    engine.podman("stop", "--time", 60, "waiting")
    assert engine.podman("wait", "waiting") == "7\n"
    assert engine.podman("logs", "waiting").splitlines()[1:] == ["pid 1", "stopped"]


def test_cuguard_as_pid_1_passes_on_stop_and_the_status(engine, prefix):
    script = "trap 'exit 7' TERM; echo ready; while :; do /bin/sleep 0.1; done"
    start = ["-v", f"{prefix}:/c:ro", "--entrypoint", "/c/bin/cuguard", "my-image", "run", "--"]
    engine.podman("run", "-d", "--name", "parent", *start, "/bin/dash", "-c", script)
    wait_until(lambda: "ready" in engine.podman("logs", "parent"))
    engine.podman("stop", "--time", 60, "parent")
    assert engine.podman("wait", "parent") == "7\n"


def test_the_terminal_is_the_programs_and_ctrl_c_reaches_it(engine, prefix, tmp_path):
    script = "trap 'exit 9' INT; [ -t 0 ] && echo ready; while :; do /bin/sleep 0.1; done"
    inside = ["podman", "run", "--rm", "-it", "my-image", "/bin/dash", "-c", script]
    ours, theirs = pty.openpty()
    command = words([prefix / "bin/cuguard", "container", "--", *inside])
    env = clean_environment(TMPDIR=tmp_path, **engine.variables)
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=env) as job, open(ours, "r+b", 0) as screen:
        os.close(theirs)
        wait_until(lambda: b"ready" in screen.readline())
        screen.write(b"\x03")
        assert job.wait() == 9


def test_another_user_on_a_read_only_root_leaves_traces_that_the_hosts_user_can_read(wrap):
    job = wrap("--sim 6gb", "--rm --user 4321:4321 --read-only --read-only-tmpfs=false my-image")
    job.verdict("pool-preallocation")
    (trace,) = job.files
    assert (trace.stat().st_uid, trace.stat().st_mode & 0o777) == (4321, 0o644)
    assert job.traces.stat().st_mode & 0o077 == 0


def test_other_users_cannot_list_a_run_in_a_chosen_directory(wrap, tmp_path):
    wrap(f"--sim 6gb --fix -o {tmp_path}/chosen", "--rm --user 4321:4321 my-image").ok()
    (run,) = (tmp_path / "chosen").iterdir()
    assert run.stat().st_mode & 0o044 == 0


def test_a_service_in_a_container_prunes_its_own_run(wrap):
    grow = "for trace in $CUGUARD_OUTPUT/$CUGUARD_RUN/*.trace; do /usr/bin/truncate -s 600M $trace; done"
    script = f"for worker in 1 2 3 4; do /app/demo; {grow}; /bin/sleep 1; done"
    job = wrap("--sim 6gb --fix", "--rm --user 4321:4321 my-image /bin/dash -c", script).ok()
    assert len(job.files) == 2


def test_the_containers_own_preload_is_kept(wrap):
    job = wrap("", "--rm -e LD_PRELOAD=libm.so.6 my-image /usr/bin/env").ok()
    assert "LD_PRELOAD=/.cuguard/lib/libcuguard.so:libm.so.6" in job.stdout.splitlines()


def test_an_image_without_glibc_runs_with_one_line(wrap):
    job = wrap("--fix", "--rm no-glibc busybox sh -c 'echo works; exit 5'")
    assert (job.returncode, job.stdout) == (5, "works\n")
    assert job.stderr == "cuguard: this image has no glibc, so the command runs without cuguard\n"


def test_a_musl_program_runs_with_one_line(guard):
    source, program = guard.directory / "main.c", guard.directory / "program"
    source.write_text("int main(void) { return 5; }")
    subprocess.run(["musl-gcc", source, "-o", program], check=True)
    job = guard.run([program], card=None)
    assert (job.returncode, job.stderr) == (
        5,
        f"cuguard: {program} uses musl and not glibc, so it runs without cuguard\n",
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("--rm", "names no image"), ("-e", "-e needs a value"), ("no-glibc", "no command"), ("--pull=never x", "image x")],
)
def test_a_bad_command_is_refused(wrap, arguments, cause):
    job = wrap("", arguments)
    assert (job.returncode, cause in job.said) == (125, True), job


def test_an_image_that_copies_cuguard_in_needs_no_shell(engine):
    entrypoint = 'ENTRYPOINT ["/opt/cuguard/lib/cuguard/entrypoint", "--sim", "6gb", "--"]'
    lines = ["FROM scratch", "COPY --from=cuguard /opt/cuguard /opt/cuguard", entrypoint, 'CMD ["/app/demo"]']
    engine.build("copied", lines, [file for file in glibc_files() if "dash" not in file[1]])
    assert "cause: pool-preallocation" in engine.execute("podman", "run", "--rm", "copied").stderr
    assert "The model trains" in engine.podman("run", "--rm", "-e", "CUGUARD_FIX=1", "copied")


def example(prefix, name, flags):
    """A shipped example, with the demo on the simulated card in place of the user's program."""
    text = (prefix / "share/cuguard" / name).read_text()
    return text.replace('"python", "train.py"', '"/app/demo"').replace('"--fix"', f'{flags}"--sim", "6gb"')


def test_the_compose_example(engine, prefix, tmp_path):
    (tmp_path / "cuguard").symlink_to(prefix)
    (tmp_path / "traces").mkdir()
    (tmp_path / "compose.yaml").write_text(example(prefix, "compose.yaml", '"--fix", ') + "    network_mode: none\n")
    (compose,) = {path.resolve() for path in environment("compose").rglob("docker-compose") if path.is_file()}
    result = engine.execute(compose, "up", "--pull", "never", "--exit-code-from", "train", cwd=tmp_path)
    assert (result.returncode, "The model trains" in result.stdout) == (0, True), result.stderr
    assert "demo" in cuguard("report", tmp_path / "traces").stdout


def test_the_kubernetes_example_puts_the_verdict_in_the_termination_log(engine, prefix, tmp_path):
    # The kubelet mounts such a file into every container, and podman does not.
    log = tmp_path / "termination-log"
    log.touch()
    mount = "        - {name: log, mountPath: /dev/termination-log}\n"
    volume = f"    - {{name: log, hostPath: {{path: {log}, type: File}}}}\n"
    (tmp_path / "pod.yaml").write_text(
        example(prefix, "pod.yaml", "").replace("  volumes:\n", f"{mount}  volumes:\n{volume}")
    )
    engine.podman("kube", "play", "--network", "none", tmp_path / "pod.yaml")
    assert engine.podman("wait", "train-train") == "1\n"
    assert "cause: pool-preallocation" in log.read_text()
    assert log.stat().st_size <= 4096  # where Kubernetes cuts it
