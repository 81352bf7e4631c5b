"""The helpers that other checks rely on to have no races."""

from support import Process, wait_until


def test_a_running_childs_unfinished_line_is_held_back():
    # Standard output has all its text by the time that standard error has a line.
    script = r"printf 'first\npid '; echo written >&2; read line; printf 7"
    with Process("sh", "-c", script) as process:
        wait_until("it has written", process.stderr)
        assert process.stdout() == "first\n"
        assert process.finish(b"\n") == "first\npid 7"
