"""Says which rank of a job hung, died or is slow. Fields are named as in the command's JSON."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

from ._recording import Time, open_sources

_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class DeviceKernelReport:
    """A kernel, a copy or a fill on a device, whose end has not been seen."""

    #: One of running, candidate and waiting.
    state: str
    name: str
    display_name: str
    device: str
    #: How many launches of the kernel this stands for. The fields below are those of the oldest.
    launches: int
    stream: int
    thread_id: int | None
    host_range: str | None
    host_range_known: bool
    launched_unix_ns: int
    start_unix_ns: int | None
    duration_ns: int | None


@dataclass(frozen=True)
class ProcessReport:
    """What the files show of one process."""

    rank: int | None
    child_of_rank: int | None
    ring: str
    rings: list[str]
    host: str
    pid: int
    program: str
    #: One of culprit, victim and waiting, or None.
    part: str | None
    #: One of running, stopped, exited, killed, crashed and unknown.
    state: str
    exit_code: int | None
    signal: int | None
    exception: str | None
    #: Such as "in load_batch", or "after AdamW.step" if nothing is open.
    where: str | None
    thread_id: int | None
    since: str | None
    since_unix_ns: int | None
    duration_ns: int | None
    waits_for: list[int]
    late_by_ns: int | None
    slowdown: float | None
    evidence: str
    device_kernels: list[DeviceKernelReport] = field(default_factory=list)
    open_launches: int = 0
    launches_missed: int = 0
    dropped_records: int = 0


@dataclass(frozen=True)
class Episode:
    """A period in which a recorded job was hung or slow."""

    #: It is hung or slow.
    verdict: str
    certain: bool
    conclusion: str
    explanation: str
    since: str
    since_unix_ns: int
    #: It is None if the episode was still going on where the recording ends.
    until: str | None
    until_unix_ns: int | None
    duration_ns: int
    culprits: list[ProcessReport]


@dataclass(frozen=True)
class Diagnosis:
    """The diagnosis of one attempt of one run. `str` returns its conclusion and its explanation."""

    #: One of failed, hung, mismatch, slow, healthy and unknown.
    verdict: str
    #: Whether the files single out the culprits. Otherwise each one is only a candidate.
    certain: bool
    conclusion: str
    explanation: str
    duration_ns: int | None
    stalled_ns: int | None
    culprits: list[ProcessReport]
    waiting: list[ProcessReport]
    victims: list[ProcessReport]
    processes: list[ProcessReport]
    run: str | None
    joined_runs: list[str]
    job: str | None
    attempt: int
    world_size: int | None
    started_at: str | None
    missing_ranks: list[int]
    notes: list[str]
    earlier_attempts: list["Diagnosis"]
    #: For a recording, the time that the processes' states are of.
    as_of: str | None = None
    #: The slowdowns and the cleared hangs that a recording shows, the gravest first.
    episodes: list[Episode] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.conclusion} {self.explanation}".rstrip()


def diagnose(
    *paths: _Path,
    run: str | None = None,
    attempt: int | None = None,
    hang_after: float | None = None,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> Diagnosis:
    """Returns the diagnosis of the latest run, or of `run`, as `ringtap diagnose` does.

    `hang_after` is the number of seconds after which a wait is a hang.
    """
    found = open_sources(paths, expect_version, layout, since, until).diagnoses_json(
        False, run, attempt, hang_after
    )
    return _to_diagnosis(json.loads(found)[-1])


def diagnose_all(
    *paths: _Path,
    hang_after: float | None = None,
    since: Time | None = None,
    until: Time | None = None,
    expect_version: int | None = None,
    layout: str | None = None,
) -> list[Diagnosis]:
    """Returns the diagnosis of every run, oldest first, as `ringtap diagnose --all` does."""
    found = open_sources(paths, expect_version, layout, since, until).diagnoses_json(
        True, None, None, hang_after
    )
    return [_to_diagnosis(fields) for fields in json.loads(found)]


def _to_diagnosis(fields: dict[str, Any]) -> Diagnosis:
    for key in ("culprits", "waiting", "victims", "processes"):
        fields[key] = [_to_process(process) for process in fields[key]]
    fields["earlier_attempts"] = [_to_diagnosis(it) for it in fields["earlier_attempts"]]
    fields["episodes"] = [_to_episode(it) for it in fields["episodes"]]
    return Diagnosis(**fields)


def _to_episode(fields: dict[str, Any]) -> Episode:
    fields["culprits"] = [_to_process(process) for process in fields["culprits"]]
    return Episode(**fields)


def _to_process(fields: dict[str, Any]) -> ProcessReport:
    fields["device_kernels"] = [DeviceKernelReport(**kernel) for kernel in fields["device_kernels"]]
    return ProcessReport(**fields)
