"""Devices from C and C++, as the independent decoder finds them."""

from support import FFI, STRICT, compile_c, run
from test_c import VALGRIND
from test_python_decoder import DECODER, has, lines
from test_python_devices import devices, launches


def test_the_documented_example(prefix, scratch, tmp_path):
    example = compile_c(prefix, FFI / "examples/devices.c", tmp_path / "example")
    run(example, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"})
    assert launches(scratch / "ring") == [("matmul", 0, 0, "ok")]
    has(devices(scratch / "ring")[0], name="npu:0", busy_ns=800)


def test_every_call_is_clean_under_valgrind(prefix, scratch, tmp_path):
    program = tmp_path / "devices"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lringtap", f"-Wl,-rpath,{prefix}/lib"]
    run("c++", "-std=c++17", "-pthread", *STRICT, FFI / "tests/devices.cpp", *flags, "-o", program)
    run(*VALGRIND, program, env={"RINGTAP_DIR": str(scratch)})
    assert launches(scratch / "ring") == [
        ("copy_host_to_device", 1, 64, "ok"),
        ("copy_device_to_host", 1, 64, "ok"),
        ("copy_device_to_device", 1, 64, "ok"),
        ("copy_peer_to_peer", 1, 64, "ok"),
        ("copy_host_to_host", 1, 64, "ok"),
        ("fill_memory", 2, 8, "failed"),
        ("forgotten", 0, 0, "unobserved"),
        ("replaced", 0, 0, "unobserved"),
        ("moved", 0, 0, "failed"),
        ("late", 0, 0, "unobserved"),
    ]
    (device,) = devices(scratch / "ring")
    copy, *_, moved, late = device["executions"]
    assert device["reports_starts"] and copy["duration"] == 700
    assert moved["start"] > moved["launched"] and late["start"] >= late["launched"] + 2_000_000
    memory, *_ = lines(*DECODER, "--kernels", scratch / "ring")
    has(memory, kernel_id="npu:0 memory", bytes_in_use=70)
