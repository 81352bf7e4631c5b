"""Python reads the same of a device as the command does."""

import dataclasses
import json

import ringtap as package
from support import hung_device, run


def lines_of(text, kind):
    lines = [json.loads(line) for line in text.splitlines()]
    return [line for line in lines if line.pop("type") == kind]


def test_a_killed_writers_devices_are_those_of_the_commands_json(ringtap, scratch):
    with hung_device(scratch / "ring"):
        pass
    (timeline,) = package.read_timeline(scratch)
    (device,) = timeline.devices
    printed = lines_of(run(ringtap, "timeline", scratch, "--json"), "device_execution")
    assert len(printed) == 10
    # Each reading aligns the clocks anew.
    times = {"launched_unix_ns": None, "start_unix_ns": None}
    read = [dataclasses.asdict(it) | times for it in device.executions]
    assert read == [it | times for it in printed]
    assert (device.device, device.dropped_records, timeline.launches_missed) == ("npu:0", 3, 0)

    (summary,) = package.summarize(scratch)
    (printed,) = lines_of(run(ringtap, "stats", scratch, "--json"), "device")
    del printed["source"]
    assert [dataclasses.asdict(it) for it in summary.devices] == [printed]
    assert [it.display_name for it in summary.devices[0].running] == ["spin"]
    assert "blas::gemm<float>" in [it.display_name for it in summary.kernels]
