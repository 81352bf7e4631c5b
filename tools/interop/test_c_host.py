"""The C library never harms the program that loads it."""

import fcntl
import os
import shutil
import signal
import subprocess
import tempfile

import pytest

from support import FFI, PATIENCE, STRICT, Process, compile_c, infos, run


@pytest.fixture(scope="module")
def host(prefix, tmp_path_factory):
    program = tmp_path_factory.mktemp("host") / "host"
    return compile_c(prefix, FFI / "tests/host.c", program, "-pthread")


@pytest.fixture(scope="module")
def unload(tmp_path_factory):
    program = tmp_path_factory.mktemp("unload") / "unload"
    run("cc", "-std=c11", *STRICT, FFI / "tests/unload.c", "-ldl", "-pthread", "-o", program)
    return program


@pytest.fixture
def on_disk():
    """A directory in which a ring gets a warning."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield directory


def wait_for_stop(process):
    assert os.WIFSTOPPED(os.waitpid(process.child.pid, os.WUNTRACED)[1]), process.stderr()


@pytest.mark.parametrize("when", ["before", "between", "after"])
def test_the_hosts_descriptors_are_left_alone(ringtap, host, on_disk, tmp_path, monkeypatch, when):
    monkeypatch.chdir(tmp_path)
    with Process(host, "descriptors", when, env={"RINGTAP_DIR": on_disk}) as process:
        wait_for_stop(process)
        assert len(os.listdir(f"/proc/{process.child.pid}/fd")) == 8
        assert [(it["writer"], it["unread"]) for it in infos(ringtap, on_disk)] == [("alive", 1)]
        process.child.send_signal(signal.SIGCONT)
        process.finish()
        # The warning goes only to the standard error that the process started with.
        assert ("disk-backed" in process.stderr()) == (when == "after")
    assert {(it.stat().st_size, it.stat().st_mtime) for it in tmp_path.iterdir()} == {(0, 1000)}
    assert infos(ringtap, on_disk)[0]["exit_code"] == 0


def test_a_warning_to_a_closed_pipe_does_not_kill_the_host(host, on_disk):
    reading, writing = os.pipe()
    os.close(reading)
    ended = subprocess.run([host, "end", "exit"], stderr=writing, env={"RINGTAP_DIR": on_disk})
    os.close(writing)
    assert ended.returncode == 3


def test_a_ring_never_gets_the_number_of_a_closed_standard_stream(ringtap, host, scratch):
    run(host, "closed-streams", env={"RINGTAP_DIR": str(scratch), "RINGTAP_CAPACITY": "16"})
    assert len(infos(ringtap, scratch)) == 300


def test_a_stream_that_is_redirected_during_an_open_stays_open(host, scratch):
    directory = os.open(scratch, os.O_RDONLY)
    fcntl.flock(directory, fcntl.LOCK_EX)
    run(host, "redirect", env={"RINGTAP_DIR": str(scratch)})
    os.close(directory)


def test_the_hosts_own_fork_handlers_may_open_rings(ringtap, host, scratch):
    run(host, "fork-handlers", env={"RINGTAP_DIR": str(scratch)})
    assert [(it["exit_code"], it["unread"]) for it in infos(ringtap, scratch)] == [(0, 1)] * 4


# With a second thread, the C library's own `fork` has a few instructions in which `exit` hangs.
@pytest.mark.parametrize(
    ("work", "calls"),
    [("fork", "mark"), ("fork", "exit"), ("open", "mark"), ("open", "exit"), ("both", "mark")],
)
def test_a_signal_during_a_fork_an_open_or_a_close_never_hangs(ringtap, host, scratch, work, calls):
    env = {"RINGTAP_DIR": str(scratch / "rings"), "RINGTAP_CAPACITY": "16"}
    for attempt in range(1000):
        command = [host, "signal", work, calls, str(1 + attempt * 7 % 3000)]
        subprocess.run(command, env=env, timeout=PATIENCE, check=True)
        if attempt % 20 == 0:
            states = [it["writer"] for it in infos(ringtap, scratch / "rings")]
            # Another thread can open a ring between the mark and the `_exit`.
            assert set(states) == {"exited"} or (work == "both" and "exited" in states)
            shutil.rmtree(scratch / "rings")


@pytest.mark.parametrize("how", ["cancelled", "small"])
def test_a_thread_with_a_pending_cancel_or_a_16_kib_stack(ringtap, host, scratch, how):
    env = {"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring", "RINGTAP_BUDGET": "3768K"}
    run(host, "thread", how, env=env)
    (last,) = infos(ringtap, scratch)
    assert (last["writer"], last["evicted_from_directory"]["rings"]) == ("exited", 2)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("exit", ["exited", 3, None]),
        ("close", ["exited", 3, None]),
        ("mark-code", ["exited", 3, None]),
        ("mark-clean", ["exited", None, None]),
        ("exception", ["crashed", None, "std::bad_alloc"]),
    ],
)
def test_the_ring_says_how_the_process_ended(ringtap, host, scratch, monkeypatch, how, expected):
    monkeypatch.chdir(scratch)
    with Process(host, "end", how, env={"RINGTAP_DIR": "rings"}) as process:
        process.wait()
    (info,) = infos(ringtap, scratch / "rings")
    assert [info[key] for key in ("writer", "exit_code", "exception")] == expected


def test_workers_of_a_master_with_no_telemetry_get_their_own_ids(host, scratch):
    headers = run(host, "fork", env={"RINGTAP_DIR": str(scratch)}).split()
    assert len({part for header in headers for part in header.split("-")[1:3]}) == 6


@pytest.mark.parametrize("then", ["exit", "close", "fork"])
def test_dlclose_neither_ends_a_ring_nor_leaks_its_lock(ringtap, prefix, scratch, unload, then):
    library = prefix / "lib/libringtap.so.0"
    with Process(unload, library, then, env={"RINGTAP_DIR": str(scratch)}) as process:
        for state in ("alive", "exited" if then == "close" else "alive"):
            wait_for_stop(process)
            (info,) = infos(ringtap, scratch)
            assert (info["writer"], info["exit_code"]) == (state, None)
            process.child.send_signal(signal.SIGCONT)
        assert process.wait() == 5
        (info,) = infos(ringtap, scratch)
        assert (info["writer"], info["exit_code"]) == ("exited", 5)


def test_a_library_with_no_ring_can_be_unloaded_during_a_fork(prefix, unload):
    run(unload, prefix / "lib/libringtap.so.0", "unused")


def test_the_static_library_records_the_end_and_warns(ringtap, prefix, on_disk, tmp_path):
    sources = [FFI / "tests/host.c", prefix / "lib/libringtap.a"]
    run("cc", f"-I{prefix}/include", *sources, "-pthread", "-ldl", "-lm", "-o", tmp_path / "host")
    with Process(tmp_path / "host", "end", "exit", env={"RINGTAP_DIR": on_disk}) as process:
        assert process.wait() == 3 and "disk-backed" in process.stderr()
    assert infos(ringtap, on_disk)[0]["exit_code"] == 3
