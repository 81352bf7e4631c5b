"""RINGTAP_SCOPE, the process-wide ring and the timeline's calls, from C and C++."""

import json
import shutil
import signal

import pytest

from support import FFI, STRICT, Process, compile_c, infos, run

#: The executions and the failures of each kernel in the scenario `calls`.
EVERY_CALL = {
    "first": (3, 0),
    "second": (3, 0),
    "early": (2, 0),
    "layer0": (1, 0),
    "layer1": (1, 1),
    "request": (1, 0),
    "prefill": (1, 1),
}


@pytest.fixture(scope="module")
def scopes(prefix, tmp_path_factory):
    program = tmp_path_factory.mktemp("scopes") / "scopes"
    return compile_c(prefix, FFI / "tests/scopes.c", program, "-O2", "-Wshadow", "-pthread")


def kernels(ringtap, ring):
    lines = map(json.loads, run(ringtap, "stats", "--json", ring).splitlines())
    return {line["kernel_id"]: line for line in lines if line["type"] == "kernel"}


def totals(ringtap, ring):
    """Returns each kernel's executions and failures, and checks that none is in flight."""
    found = kernels(ringtap, ring)
    assert [name for name, it in found.items() if it["in_flight"]] == []
    return {name: (it["executions"], it["failed"]) for name, it in found.items()}


def spans(ringtap, ring):
    exported = json.loads(run(ringtap, "trace", "export", "--format=zipkin", ring))
    return {span["name"]: span for span in exported}


def activities(ringtap, ring):
    lines = map(json.loads, run(ringtap, "timeline", "--json", ring).splitlines())
    return [line for line in lines if line["type"] != "ring"]


def instants(ringtap, ring):
    """Returns the thread's name, the name and the reading of each mark and value."""
    found = (it for it in activities(ringtap, ring) if it["type"] in ("mark", "value"))
    return [(it["thread_name"], it["name"], it["value"]) for it in found]


def test_the_example_needs_no_set_up(ringtap, prefix, scratch, tmp_path):
    example = compile_c(prefix, FFI / "examples/scope.c", tmp_path / "scope")
    run("valgrind", "--quiet", "--error-exitcode=9", example, env={"RINGTAP_DIR": str(scratch)})
    (info,) = infos(ringtap, scratch)
    assert (info["mode"], info["exit_code"], info["left_open"]) == ("overwrite", 0, 0)
    assert totals(ringtap, scratch) == {"train_step": (4, 0)}
    losses = [("trainer", "loss", 1 / step) for step in (1, 2, 3, 4)]
    assert instants(ringtap, scratch) == [*losses, ("trainer", "epoch done", None)]


@pytest.mark.parametrize("scenario", ["calls", "small", "cancelled"])
def test_each_call_records_even_on_a_16_kib_stack_or_with_a_pending_cancel(
    ringtap, scopes, scratch, scenario
):
    run(scopes, scenario, env={"RINGTAP_DIR": str(scratch)})
    assert totals(ringtap, scratch) == EVERY_CALL
    (ring,) = scratch.iterdir()
    assert run(ringtap, "dump", ring).splitlines()[1:] == ["CUSTOM,x,7"]
    found = spans(ringtap, scratch)
    assert found["prefill"]["parentId"] == found["request"]["id"]
    assert found["prefill"]["tags"]["device.id"] == "gpu0"
    assert instants(ringtap, ring) == [
        ("decoder", "saved", None),
        ("decoder", "loss", "NaN"),
        ("decoder", "loss", 0.25),
    ]


@pytest.mark.parametrize("name", [{}, {"RINGTAP_NAME": "ring"}])
def test_a_16_kib_stack_is_enough_beside_the_rings_of_earlier_runs(scopes, scratch, name):
    for _ in range(4):
        run(scopes, "small", env={"RINGTAP_DIR": str(scratch), "RANK": "1", **name})
    assert len(list(scratch.iterdir())) >= 2


