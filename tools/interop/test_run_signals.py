"""Each signal reaches the job once, from a process or from a terminal."""

import contextlib
import os
import pty
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from launched import variables
from support import PATIENCE, Process, wait_until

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


@contextlib.contextmanager
def held(pid):
    """Keeps a process off the CPU, as a busy host may."""
    os.kill(pid, signal.SIGSTOP)
    wait_until("it has stopped", lambda: state_of(pid) == "T")
    yield
    os.kill(pid, signal.SIGCONT)


def children_of(pid):
    return [int(it) for it in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def command_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")


def sentinel_of(launcher):
    def find():
        return next((it for it in children_of(launcher) if "sentinel" in command_of(it)), None)

    return wait_until("the sentinel has started", find)


@pytest.fixture
def listener(ringtap, scratch):
    """The launcher, as the leader of a process group, with the listener's id."""
    with listening(ringtap, scratch, LISTENER) as started:
        yield started


@contextlib.contextmanager
def listening(ringtap, scratch, program):
    command = [ringtap, "run", "--quiet", sys.executable, "-c", program]
    # Linux would not stop the launcher in an orphaned group, such as the one that `setsid` makes.
    in_group = "import os, sys; os.setpgrp(); os.execv(sys.argv[1], sys.argv[1:])"
    with Process(sys.executable, "-c", in_group, *command, env=variables(scratch)) as job:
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


def heard_in_the_end(job):
    """The launcher takes its signals in turn, so each of these comes after any earlier copy."""
    for count in (1, 2):
        job.child.send_signal(signal.SIGHUP)
        wait_until("it arrives", lambda count=count: job.stdout().count("SIGHUP") == count)
    job.child.send_signal(signal.SIGUSR2)
    return [it for it in job.finish().split()[2:] if it != "SIGHUP"]


def send_to_group(job, name):
    count = job.stdout().count(name)
    os.killpg(job.child.pid, signal.Signals[name])
    wait_until("it arrives", lambda: job.stdout().count(name) > count)


def test_a_signal_to_the_whole_group_arrives_once(listener):
    job, _ = listener
    # Real-time signals are queued, so a second copy can't merge with the first.
    send_to_group(job, "SIGRTMIN")
    assert heard_in_the_end(job) == ["SIGRTMIN"]


@pytest.mark.parametrize("name", ["SIGRTMIN", "SIGTERM"])
@pytest.mark.parametrize("late", ["sentinel", "launcher"])
def test_no_signal_is_added_or_lost_on_a_busy_host(listener, late, name):
    job, _ = listener
    launcher = job.child.pid
    # Two SIGTERMs merge in the process that is late, and not in the other.
    with held(launcher if late == "launcher" else sentinel_of(launcher)):
        send_to_group(job, name)
        # The delay is what is tested. It is longer than the sentinel's usual times.
        time.sleep(1.2)
        send_to_group(job, name)
    wait_until("they are taken", lambda: not pending_in(launcher))
    wait_for_timeouts(launcher, 1)
    job.child.send_signal(signal.Signals[name])
    wait_until("it arrives", lambda: job.stdout().count(name) >= 3)
    assert heard_in_the_end(job) == [name] * 3


@pytest.mark.parametrize("pattern", ["signal.sigwait", "run --quiet"])
def test_a_signal_to_each_matching_command_line_arrives_once(listener, pattern):
    """This is what `pkill -f` does."""
    job, job_pid = listener
    family = [job.child.pid, *children_of(job.child.pid)]
    assert family[-1] == job_pid, "`pkill -n` takes the newest"
    with held(job.child.pid):
        for pid in [it for it in family if pattern in command_of(it)]:
            os.kill(pid, signal.SIGRTMIN)
    wait_until("it arrives", lambda: "SIGRTMIN" in job.stdout())
    assert heard_in_the_end(job) == ["SIGRTMIN"]


@pytest.mark.parametrize("is_idle", [True, False])
def test_a_signal_to_the_sentinel_alone_does_not_hide_a_later_one(listener, is_idle):
    job, _ = listener
    sentinel = sentinel_of(job.child.pid)
    os.kill(sentinel, signal.SIGUSR2)
    wait_until("it has reported", lambda: not pending_in(sentinel) and state_of(sentinel) == "S")
    if is_idle:
        wait_for_timeouts(job.child.pid, 3)
    else:
        # Its report lapses after a second, even though other signals keep coming.
        lapsed = time.monotonic() + 1.5
        wait_until("it lapses", lambda: send_to_group(job, "SIGUSR1") or time.monotonic() > lapsed)
    assert set(heard_in_the_end(job)) <= {"SIGUSR1"}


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
    with held(pid):
        job.child.send_signal(signal.SIGUSR2)
        wait_until("it is passed on", lambda: signal.SIGUSR2 in pending_in(pid))
    job.finish()


def test_an_ignored_ctrl_z_does_not_stop_the_launcher_later(ringtap, scratch):
    program = "import signal; signal.signal(signal.SIGTSTP, signal.SIG_IGN)" + LISTENER
    with listening(ringtap, scratch, program) as (job, pid):
        job.child.send_signal(signal.SIGTSTP)
        wait_until("it is taken", lambda: not pending_in(job.child.pid))
        # The request lapses after two seconds. Passing the signal on takes a few sleeps too.
        wait_for_timeouts(job.child.pid, 6)
        test_a_job_that_another_process_stops_does_not_stop_the_launcher((job, pid))


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_sigcont_cancels_a_stop_that_is_not_yet_passed_on(listener, send):
    job, _ = listener
    launcher = job.child.pid
    with held(sentinel_of(launcher)):
        send(launcher, signal.SIGTSTP)
        wait_until("it is taken", lambda: signal.SIGTSTP not in pending_in(launcher))
        send(launcher, signal.SIGCONT)
    wait_until("it is taken", lambda: not pending_in(launcher))
    assert heard_in_the_end(job) == []


def test_a_stop_cancels_a_sigcont_that_is_not_yet_passed_on(listener):
    job, pid = listener
    launcher = job.child.pid
    os.kill(launcher, signal.SIGCONT)
    wait_until("it is taken", lambda: not pending_in(launcher))
    os.killpg(launcher, signal.SIGTSTP)
    wait_until("both have stopped", lambda: state_of(launcher) == state_of(pid) == "T")


def test_a_sigcont_to_the_launcher_undoes_a_stop_of_the_whole_group(listener):
    job, pid = listener
    group = [job.child.pid, sentinel_of(job.child.pid), pid]
    os.killpg(job.child.pid, signal.SIGSTOP)
    wait_until("all have stopped", lambda: all(state_of(it) == "T" for it in group))
    job.child.send_signal(signal.SIGCONT)
    wait_until("all go on", lambda: all(state_of(it) != "T" for it in group))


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


def test_the_first_process_of_a_container_reaps_orphans_and_passes_sigterm_on(ringtap, scratch):
    orphan = "pid=$(sh -c 'true & echo $!'); while [ -e /proc/$pid ]; do sleep 0.01; done"
    script = f"{orphan}; echo reaped; exec sleep {PATIENCE * 2}"
    container = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child", "--mount-proc"]
    with Process(*container, ringtap, "run", "sh", "-c", script, env=variables(scratch)) as job:
        wait_until("the orphan is reaped", job.stdout)
        os.kill(children_of(job.child.pid)[0], signal.SIGTERM)
        assert job.wait() == 128 + signal.SIGTERM
