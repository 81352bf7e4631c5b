"""The installed wheel, which CI builds with the manual's command, works with glibc 2.28."""

import platform
import sys
from importlib.metadata import distribution

import glibc
from launched import variables
from support import ROOT, documented, run


def test_the_wheel_is_for_manylinux_2_28():
    wheel = distribution("ringtap")
    tags = [it for it in wheel.read_text("WHEEL").splitlines() if it.startswith("Tag: ")]
    assert tags == [f"Tag: cp310-abi3-manylinux_2_28_{platform.machine()}"]
    binaries = [it for it in wheel.files if it.read_binary().startswith(b"\x7fELF")]
    assert binaries
    assert {it: glibc.too_new(it.locate()) for it in binaries} == dict.fromkeys(binaries, [])


def test_the_library_that_the_wheel_injects_is_for_glibc_2_28(tmp_path):
    env = {"RINGTAP_HOOK_DIR": str(tmp_path)}
    run(sys.executable, "-m", "ringtap", "run", "--print-env", env=env)
    assert glibc.too_new(tmp_path / "libringtap_inject.so") == []


def test_the_wheels_launcher_leaves_none_of_pythons_own_settings(scratch):
    command = ["sh", "-c", "echo $LC_CTYPE; grep SigIgn /proc/self/status"]
    start = [
        "env",
        "-u",
        "LC_ALL",
        "-u",
        "LC_CTYPE",
        "LANG=C",
        "sh",
        "-c",
        'trap "" INT; "$@"',
        "sh",
    ]
    launcher = [sys.executable, "-m", "ringtap", "run"]
    assert run(*start, *launcher, *command, env=variables(scratch)) == run(*start, *command)


def test_ci_builds_the_wheel_as_the_manual_does():
    lines = "".join(documented("docs/python.md", "sh")).splitlines()
    (command,) = (it for it in lines if it.startswith("maturin build"))
    assert command.replace(" --release", "") in (ROOT / ".ci/steps/60-languages.sh").read_text()


def test_the_check_finds_what_is_too_new(tmp_path):
    source = b"int gettid(void), missing(void); int sum(void) { return gettid() + missing(); }"
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "new.so", stdin=source)
    assert glibc.too_new(tmp_path / "new.so") == ["GLIBC_2.30", "missing"]
    assert glibc.too_new(tmp_path / "new.so", (2, 30)) == ["missing"]
