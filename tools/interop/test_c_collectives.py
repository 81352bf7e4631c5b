"""Collectives from C and C++, as the independent decoder finds them."""

from support import FFI, STRICT, compile_c, documented, run
from test_c import VALGRIND
from test_python_collectives import groups, recorded


def test_the_documented_example(prefix, scratch, tmp_path):
    source = FFI / "examples/collectives.c"
    assert documented("docs/collectives.md", "c") == [source.read_text()]
    example = compile_c(prefix, source, tmp_path / "example")
    run(example, env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "ring"})
    assert groups(scratch / "ring") == [("world", 1, 4, [0, 1, 2, 3])]
    assert recorded(scratch / "ring") == [
        ("all_reduce", "world", sequence, None, 4096, "ok") for sequence in (1, 2, 3)
    ]


def test_every_call_is_clean_under_valgrind(prefix, scratch, tmp_path):
    program = tmp_path / "collectives"
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lringtap", f"-Wl,-rpath,{prefix}/lib"]
    run("c++", "-std=c++17", *STRICT, FFI / "tests/collectives.cpp", *flags, "-o", program)
    run(*VALGRIND, program, env={"RINGTAP_DIR": str(scratch)})
    assert groups(scratch / "ring") == [("pair", 1, 2, [4, 6])]
    assert recorded(scratch / "ring") == [
        ("all_reduce", "pair", 1, None, 8, "ok"),
        ("broadcast", "pair", 2, None, 16, "failed"),
        ("send", "pair", 1, 0, 32, "unobserved"),
        ("recv", "pair", 1, 0, 64, "failed"),
        ("recv", "pair", 1, None, 128, "ok"),
    ]
    assert groups(scratch / "sized") == [("world", 5, 512, [])]
    assert recorded(scratch / "sized") == [("barrier", "world", 1, None, 0, "ok")]
