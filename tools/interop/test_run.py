"""The launcher is transparent to descriptors, signals, a real shell and Python's start."""

import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from launched import HOOKS, launch, recorded, variables
from support import PATIENCE, Process, run, wait_until

#: It prints each signal that it gets, until it gets SIGUSR2.
LISTENER = """
import os, signal, sys
heard = {signal.Signals[f"SIG{it}"] for it in ("INT", "TERM", "HUP", "USR1", "USR2", "RTMIN")}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("pid", os.getpid(), flush=True)
while (got := signal.sigwait(heard)) != signal.SIGUSR2:
    print(signal.Signals(got).name, flush=True)
"""


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def status_of(pid, field):
    return Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0]


def pending_in(pid):
    mask = int(status_of(pid, "ShdPnd"), 16)
    return {it for it in signal.valid_signals() if mask >> (it - 1) & 1}


def wait_for_timeouts(launcher, count):
    """An idle launcher's main thread goes back to sleep once a second."""

    def sleeps():
        return int(status_of(launcher, "voluntary_ctxt_switches"))

    wait_until("the launcher is idle", lambda: state_of(launcher) == "S")
    first = sleeps()
    wait_until("its waits have timed out", lambda: sleeps() >= first + count)


def children_of(pid):
    return [int(it) for it in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def sentinel_of(launcher):
    def find():
        pids = children_of(launcher)
        lines = {pid: Path(f"/proc/{pid}/cmdline").read_text().strip("\0") for pid in pids}
        return next((pid for pid, line in lines.items() if line == "signal-sentinel"), None)

    return wait_until("the sentinel has started", find)


@pytest.fixture
def listener(ringtap, scratch):
    """The launcher, as the leader of a process group, with the listener's id."""
    command = [ringtap, "run", "--quiet", sys.executable, "-c", LISTENER]
    with Process("setsid", *command, env=variables(scratch)) as job:
        pid = int(wait_until("it listens", job.stdout).split()[1])
        sentinel_of(job.child.pid)
        try:
            yield job, pid
        finally:
            if job.child.poll() is None:
                os.killpg(job.child.pid, signal.SIGKILL)


def test_a_signal_to_the_launcher_is_passed_on(listener):
    job, _ = listener
    names = ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGRTMIN"]
    for name in names:
        job.child.send_signal(signal.Signals[name])
        wait_until(f"{name} arrives", lambda name=name: name in job.stdout())
    job.child.send_signal(signal.SIGUSR2)
    assert job.finish().split()[2:] == names


@pytest.mark.parametrize("late", [None, "sentinel", "launcher"])
def test_a_signal_to_the_whole_group_arrives_once(listener, late):
    job, _ = listener
    stopped = {"sentinel": sentinel_of(job.child.pid), "launcher": job.child.pid}.get(late)
    if stopped:
        os.kill(stopped, signal.SIGSTOP)
        wait_until("it has stopped", lambda: state_of(stopped) == "T")
    # Real-time signals are queued, so a second copy can't merge with the first.
    os.killpg(job.child.pid, signal.SIGRTMIN)
    wait_until("it arrives", lambda: "SIGRTMIN" in job.stdout())
    if stopped:
        # The delay is what is tested. It is longer than the sentinel's usual times.
        time.sleep(1.2)
        os.kill(stopped, signal.SIGCONT)
    # The launcher takes its signals in turn, so each of these comes after any copy of the first.
    for count in (1, 2):
        job.child.send_signal(signal.SIGHUP)
        wait_until("it arrives", lambda count=count: job.stdout().count("SIGHUP") == count)
    job.child.send_signal(signal.SIGUSR2)
    assert job.finish().split()[2:] == ["SIGRTMIN", "SIGHUP", "SIGHUP"]


def test_a_signal_to_the_sentinel_alone_does_not_hide_a_later_one(listener):
    job, _ = listener
    sentinel = sentinel_of(job.child.pid)
    os.kill(sentinel, signal.SIGUSR2)
    wait_until("it has reported", lambda: not pending_in(sentinel) and state_of(sentinel) == "S")
    wait_for_timeouts(job.child.pid, 3)
    job.child.send_signal(signal.SIGUSR2)
    job.finish()


def test_the_job_goes_on_if_the_launcher_is_killed(listener):
    job, pid = listener
    sentinel = sentinel_of(job.child.pid)
    job.child.kill()
    job.wait()
    try:
        wait_until("the sentinel is gone", lambda: state_of(sentinel) in (None, "Z"))
        os.kill(pid, signal.SIGTERM)
        wait_until("the job answers", lambda: "SIGTERM" in job.stdout())
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_job_that_another_process_stops_does_not_stop_the_launcher(listener):
    job, pid = listener
    os.kill(pid, signal.SIGSTOP)
    wait_until("it has stopped", lambda: state_of(pid) == "T")
    job.child.send_signal(signal.SIGUSR2)
    wait_until("it is passed on", lambda: signal.SIGUSR2 in pending_in(pid))
    os.kill(pid, signal.SIGCONT)
    job.finish()


def test_an_ignored_ctrl_z_does_not_stop_the_launcher_later(ringtap, scratch):
    program = "import signal; signal.signal(signal.SIGTSTP, signal.SIG_IGN)" + LISTENER
    command = [ringtap, "run", "--quiet", sys.executable, "-c", program]
    # Linux would not stop the launcher in an orphaned group, such as the one that `setsid` makes.
    in_group = "import os, sys; os.setpgrp(); os.execv(sys.argv[1], sys.argv[1:])"
    with Process(sys.executable, "-c", in_group, *command, env=variables(scratch)) as job:
        pid = int(wait_until("it listens", job.stdout).split()[1])
        try:
            job.child.send_signal(signal.SIGTSTP)
            wait_until("it is taken", lambda: not pending_in(job.child.pid))
            # The request lapses after two seconds. Passing the signal on takes a few sleeps too.
            wait_for_timeouts(job.child.pid, 6)
            test_a_job_that_another_process_stops_does_not_stop_the_launcher((job, pid))
        finally:
            if job.child.poll() is None:
                os.killpg(job.child.pid, signal.SIGKILL)


SETTINGS = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd; ulimit -n; umask; pwd"
WITH_SETTINGS = """
import os, resource, signal, sys
for it in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(it, signal.SIG_DFL)
for name in sys.argv[1].split():
    signal.signal(signal.Signals[name], signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 400))
os.dup2(0, 7)
os.execvp(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.parametrize("ignored", ["", "SIGHUP SIGINT SIGPIPE SIGCHLD"])
def test_the_job_inherits_what_it_would_without_the_launcher(ringtap, scratch, ignored):
    for command in (["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["sh", "-c", SETTINGS]):
        start = [sys.executable, "-c", WITH_SETTINGS, ignored]
        launched = run(*start, ringtap, "run", *command, env=variables(scratch))
        assert launched == run(*start, *command) != ""


def test_a_pipe_closes_when_the_job_closes_it(ringtap, scratch):
    command = [ringtap, "run", "-q", "sh", "-c", "echo last; exec >&-; read line; exit $line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables(scratch), **pipes) as job:
        try:
            assert run("cat", f"/proc/{os.getpid()}/fd/{job.stdout.fileno()}") == "last\n"
        finally:
            job.stdin.write(b"7\n")
    assert job.returncode == 7


class Shell:
    """An interactive bash on a terminal of its own."""

    def __init__(self, env):
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            os.execvpe("bash", ["bash", "--norc", "--noediting"], os.environ | env | {"PS1": "> "})
        os.set_blocking(self.terminal, False)
        self.unread = ""

    def type(self, text):
        os.write(self.terminal, text.encode())

    def expect(self, text):
        """Returns the output up to `text`."""

        def has_come():
            with contextlib.suppress(BlockingIOError):
                self.unread += os.read(self.terminal, 4096).decode()
            return text in self.unread

        wait_until(f"{text!r} is shown", has_come)
        before, _, self.unread = self.unread.partition(text)
        return before


@pytest.fixture
def shell(ringtap, scratch):
    shell = Shell(variables(scratch) | {"PATH": f"{ringtap.parent}:{os.environ['PATH']}"})
    shell.type("stty -echo; echo $((6 * 7))\n")
    shell.expect("42")
    yield shell
    os.close(shell.terminal)
    os.waitpid(shell.pid, 0)


def test_the_terminal_ctrl_c_and_ctrl_z_work_in_a_real_shell(shell, tmp_path):
    (tmp_path / "listener.py").write_text(
        "import os\nprint('reply:', input(), os.isatty(1))\n" + LISTENER
    )
    shell.type(f"ringtap run -q {sys.executable} {tmp_path}/listener.py; echo status $?\nhello\n")
    shell.expect("reply: hello True")
    shell.expect("pid ")
    pid = int(shell.expect("\n"))
    shell.type("\x03")
    shell.expect("SIGINT")
    shell.type("\x1a")
    shell.expect("status 148")
    assert state_of(pid) == "T"
    shell.type("fg; echo status $?\n")
    wait_until("it is continued", lambda: state_of(pid) != "T")
    os.kill(pid, signal.SIGUSR2)
    assert "SIGINT" not in shell.expect("status 0")


def test_ctrl_c_stops_a_scripts_loop(shell):
    job = shlex.quote("echo started; exec sleep 1000")
    script = shlex.quote(f"for it in 1 2; do ringtap run sh -c {job}; done")
    shell.type(f"bash -c {script}\n")
    shell.expect("started")
    shell.type("\x03")
    shell.expect("the command was killed by SIGINT")
    shell.type("echo status $?\n")
    assert "started" not in shell.expect("status 130")


START = """
import json, sys
modules = sorted(name for name in sys.modules if not name.startswith("_ringtap_hooks"))
print(json.dumps([sys.path, modules, getattr(sys.modules.get("sitecustomize"), "__file__", None)]))
"""


@pytest.mark.parametrize("has_own", [False, True])
def test_python_starts_as_it_would_and_chains_to_its_sitecustomize(
    ringtap, scratch, tmp_path, has_own
):
    if has_own:
        (tmp_path / "sitecustomize.py").write_text("print('customized')")
    env = {"PYTHONPATH": f"{tmp_path}:/nowhere"}
    bare = run(sys.executable, "-c", START, env=env).splitlines()
    # An inner launcher replaces the outer one's hooks.
    with launch(
        ringtap, scratch, "-q", ringtap, "run", "-q", sys.executable, "-c", START, env=env
    ) as job:
        launched = job.finish().splitlines()
        assert job.stderr() == ""
    assert launched[:-1] == bare[:-1] == ["customized"] * has_own
    path, modules, customizer = json.loads(launched[-1])
    bare_path, bare_modules, bare_customizer = json.loads(bare[-1])
    assert (path, customizer) == (bare_path, bare_customizer)
    assert set(modules) - set(bare_modules) <= {"__future__", "atexit"}
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("program", "exception"),
    [
        ("raise ValueError('bad')", "ValueError: bad"),
        ("import sys; sys.excepthook = print; 1 / 0", "ZeroDivisionError: division by zero"),
        ("raise OSError('\\n\\nlate')", "OSError: late"),
        ("raise KeyboardInterrupt", None),
        ("raise SystemExit(4)", None),
    ],
)
def test_an_uncaught_exception_gets_a_ring(ringtap, scratch, program, exception):
    with Process(sys.executable, "-c", program) as bare:
        status = bare.wait()
        traceback = bare.stderr()
    with launch(ringtap, scratch, "-q", "--no-exceptions", sys.executable, "-c", program) as job:
        job.wait()
    assert list(scratch.iterdir()) == []
    with launch(ringtap, scratch, "-q", sys.executable, "-c", program) as job:
        assert job.wait() == (status if status >= 0 else 128 - status)
        assert job.stderr() == traceback
    found = [it.info["exception"].splitlines()[0] for it in recorded(ringtap, scratch)]
    assert found == ([exception] if exception else [])


INTERRUPTED_EXIT = """
import os, sys
def interrupt(event, arguments):
    if event == "open":
        raise KeyboardInterrupt
sys.addaudithook(interrupt)
os._exit(3)
"""


def test_nothing_keeps_os_exit_from_exiting(ringtap, scratch):
    with launch(ringtap, scratch, sys.executable, "-c", INTERRUPTED_EXIT) as job:
        assert job.wait() == 3


def test_the_printed_variables_record_a_job_with_no_launcher(ringtap, scratch):
    rings = scratch / "it's here"
    script = f'eval "$({ringtap} run --print-env)"; {sys.executable} -c "raise OSError" || true'
    run("sh", "-c", script, env=variables(rings))
    assert [it.info["exception"].split()[0] for it in recorded(ringtap, rings)] == ["OSError"]

    listed = run(ringtap, "run", "--print-env=yaml", "--no-nixl", env=variables(rings)).splitlines()
    found = {
        name.removeprefix("- name: "): json.loads(value.removeprefix("  value: "))
        for name, value in zip(listed[::2], listed[1::2], strict=True)
    }
    assert found == {
        "RINGTAP_DIR": str(rings),
        "NVTX_INJECTION64_PATH": f"{HOOKS}/libringtap_inject.so",
        "RINGTAP_HOOKS": "collectives,optimizer,exceptions",
        "PYTHONPATH": f"{HOOKS}/python",
    }


def test_the_first_process_of_a_container_reaps_orphans_and_passes_sigterm_on(ringtap, scratch):
    orphan = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.01; done"
    script = f"{orphan}; echo reaped; exec sleep {PATIENCE * 2}"
    container = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    with Process(*container, ringtap, "run", "sh", "-c", script, env=variables(scratch)) as job:
        wait_until("the orphan is reaped", job.stdout)
        os.kill(children_of(job.child.pid)[0], signal.SIGTERM)
        assert job.wait() == 128 + signal.SIGTERM
