"""What the functions that read files return. Fields are named as in the command's JSON.

Where a figure has its ring's `rank` and `child_of_rank`, those are left out of comparisons, so the
figure equals one that was constructed without them. So is a `display_name` that has a default.

A `display_name` is the demangled name of a kernel whose id is a mangled C++ name. For anything
else, it repeats the id or the name beside it.
"""

from dataclasses import dataclass, field

from ._kernels import KernelMetrics


@dataclass(frozen=True)
class RingStatus:
    """One line of `ringtap info --json`. A field is None if the ring does not record it."""

    path: str
    layout: str
    version: int
    capacity: int
    mode: str
    unread: int
    lost: int | None
    attempted: int | None
    full: bool
    #: One of alive, exited, crashed and unknown.
    writer: str
    consumer: bool
    name: str | None
    program: str | None
    host: str | None
    pid: int | None
    started_at: str | None
    mpsc: bool | None
    crashes_before: int | None
    labels: dict[str, str]
    notes: list[str]
    exit_code: int | None
    exception: str | None
    ended_at: str | None
    left_open: int | None
    snapshot_at: str | None
    snapshot_writer: str | None
    evicted_from_directory: dict[str, int] | None
    rows_in_lanes: bool = False
    lanes: dict[str, int | None] | None = None
    #: The process's rank. A process that a rank started has `child_of_rank` in its place.
    rank: int | None = None
    child_of_rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    job: str | None = None
    run: str | None = None
    attempt: int | None = None
    parent_pid: int | None = None
    #: The number of the signal that killed the process, if a witness could learn it.
    signal: int | None = None
    seen_alive_at: str | None = None
    seen_gone_at: str | None = None


@dataclass(frozen=True)
class KernelTotals(KernelMetrics):
    """One kernel's figures in one ring, or in several that were merged."""

    source: str
    kernel_id: str
    #: What the names of the kernel's rows start with.
    row_name: str
    rank: int | None = field(default=None, compare=False)
    child_of_rank: int | None = field(default=None, compare=False)
    display_name: str = field(default="", compare=False)


@dataclass(frozen=True)
class EventSummary:
    """The values of all the events that have one category and name."""

    category: str
    event_name: str
    #: One of ns, us, ms and bytes, if the name implies a unit.
    unit: str | None
    count: int
    sum: int
    min: int
    mean: float
    max: int
    p50: int
    p90: int
    p99: int
    p999: int


@dataclass(frozen=True)
class OpenExecution:
    """An execution that has not ended, with its thread and how long it has run."""

    ring: str
    #: The kernel's id.
    name: str
    thread_id: int
    thread_name: str
    start_unix_ns: int
    duration_ns: int
    #: Whether it may have run for longer, because the writer is gone or the file is a copy.
    at_least: bool
    rank: int | None = field(default=None, compare=False)
    child_of_rank: int | None = field(default=None, compare=False)
    display_name: str = field(default="", compare=False)


@dataclass(frozen=True)
class LatestValue:
    """A value's latest reading in one ring."""

    ring: str
    name: str
    value: float
    recorded_at_unix_ns: int
    rank: int | None = field(default=None, compare=False)
    child_of_rank: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class DeviceKernel:
    """What one device has done under one kernel's id."""

    kernel_id: str
    display_name: str
    executions: int
    failed: int
    #: The launches whose ends were not seen. The other figures leave them out.
    unobserved: int
    total_ns: int
    #: The bytes of the copies or fills that succeeded.
    bytes: int


@dataclass(frozen=True)
class RunningKernel:
    """An execution that a device is known to be running."""

    kernel_id: str
    display_name: str
    stream: int
    duration_ns: int
    #: Whether it may have run for longer, because the writer is gone or the file is a copy.
    at_least: bool


@dataclass(frozen=True)
class DeviceSummary:
    """One device, as one process has used it."""

    ring: str
    #: Its name in the process, such as cuda:0.
    device: str
    #: `busy_ns` divided by `window_ns`, or None if nothing is known to have run yet.
    busy_share: float | None
    #: For how long it ran at least one of the process's executions.
    busy_ns: int
    #: The time from its first execution up to which its busy time is known.
    window_ns: int
    executions: int
    failed: int
    in_flight: int
    unobserved: int
    #: The records that its runtime's profiler has dropped.
    dropped_records: int
    #: This field and the next are None if no allocation was recorded.
    bytes_in_use: int | None
    peak_bytes: int | None
    #: The one with the most time comes first.
    kernels: list[DeviceKernel]
    #: The one that has run for longest comes first.
    running: list[RunningKernel]
    rank: int | None = field(default=None, compare=False)
    child_of_rank: int | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Summary:
    """The figures of one ring or file, or of several that were merged."""

    source: str
    #: The number of events that were summed up.
    rows: int
    #: The number of rows that are missing from `events`, or None if that is not known.
    lost: int | None
    #: Whether there was also a gap of unknown size.
    loss_unknown: bool
    events: list[EventSummary]
    #: These are exact even if rows were lost.
    kernels: list[KernelTotals]
    all_kernels: KernelMetrics
    #: The oldest comes first in each ring.
    open_executions: list[OpenExecution] = field(default_factory=list)
    #: A merged summary keeps every ring's own reading.
    values: list[LatestValue] = field(default_factory=list)
    rank: int | None = field(default=None, compare=False)
    child_of_rank: int | None = field(default=None, compare=False)
    #: A merged summary keeps every ring's own devices.
    devices: list[DeviceSummary] = field(default_factory=list)
    #: For a recording, when the period that the figures cover ended, and how long it was.
    observed_at: str | None = None
    interval_ns: int | None = None


