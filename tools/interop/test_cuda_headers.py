"""Every number and offset of CUPTI's that ringtap uses is checked against NVIDIA's headers."""

import re

import pytest

from cupti import RELEASES, release
from support import Process, build, run


@pytest.fixture(scope="module")
def expectations():
    return run(build("--example", "cupti_expectations")).splitlines()


def failures(cuda, expectations, directory):
    """Returns the compiler's errors."""
    lines = ["#include <stddef.h>", "#include <cupti.h>"]
    lines += [f"#define {name} {newest}" for name, newest in cuda.newest_records().items()]
    lines += [f'_Static_assert({it}, "{it}");' for it in expectations]
    source = directory / "expectations.c"
    source.write_text("\n".join(lines))
    with Process("cc", "-fsyntax-only", *cuda.flags, source) as compiler:
        status = compiler.wait()
        errors = [line for line in compiler.stderr().splitlines() if "error" in line]
    assert bool(status) == bool(errors)
    return errors


@pytest.mark.parametrize("name", RELEASES)
def test_the_headers_agree(expectations, name, tmp_path):
    cuda = release(name)
    calls = re.findall(r"CBID_(\w+) == (\d+)", "\n".join(expectations))
    known = cuda.header("cupti_driver_cbid.h")
    absent = {call: int(number) for call, number in calls if f"CBID_{call} " not in known}
    # A call that a release lacks must not have the id of one that it has.
    assert not [it for it in absent.values() if re.search(rf"CBID_cu\w+ *= {it},", known)]
    assert all(number > 653 for number in absent.values())
    assert name != list(RELEASES)[-1] or not absent

    def is_absent(line):
        return any(re.search(rf"{call}(_params| ==)", line) for call in absent)

    checked = [it for it in expectations if not is_absent(it)]
    assert len(checked) > 150
    assert failures(cuda, checked, tmp_path) == []


def test_a_wrong_offset_is_found(expectations, tmp_path):
    (right,) = [it for it in expectations if it.startswith("offsetof(CUpti_ActivityKernel, name)")]
    assert len(failures(release("13.0"), [right.replace("== 104", "== 112")], tmp_path)) == 1
