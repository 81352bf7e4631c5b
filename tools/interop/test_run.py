"""The launcher is transparent to descriptors, inherited settings and Python's start."""

import json
import os
import subprocess
import sys

import pytest

from launched import HOOKS, launch, recorded, variables
from support import Process, run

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
        "OPENCL_LAYERS": f"{HOOKS}/libringtap_inject.so",
        "RINGTAP_HOOKS": "collectives,optimizer,exceptions",
        "PYTHONPATH": f"{HOOKS}/python",
    }