@pytest.mark.parametrize("scenario", ["calls", "small", "threads"])
@pytest.mark.parametrize(
    ("setting", "warnings"),
    [
        ({"RINGTAP_ENABLE": "no"}, 0),
        ({"RINGTAP_CAPACITY": "many"}, 1),
        ({"RINGTAP_BUDGET": "4K"}, 1),
        ({"RINGTAP_DIR": "/dev/null/none"}, 1),
    ],
)
def test_the_program_runs_without_a_ring(scopes, scratch, scenario, setting, warnings):
    with Process(scopes, scenario, env={"RINGTAP_DIR": str(scratch), **setting}) as process:
        process.finish()
        assert len(process.stderr().splitlines()) == warnings, process.stderr()
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("lanes", ["64", "2"])
def test_threads_share_one_ring_and_their_sites(ringtap, scopes, scratch, lanes):
    run(scopes, "threads", env={"RINGTAP_DIR": str(scratch), "RINGTAP_MAX_LANES": lanes})
    assert len(infos(ringtap, scratch)) == 1
    assert totals(ringtap, scratch) == {"round": (80_000, 0), "step": (80_000, 0)}


@pytest.mark.parametrize("name", ["", "job"])
def test_a_forked_child_gets_its_own_ring(ringtap, scopes, scratch, name):
    run(scopes, "fork", env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": name})
    rings = infos(ringtap, scratch)
    assert len({it["pid"] for it in rings}) == 3 and {it["exit_code"] for it in rings} == {0}
    assert sorted((totals(ringtap, it["path"]) for it in rings), key=lambda it: it["step"]) == [
        {"step": (1, 0), "fork": (1, 0)},
        {"step": (2, 0), "fork": (1, 0)},
        {"step": (3, 0)},
    ]


def test_records_from_a_signal_handler_are_exact_and_never_allocate(ringtap, scopes, scratch):
    rounds = int(run(scopes, "signals", env={"RINGTAP_DIR": str(scratch)}))
    expected = {"step": (rounds, 0), "handle": (2 * rounds, 0), "named": (rounds, 0)}
    assert totals(ringtap, scratch) == expected
    assert infos(ringtap, scratch)[0]["attempted"] == rounds


def test_a_scope_is_still_open_after_a_kill(ringtap, scopes, scratch):
    with Process(scopes, "kill", env={"RINGTAP_DIR": str(scratch)}) as process:
        assert process.wait() == -signal.SIGKILL
    found = kernels(ringtap, scratch)
    assert [found[name]["in_flight"] for name in ("step", "all_reduce")] == [0, 1]
    (info,) = infos(ringtap, scratch)
    still_open = [
        (it["name"], it["thread_id"]) for it in activities(ringtap, scratch) if it["open"]
    ]
    assert (info["writer"], still_open) == ("crashed", [("all_reduce", info["pid"])])


@pytest.mark.parametrize(("language", "header"), [("c", "ringtap.h"), ("c++", "ringtap.hpp")])
def test_a_scope_takes_only_a_literal(prefix, language, header):
    def check(name):
        source = f"#include <{header}>\nvoid f(const char *id) {{ RINGTAP_SCOPE({name}); }}\n"
        run(
            "cc", "-fsyntax-only", f"-I{prefix}/include", "-x", language, "-", stdin=source.encode()
        )

    check('"id"')
    with pytest.raises(ChildProcessError, match="RINGTAP_SCOPE"):
        check("id")


@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
def test_the_cpp_guards_and_wrappers(ringtap, prefix, scratch, tmp_path, optimization):
    source = FFI / "tests/scopes.cpp"
    cpp = ["c++", "-std=c++17", *STRICT, optimization, f"-I{prefix}/include"]
    run(*cpp, "-DSECOND_FILE", "-c", source, "-o", tmp_path / "second.o")
    library = [f"-L{prefix}/lib", "-lringtap", f"-Wl,-rpath,{prefix}/lib"]
    run(*cpp, source, tmp_path / "second.o", *library, "-o", tmp_path / "scopes")
    run(tmp_path / "scopes", env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "job"})

    assert totals(ringtap, scratch / "job") == {"outer": (3, 1), "inner": (3, 1), "cleanup": (1, 0)}
    (child,) = scratch.glob("job-*")
    for ring in (scratch / "own", child):
        assert totals(ringtap, ring) == {"layer0": (1, 1), "request": (1, 1), "prefill": (1, 0)}
        assert instants(ringtap, ring) == [("decoder", "saved", None), ("decoder", "loss", 0.25)]
        found = spans(ringtap, ring)
        assert found["prefill"]["parentId"] == found["request"]["id"]


