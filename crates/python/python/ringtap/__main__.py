"""The `ringtap` command."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # Python's handler only notes a signal for the interpreter, which waits for the command.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(sys.executable, ["ringtap", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
