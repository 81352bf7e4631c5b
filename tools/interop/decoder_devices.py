"""Reads a heap's devices and its table of launches, as docs/format-devices.md says."""

from dataclasses import dataclass, field

from decoder_file import MASK, require, text
from decoder_heap import BLOCK, Heap
from decoder_lanes import Head
from decoder_slots import Words, copy_table, count_overwritten

LAUNCHES, NEWEST_DEVICE, MISSED_LAUNCHES = 64, 72, 296
MAX_DEVICES, MAX_NAME_LENGTH, MAX_TALLIES = 256, 64, 16_385
STATUSES = {1: "launched", 2: "running", 3: "ok", 4: "failed", 5: "unobserved"}
DIRECTIONS = [
    "host_to_device",
    "device_to_host",
    "device_to_device",
    "peer_to_peer",
    "host_to_host",
]
OPERATIONS = [("kernel", None), ("fill", None), *(("copy", it) for it in DIRECTIONS)]


@dataclass
class Execution:
    name: str
    operation: str
    direction: str | None
    bytes: int
    stream: int
    status: str
    thread: int
    launched: int
    start: int | None
    duration: int

    def end(self) -> int:
        return min((self.launched if self.start is None else self.start) + self.duration, MASK)


@dataclass(frozen=True)
class Tally:
    executions: int
    failed: int
    total_ns: int
    bytes: int
    unobserved: int


@dataclass
class Device:
    name: str
    reports_starts: bool
    busy_since: int
    busy_until: int
    busy_ns: int
    dropped: int
    kernels: dict[str, Tally]
    executions: list[Execution] = field(default_factory=list)

    def run_until(self, end: int) -> None:
        earliest = end
        for it in self.executions:
            if it.status == "running" and it.start is not None:
                it.duration = max(end - it.start, 0)
                earliest = min(earliest, it.start)
        if earliest < end:
            uncounted = max(end - max(earliest, self.busy_until), 0)
            self.busy_ns = max(min(self.busy_ns + uncounted, MASK), end - earliest)
            self.busy_since = min(self.busy_since or earliest, earliest)
            self.busy_until = max(self.busy_until, end)


def copy_launches(heap: Heap) -> list[Words]:
    copies = copy_table(heap, LAUNCHES)
    return [it for it in copies if it[0] & 0xFF in STATUSES and it[3] >> 32 < len(OPERATIONS)]


def open_launches(heap: Heap) -> list[Head]:
    is_open = ("launched", "running")
    return [Head.of(it[1]) for it in copy_launches(heap) if STATUSES[it[0] & 0xFF] in is_open]


def read_device(heap: Heap, block: int, tallies: list[int], names: dict[int, str]) -> Device:
    fields = heap.block(block, 2 * BLOCK)
    _, length, flags, _, since, until, busy_ns, dropped = fields.words(0, 8)
    kernels = {}
    for tally in reversed(tallies):
        _, name, executions, failed, *rest = heap.block(tally, BLOCK).words(0, 7)
        if name in names:
            kernels[names[name]] = Tally(executions, min(failed, executions), *rest)
    return Device(
        name=text(fields.read(BLOCK, min(length, MAX_NAME_LENGTH))),
        reports_starts=bool(flags & 1),
        busy_since=since and heap.unix_ns(since),
        busy_until=until and heap.unix_ns(until),
        busy_ns=busy_ns,
        dropped=dropped,
        kernels=kernels,
    )


def read_devices(heap: Heap) -> tuple[list[Device], int]:
    """Returns the devices, oldest first, and the number of overwritten launches."""
    copies = copy_launches(heap)
    tallies = {
        block: list(heap.chain(heap.block(block, BLOCK).number(24), 0, MAX_TALLIES))
        for block in heap.chain(heap.header.number(NEWEST_DEVICE), 0, MAX_DEVICES)
    }
    blocks = [it for block, own in tallies.items() for it in (block, *own)]
    require(len(set(blocks)) == len(blocks), "two links lead to one device's block")
    names = {name.block: name.text for name in heap.names()}
    devices = {it: read_device(heap, it, tallies[it], names) for it in reversed(tallies)}
    for state, head_word, link, work, size, launched, start, duration in copies:
        head = Head.of(head_word)
        if link in devices and head.name in names:
            status = STATUSES[state & 0xFF]
            operation, direction = OPERATIONS[work >> 32]
            execution = Execution(
                name=names[head.name],
                operation=operation,
                direction=direction,
                bytes=size,
                stream=work % 2**32,
                status=status,
                thread=head.thread,
                launched=heap.unix_ns(launched),
                start=heap.unix_ns(start) if start and status != "launched" else None,
                duration=duration if status in ("ok", "failed") else 0,
            )
            devices[link].executions.append(execution)
    for device in devices.values():
        device.executions.sort(key=lambda it: it.launched)
    return list(devices.values()), count_overwritten(copies) if devices else 0
