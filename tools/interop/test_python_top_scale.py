"""The work of one update of `top` grows in step with the number of kernels."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import ringtap as package
from terminal import Terminal

DRAW = "ringtap_cli::commands::top::view::View::draw"


def count_instructions(ringtap, scratch, kernel_count):
    """Counts up to the first screen, in the main thread. The rest depends on the clock."""
    counts = scratch / f"{kernel_count}.out"
    with package.Kernels(dir=scratch, name=f"ring{kernel_count}") as kernels:
        for index in range(kernel_count):
            kernels.record_execution_start(f"kernel_{index:05}", 0)
            kernels.record_execution_end(f"kernel_{index:05}", 50_000)
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--separate-threads=yes"]
        valgrind += [f"--dump-after={DRAW}", f"--callgrind-out-file={counts}"]
        command = shlex.join(map(str, [*valgrind, ringtap, "top", "--peek", kernels.path]))
        with Terminal(f'{command}; echo "status $?"; cat') as terminal:
            terminal.wait_for("kernel_00000")
            terminal.press("q")
            terminal.wait_for("status 0")
    return int(re.search(r"^summary: (\d+)", Path(f"{counts}.1-01").read_text(), re.M)[1])


def test_each_kernel_adds_about_the_same_work(ringtap, scratch):
    with ThreadPoolExecutor() as pool:
        few, more, most = pool.map(partial(count_instructions, ringtap, scratch), (30, 330, 630))
    assert 0.8 < (most - more) / (more - few) < 1.2
