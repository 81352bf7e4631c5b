"""`top` in a real terminal, against live writers."""

import re
import shlex
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import Process, build, hung_device, hung_workload, run, wait_until
from terminal import Terminal


@pytest.fixture
def ranks(scratch):
    rank = build("--example", "rank")
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                Process(
                    rank,
                    4 if n == 5 else 1,
                    env={"RINGTAP_DIR": str(scratch), "RINGTAP_NAME": f"rank{n}"},
                )
            )
            for n in range(8)
        ]


def top(ringtap, scratch, prefix=""):
    """The shell goes on afterwards, to show what state the terminal was left in."""
    command = shlex.join([str(ringtap), "top", "--every=100ms", str(scratch)])
    return Terminal(
        f'before=$(stty -g); {prefix} {command}; echo "status $?"; '
        '[ "$before" = "$(stty -g)" ] && echo restored; cat'
    )


def remember_pid(scratch):
    return f"""sh -c 'echo $$ >{scratch}/pid; exec "$@"' sh"""


def test_a_straggler_among_eight_ranks_is_plain_at_80_by_24(ringtap, scratch, ranks):
    with top(ringtap, scratch) as terminal:
        terminal.wait_for(r"(?s)rings: 8.*STRAGGLER *\nrank5 +alive [^\n]*x slower: matmul")
        screen = terminal.wait_for(r"TREND *\nmatmul +rank5 .*[▁-█]{10}")
        assert all(re.search(rf"^rank{n} +alive", screen, re.M) for n in range(8))
        assert "RANK" not in screen
        assert re.search(r"\x1b\[(31|38;5;1)m", terminal.screen(colours=True))
        ranks[2].child.kill()
        terminal.wait_for(r"rank2 +crashed")


def test_every_table_names_the_rank_at_80_by_24(ringtap, scratch):
    workload = build("--bin", "workload")
    script = (
        "fork{ RANK=10 ring:a work:1 fork{ ring:b work:9 } } "
        "fork{ RANK=9 ring:c work:1 } fork{ RANK=1 ring:d work:1 }"
    )
    run(workload, "family", script, env={"RINGTAP_DIR": str(scratch)})
    in_order = ["d +1", "c +9", "a +10", "b +10 child"]
    with top(ringtap, scratch) as terminal:
        terminal.wait_for("STRAGGLER *\n" + "".join(f"{it} +exited.*\n" for it in in_order))
        terminal.wait_for("RANK .*AGE *\n" + "".join(f"loss +{it} +0.5 .*\n" for it in in_order))
        screen = terminal.wait_for(
            "KERNEL OR EVENT +RING +RANK .*TREND *\n"
            + "".join(f"matmul +{it} +0 .*\n" for it in in_order)
        )
        assert "slower" not in screen
        terminal.press("/", *"rank", "Space", "1", "Enter")
        terminal.wait_for(r"AGE *\nloss +d +1 .*\n *\n.*TREND *\nmatmul +d +1 .*\n *\n")
        terminal.press("Escape")
        terminal.wait_for("matmul +c")
        terminal.press("/", *"child", "Enter")
        terminal.wait_for(r"STRAGGLER *\nb (?s:.*)TREND *\nmatmul +b .*\n *\n")
        terminal.press("?")
        terminal.wait_for("(?s)q, Ctrl-C.*that rank 3 started.*last ten updates *\n")


def test_keys_and_a_resize(ringtap, scratch, ranks):
    with top(ringtap, scratch) as terminal:
        terminal.wait_for("rings: 8")
        terminal.press("s")
        terminal.wait_for(r"(?s)sort: name.*TREND *\nall_reduce +rank0")
        terminal.press("/", "t", "x", "Enter")
        assert "all_reduce  " not in terminal.wait_for(r"(?s)filter: tx.*TREND *\ntx_bytes.*q quit")
        terminal.press("Escape")
        terminal.wait_for(r"TREND *\nall_reduce")
        terminal.resize(120, 50)
        terminal.wait_for(r"tx_bytes +rank7")
        terminal.press("p")
        held = terminal.wait_for("PAUSED")
        run(ringtap, "emit", scratch / "late", stdin=b"CUSTOM,x,1\n")
        wait_until(
            "the new ring is drained",
            lambda: "CUSTOM" not in run(ringtap, "dump", scratch / "late"),
        )
        assert terminal.screen().splitlines()[:40] == held.splitlines()[:40]
        terminal.press("p")
        terminal.wait_for(r"late +exited")
        terminal.press("?")
        terminal.wait_for("hold the picture still")
        terminal.resize(10, 3)
        terminal.press("?")
        terminal.resize(80, 24)
        terminal.wait_for("STRAGGLER")


