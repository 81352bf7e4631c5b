"""The installed C library, through pkg-config and CMake."""

import json

import pytest

from support import FFI, STRICT, build, compile_c, documented, run

VALGRIND = ["valgrind", "--quiet", "--leak-check=full", "--error-exitcode=9"]


@pytest.fixture(scope="module")
def cpp_example(prefix, tmp_path_factory):
    out = tmp_path_factory.mktemp("cmake")
    flags = f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}"
    run("cmake", "-S", FFI / "examples", "-B", out, f"-DCMAKE_PREFIX_PATH={prefix}", flags)
    run("cmake", "--build", out)
    return out / "example"


def rows(ringtap, ring):
    return run(ringtap, "dump", ring).splitlines()[1:]


def test_the_c_example_is_clean_under_valgrind(ringtap, prefix, scratch, tmp_path):
    names = ("scope.c", "example.c", "traces.c", "devices.c")
    examples = [(FFI / "examples" / name).read_text() for name in names]
    assert documented("docs/c.md", "c") == examples
    example = compile_c(prefix, FFI / "examples/example.c", tmp_path / "example")
    assert run(*VALGRIND, example, env={"RINGTAP_DIR": str(scratch)}) == "mean: 21000 ns\n"
    assert rows(ringtap, scratch / "c") == [
        *(f"TRANSFER,tx_bytes,{value}" for value in (4096, 1, 2)),
        "PERFORMANCE,matmul.started,1",
        *(f"PERFORMANCE,matmul.time_ns,{value}" for value in (41200, 800)),
    ]
    assert json.loads(run(ringtap, "info", "--json", scratch))["mode"] == "overwrite"
    assert '"key":"tokens","value":{"intValue":"512"}' in run(ringtap, "trace", "export", scratch)
    assert run(example, env={"RINGTAP_DIR": "/dev/null/none"}) == "mean: 0 ns\n"


def test_null_handles_errors_and_constants(ringtap, prefix, scratch, tmp_path):
    run(
        *VALGRIND,
        compile_c(prefix, FFI / "tests/edges.c", tmp_path / "edges"),
        env={"RINGTAP_DIR": str(scratch)},
    )
    categories = [
        "MEMORY",
        "TRANSFER",
        "CONNECTION",
        "BACKEND",
        "ERROR",
        "PERFORMANCE",
        "SYSTEM",
        "CUSTOM",
    ]
    assert rows(ringtap, scratch / "own") == [
        f"{it},y,{2**64 - 1 - n}" for n, it in enumerate(categories)
    ]
    assert json.loads(run(ringtap, "info", "--json", scratch / "own"))["writer"] == "exited"
    exported = run(ringtap, "trace", "export", scratch)
    for part in [
        '"kind":5',
        '"cancelled"',
        '"stop"',
        '"boolValue":true',
        '"doubleValue":0.25',
        '"req-1"',
    ]:
        assert part in exported, exported


def test_a_long_name_does_not_compile(prefix, tmp_path):
    (tmp_path / "long.c").write_text(
        f'#include <ringtap.h>\nRINGTAP_DEFINE_NAME(X, "{"x" * 32}");\n'
    )
    with pytest.raises(ChildProcessError, match="1 to 31 bytes"):
        run("cc", "-fsyntax-only", f"-I{prefix}/include", tmp_path / "long.c")


def test_the_cpp_example(ringtap, cpp_example, scratch):
    assert documented("docs/c.md", "cpp") == [(FFI / "examples/example.cpp").read_text()]
    run(*VALGRIND, cpp_example, env={"RINGTAP_DIR": str(scratch)})
    found = rows(ringtap, scratch / "cpp")
    assert found[:2] == ["TRANSFER,tx_bytes,4096", "PERFORMANCE,matmul.time_ns,41000"]
    assert found[-1] == "ERROR,matmul.failed,1"


def test_one_trace_passes_through_rust_cpp_and_python(ringtap, cpp_example, scratch):
    import ringtap as package

    env = {"RINGTAP_DIR": str(scratch)}
    from_rust = run(build("--example", "request"), env=env).strip()
    from_cpp = run(cpp_example, env={**env, "TRACEPARENT": from_rust}).strip()
    with package.Tracer(dir=scratch) as tracer:
        tracer.span("postprocess", parent=from_cpp).finish()
    spans = {
        it["name"]: it
        for it in json.loads(run(ringtap, "trace", "export", "--format=zipkin", scratch))
    }
    assert len({span["traceId"] for span in spans.values()}) == 1
    assert (spans["postprocess"]["parentId"], spans["launch"]["parentId"]) == (
        spans["launch"]["id"],
        spans["request"]["id"],
    )
