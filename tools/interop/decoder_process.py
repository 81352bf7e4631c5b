"""Reads a writer's role, and how its process ended, as docs/format.md says."""

import re

from decoder_file import Identity, Section

EXIT_CODE, SEEN_ALIVE_AT, SEEN_GONE_AT, WAIT_STATUS = 400, 448, 456, 464
IS_KNOWN = 1 << 32
#: The role's numbers, with their bits.
NUMBERS = {
    **dict.fromkeys(["rank", "child_of_rank", "local_rank", "world_size"], 32),
    **{"attempt": 32, "parent_pid": 32, "start_ticks": 64, "pid_namespace": 64},
}
TEXTS = ["job", "run", "launchers"]


def read_role(identity: Identity) -> dict[str, object]:
    pairs = identity.role
    if pairs is None:
        pairs = [(key, value) for key, value in identity.labels if key == "rank"]
    first = dict(reversed(pairs))

    def number(key: str, bits: int) -> int | None:
        value = first.get(key, "")
        return int(value) if re.fullmatch(r"\+?[0-9]+", value) and int(value) < 2**bits else None

    numbers = {key: number(key, bits) for key, bits in NUMBERS.items()}
    texts = {key: first.get(key, "") for key in TEXTS}
    return {**numbers, **texts, "attempt": numbers["attempt"] or 0}


def exit_code_and_signal(control: Section) -> tuple[int | None, int | None]:
    status = control.number(WAIT_STATUS)
    if not status & IS_KNOWN:
        code = control.number(EXIT_CODE)
        return code & 0xFF if code & IS_KNOWN else None, None
    low = status & 0x7F
    return status >> 8 & 0xFF if low == 0 else None, low if 0 < low < 0x7F else None


def read_process(control: Section, identity: Identity, alive: bool) -> dict[str, object]:
    exit_code, signal = (None, None) if alive else exit_code_and_signal(control)
    return {
        **read_role(identity),
        "exit_code": exit_code,
        "signal": signal,
        "seen_alive_at": control.number(SEEN_ALIVE_AT) or None,
        "seen_gone_at": None if alive else control.number(SEEN_GONE_AT) or None,
    }