def test_values_show_their_latest_readings_and_outlast_their_writer(ringtap, scratch):
    with hung_workload(scratch / "ring") as writer, top(ringtap, scratch) as terminal:
        table = r"LATEST +AGE *\nloss +ring +NaN .*\nnorm +ring +inf .*\n\\x1b\[2J.* -1\.5 "
        assert "all_reduce" in terminal.wait_for(table)
        writer.child.kill()
        assert re.search(table, terminal.wait_for("ring +crashed"))
        terminal.press("/", "n", "o", "Enter")
        terminal.wait_for(r"AGE *\nnorm .*\n *\nKERNEL")


def test_a_device_that_hangs_is_busy_and_names_its_kernel(ringtap, scratch):
    with hung_device(scratch / "ring") as writer, top(ringtap, scratch) as terminal:
        row = r"OPEN +LOST +MEMORY +TOP KERNELS *\nnpu:0 +ring +{} +2 +1\+ +1.00MiB {} in spin"
        screen = terminal.wait_for(row.format("100%", r"[\d.]+s"))
        assert "blas::gemm" in screen and "npu:0 memory " not in screen
        terminal.press("/", *"<float", "Enter")
        assert "npu:0" not in terminal.wait_for(r"TREND *\nblas::gemm.*\n *\n")
        terminal.press("Escape")
        writer.child.kill()
        terminal.wait_for(row.format("-", "was"))


def test_no_color(ringtap, scratch, ranks):
    with top(ringtap, scratch, prefix="NO_COLOR=1") as terminal:
        terminal.wait_for("x slower")
        assert not re.search(r"\x1b\[[0-9;]*3[0-8]", terminal.screen(colours=True))


@pytest.mark.parametrize("ending", ["q", "C-c", "TERM", "QUIT"])
def test_the_terminal_is_restored(ringtap, scratch, ending):
    with top(ringtap, scratch, prefix=remember_pid(scratch)) as terminal:
        terminal.wait_for("no rings here yet")
        if ending.isupper():
            run("sh", "-c", f"kill -{ending} {(scratch / 'pid').read_text()}")
        else:
            terminal.press(ending)
        terminal.wait_for("status 0\nrestored")
        assert terminal.tmux("display", "-p", "#{alternate_on} #{cursor_flag}") == "0 1\n"


def test_it_ends_when_its_terminal_goes(ringtap, scratch):
    with top(ringtap, scratch, prefix=remember_pid(scratch)) as terminal:
        terminal.wait_for("no rings here yet")
    program = Path("/proc", (scratch / "pid").read_text().strip(), "exe")
    wait_until("top has ended", lambda: not program.exists())


def test_of_two_ranks_the_late_one_is_the_straggler_and_not_the_one_that_waits(ringtap, scratch):
    workload = build("--bin", "workload")
    env = {"RINGTAP_DIR": str(scratch)}
    with Process(workload, "slow-pair", env=env), top(ringtap, scratch) as terminal:
        screen = terminal.wait_for(
            r"(?s)\nSLOW\. Rank 1 keeps .*STRAGGLER *\nrank1 +1 +alive [^\n]*x slower: load"
        )
        assert screen.count("slower") == 1
        assert not re.search(r"^(backward|all_reduce) .*\dx ", screen, re.M)


GROWING = """
import time
while True:
    print(f"MEMORY,heap_bytes,{int(4 ** (time.monotonic() % 20) * 1000)}", flush=True)
    time.sleep(0.01)
"""


def test_the_trend_of_an_event_is_that_of_its_values(ringtap, scratch):
    """The rate is steady, and the value doubles twice a second."""
    pipeline = f'exec {shlex.join([str(ringtap), "emit", str(scratch / "ring")])} < <("$@")'
    with (
        Process("bash", "-c", pipeline, "bash", sys.executable, "-c", GROWING),
        top(ringtap, scratch) as terminal,
    ):

        def rises_steadily():
            bars = re.search(r"^heap_bytes .* ([▁-█]{10})$", terminal.screen(), re.M)
            return bars and list(bars[1]) == sorted(bars[1]) and bars[1][4] <= "▅"

        wait_until("the trend rises steadily", rises_steadily)