@pytest.mark.parametrize("linking", ["static", "shared"])
def test_two_copies_of_the_library_get_two_rings(ringtap, prefix, scratch, tmp_path, linking):
    plugins = [tmp_path / "a.so", tmp_path / "b.so"]
    for plugin in plugins:
        library = [prefix / "lib/libringtap.a", "-Wl,--exclude-libs,ALL"]
        if linking == "shared":
            # The loader takes a library with another name for another library.
            renamed = f"libringta{plugin.stem}.so.0"
            original = (prefix / "lib/libringtap.so.0").read_bytes()
            (tmp_path / renamed).write_bytes(original.replace(b"libringtap.so.0", renamed.encode()))
            library = [tmp_path / renamed, f"-Wl,-rpath,{tmp_path}"]
        options = ["-shared", "-fPIC", f"-I{prefix}/include", f'-DPLUGIN="{plugin.stem}"']
        run("cc", *STRICT, *options, FFI / "tests/plugin.c", *library, "-pthread", "-o", plugin)
    run("cc", *STRICT, FFI / "tests/plugins.c", "-pthread", "-ldl", "-o", tmp_path / "host")

    rings = scratch / "rings"
    # The two copies race for the name, so one run would show only one order.
    for _ in range(10):
        run(tmp_path / "host", *plugins, env={"RINGTAP_DIR": str(rings), "RINGTAP_NAME": "job"})
        found = infos(ringtap, rings)
        (parent,) = (it["pid"] for it in found if it["name"] == "job")
        (child,) = {it["pid"] for it in found} - {parent}
        for names in (["job", f"job-{parent}"], [f"job-{child}", f"job-{child}.2"]):
            assert sorted((totals(ringtap, rings / name) for name in names), key=min) == [
                {"a": (4000, 0), "both": (4000, 0)},
                {"b": (8000, 0), "both": (8000, 0)},
            ]
        assert [it["exit_code"] for it in found] == [0] * 4
        shutil.rmtree(rings)
    # The copies' fork handlers are then installed in another order than the copies were loaded in.
    run(tmp_path / "host", *plugins, "reversed", env={"RINGTAP_DIR": str(rings)})


@pytest.fixture(scope="module", params=["shared", "static"])
def hooks(request, prefix, tmp_path_factory):
    """Builds the host, linked with the library in either way, and the plugin that it loads."""
    directory = tmp_path_factory.mktemp("hooks")
    cc = ["cc", "-std=c11", *STRICT, f"-I{prefix}/include", FFI / "tests/hooks.c"]
    library = {
        "shared": [f"-L{prefix}/lib", "-lringtap", f"-Wl,-rpath,{prefix}/lib"],
        "static": [prefix / "lib/libringtap.a", "-lm"],
    }[request.param]
    run(*cc, *library, "-rdynamic", "-pthread", "-ldl", "-o", directory / "host")
    run(*cc, "-DPLUGIN", "-shared", "-fPIC", "-o", directory / "plugin.so")
    return directory


@pytest.mark.parametrize(
    ("scenario", "name", "steps"),
    [
        ("lock", "job", 1),
        ("mask", "job", 1),
        ("twice", "job", 2),
        ("jump", "job", 1),
        ("nested", "job-*", 1),
        ("load", "job", 2),
        ("prepare", "job", 1),
        ("pool", "job-*", 2),
        ("constructor", "job-*", 1),
    ],
)
def test_a_first_record_works_in_and_around_the_hosts_hooks(
    ringtap, hooks, scratch, scenario, name, steps
):
    env = {"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": "job"}
    run(hooks / "host", scenario, hooks / "plugin.so", env=env)
    (ring,) = scratch.glob("job*")
    assert ring.match(name) and totals(ringtap, ring) == {"step": (steps, 0)}
    assert {it["exit_code"] for it in infos(ringtap, scratch)} == {0}
