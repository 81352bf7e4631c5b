"""The diagnosis from Python."""

import dataclasses
import json

import pytest

import ringtap as package
from support import ROOT, run

SAMPLE = ROOT / "tests/data/stopped.tar.gz"


def test_it_returns_what_the_command_prints(ringtap):
    diagnosis = package.diagnose(SAMPLE)
    assert dataclasses.asdict(diagnosis) == json.loads(run(ringtap, "diagnose", "--json", SAMPLE))
    assert (diagnosis.verdict, diagnosis.culprits[0].rank) == ("failed", 0)
    assert str(diagnosis).startswith("FAILED. Rank 0 raised an exception")
    assert package.diagnose_all(SAMPLE) == [diagnosis] == [package.diagnose(SAMPLE, run="run7")]


def test_it_names_a_running_kernel_and_the_range_that_launched_it(scratch):
    with package.Kernels("ring", dir=scratch) as kernels:
        with kernels.time("forward"):
            launch = kernels.device("npu:0").launch(3, "_ZN4blas4gemmIfEEvPT_")
        launch.running()
        (kernel,) = package.diagnose(scratch).processes[0].device_kernels
    assert isinstance(kernel, package.DeviceKernelReport)
    assert (kernel.state, kernel.display_name) == ("running", "blas::gemm<float>")
    assert (kernel.device, kernel.stream, kernel.host_range) == ("npu:0", 3, "forward")


def test_an_empty_directory_is_unknown_and_bad_arguments_raise(scratch):
    assert package.diagnose(scratch).verdict == "unknown"
    with pytest.raises(package.Error, match="no run or job has the id"):
        package.diagnose(SAMPLE, run="other")
    with pytest.raises(package.Error, match="No such file"):
        package.diagnose(scratch / "missing")
    for seconds in (0, -1, float("nan")):
        with pytest.raises(ValueError, match="positive number of seconds"):
            package.diagnose(SAMPLE, hang_after=seconds)