@dataclass(frozen=True)
class RunFigures:
    """One run's part of a `Change`. The loss is that of the whole run."""

    count: int
    mean: float
    p50: int
    p99: int
    lost: int | None
    loss_unknown: bool


@dataclass(frozen=True)
class Change:
    """One kernel or event in two runs, as in a line of `ringtap stats --compare --json`."""

    #: Either kernel or event.
    type: str
    #: One of new, gone, same, slower, faster, higher and lower.
    verdict: str
    #: The later mean divided by the earlier one, if that is a finite number.
    mean_ratio: float | None
    before: RunFigures | None
    after: RunFigures | None
    kernel_id: str | None = None
    category: str | None = None
    event_name: str | None = None
    #: It is None for an event.
    display_name: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Straggler:
    """A ring that lags behind its peers, and the kernel or event in which it lags furthest."""

    source: str
    #: The kernel's `row_name`, or the event's name.
    name: str
    #: The ring's median time, divided by the median of all rings' medians.
    ratio: float
    rank: int | None = field(default=None, compare=False)
    child_of_rank: int | None = field(default=None, compare=False)
    display_name: str = field(default="", compare=False)


@dataclass(frozen=True)
class Activity:
    """One thing that a thread did, or is still doing."""

    #: One of execution, span, collective, mark and value.
    type: str
    source: str
    name: str
    #: The thread that started it. The name is empty if the file does not have it.
    thread_id: int
    thread_name: str
    start_unix_ns: int
    duration_ns: int
    open: bool
    #: Whether it is open, and may have run for longer than `duration_ns`.
    at_least: bool
    failed: bool
    #: A value's reading, and otherwise None.
    value: float | None
    #: This field and the next five are None unless it is a collective.
    group: str | None = None
    group_generation: int | None = None
    sequence: int | None = None
    #: The other member's rank in the group, for a send or a receive that names one.
    peer: int | None = None
    bytes: int | None = None
    #: One of open, ok, failed and unobserved.
    status: str | None = None
    display_name: str = field(default="", compare=False)


@dataclass(frozen=True)
class DeviceExecution:
    """One kernel, copy or fill on a device."""

    source: str
    device: str
    stream: int
    #: The kernel's id.
    name: str
    display_name: str
    #: One of kernel, copy and fill.
    operation: str
    #: A copy's direction, such as host_to_device.
    direction: str | None
    #: The size of a copy or a fill.
    bytes: int | None
    #: One of launched, running, ok, failed and unobserved.
    status: str
    #: The thread that launched it. This field and the next two are None if its launch was not seen.
    thread_id: int | None
    thread_name: str | None
    launched_unix_ns: int | None
    #: The innermost execution or span that the thread was in then, if the timeline has one.
    host_range: str | None
    #: This field and the next are None if they were not seen.
    start_unix_ns: int | None
    duration_ns: int | None
    open: bool
    #: Whether it was running, and may have run for longer than `duration_ns`.
    at_least: bool
    failed: bool


@dataclass(frozen=True)
class TimelineDevice:
    """A device that a ring's process has used."""

    source: str
    device: str
    #: If this is false, an execution whose status is launched may already be running.
    reports_starts: bool
    dropped_records: int
    #: Its open executions and its newest ended ones, in the order of their launches.
    executions: list[DeviceExecution]


@dataclass(frozen=True)
class TimelineGroup:
    """A group of ranks that a ring's process has joined."""

    source: str
    #: The group's name.
    group: str
    #: How many groups of this name the ring had before this one.
    group_generation: int
    rank_in_group: int
    size: int
    #: Each member's rank in the job, or None if they are not known.
    members: list[int] | None
    #: The number of the latest collective of the whole group that the process entered, or 0.
    last_sequence: int


@dataclass(frozen=True)
class Timeline:
    """What one ring's threads are doing, and what they did last, as in `ringtap timeline`."""

    source: str
    program: str | None
    host: str | None
    pid: int | None
    #: One of alive, exited, crashed and unknown.
    writer: str
    #: If this is false, the next seven fields are None, and a note says why.
    has_timeline: bool
    #: The time up to which open activities are measured.
    end_unix_ns: int | None
    overwritten: int | None
    spans_overwritten: int | None
    missed: int | None
    threads_without_lane: int | None
    #: For each kernel's id, the number of its open executions that have no known thread or start.
    open_without_thread: dict[str, int] | None
    #: The number of activities that `last` left out.
    omitted: int | None
    notes: list[str]
    #: Each thread's finished activities in the order of their ends, followed by its open ones.
    activities: list[Activity]
    #: The process's rank. A process that a rank started has `child_of_rank` in its place.
    rank: int | None = None
    child_of_rank: int | None = None
    local_rank: int | None = None
    world_size: int | None = None
    job: str | None = None
    run: str | None = None
    attempt: int | None = None
    parent_pid: int | None = None
    #: The number of the signal that killed the process, if a witness could learn it.
    signal: int | None = None
    #: When a witness first saw that the writer was gone.
    seen_gone_unix_ns: int | None = None
    collectives_overwritten: int | None = None
    collectives_missed: int | None = None
    #: The oldest comes first.
    groups: list[TimelineGroup] = field(default_factory=list)
    launches_overwritten: int | None = None
    launches_missed: int | None = None
    devices: list[TimelineDevice] = field(default_factory=list)
