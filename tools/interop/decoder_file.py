"""Finds the sections of a ring's extension, and its writer's identity, as docs/format.md says."""

import fcntl
import os
import struct
from dataclasses import dataclass
from typing import BinaryIO

MASK = 2**64 - 1
CONTROL, KERNELS, SPANS, HEAP = 1, 2, 3, 5
#: The required features.
HAS_HEAP, ROWS_IN_LANES = 1, 2

HEADER = struct.Struct("<QQIIQQ")  # write_pos, read_pos, version, expected_version, capacity, mask
PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, sections, required_features, file_len
TABLE_ENTRY = struct.Struct("<I4xQQ")  # kind, offset, length
FLOCK = struct.Struct("hhqqi4x")  # l_type, l_whence, l_start, l_len, l_pid
CLOSED, IDENTITY = 408, 512


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def text(data: bytes) -> str:
    """Shows each byte that is not UTF-8 as an escape in lower-case hex."""
    return data.decode(errors="backslashreplace")


def text_before_nul(data: bytes) -> str:
    return text(data.partition(b"\0")[0])


@dataclass(frozen=True)
class Section:
    """A range of a file. Every read is a `pread`, so a hole or a truncation does no harm."""

    file: BinaryIO
    offset: int
    length: int

    def part(self, offset: int, length: int) -> "Section":
        require(offset + length <= self.length, "a part of the file lies outside its bounds")
        return Section(self.file, self.offset + offset, length)

    def read(self, offset: int, length: int) -> bytes:
        data = os.pread(self.file.fileno(), length, self.part(offset, length).offset)
        require(len(data) == length, "the file was truncated")
        return data

    def number(self, offset: int, size: int = 8) -> int:
        return int.from_bytes(self.read(offset, size), "little")

    def words(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(offset, 8 * count))


@dataclass(frozen=True)
class Identity:
    pid: int
    program: str
    host: str
    labels: list[tuple[str, str]]
    #: The role's keys and values, or None if the file has no role.
    role: list[tuple[str, str]] | None


def read_extension(file: BinaryIO) -> tuple[int, dict[int, Section]]:
    """Returns the file's required features, and its sections by their kinds."""
    whole = Section(file, 0, os.fstat(file.fileno()).st_size)
    _, _, version, expected_version, capacity, mask = HEADER.unpack(whole.read(0, HEADER.size))
    require((version, expected_version) == (2, 2), "not a version 2 ring")
    require(mask == capacity - 1 and capacity & mask == 0, "the capacity is not a power of two")

    extension = (HEADER.size + 48 * capacity + 4095) // 4096 * 4096
    magic, version, count, features, file_len = PREAMBLE.unpack(
        whole.read(extension, PREAMBLE.size)
    )
    require(magic == b"RINGTAP\0", "the ring has no extension")
    unknown_features = features & ~(HAS_HEAP | ROWS_IN_LANES)
    require((version, unknown_features) == (1, 0), "the extension needs a later reader")
    require(count <= 64, "the section table is too long")

    whole = whole.part(0, file_len)
    table = whole.read(extension + PREAMBLE.size, count * TABLE_ENTRY.size)
    taken = extension + PREAMBLE.size + len(table)
    sections = {}
    for kind, offset, length in sorted(TABLE_ENTRY.iter_unpack(table), key=lambda it: it[1:]):
        require(offset % 128 == 0 and offset >= taken, "a section is misplaced")
        sections[kind] = whole.part(offset, length)
        taken = offset + length
    require(CONTROL in sections, "the ring has no control section")
    require(HEAP in sections or not features, "the ring has no heap section")
    return features, sections


def read_strings(control: Section, offset: int, count: int) -> tuple[list[str], int]:
    """Returns the strings from `offset` on, and the offset after them."""
    strings = []
    for _ in range(count):
        length = control.number(offset, 2)
        strings.append(text(control.read(offset + 2, length)))
        offset += 2 + length
    return strings, offset


def as_pairs(strings: list[str]) -> list[tuple[str, str]]:
    return list(zip(strings[::2], strings[1::2], strict=True))


def read_identity(control: Section) -> Identity:
    strings, offset = read_strings(control, IDENTITY + 64, control.number(IDENTITY + 56, 4))
    _name, program, host, *labels = strings
    role = None
    if offset < control.length:
        role = as_pairs(read_strings(control, offset + 2, 2 * control.number(offset, 2))[0])
    return Identity(control.number(IDENTITY + 40, 4), program, host, as_pairs(labels), role)


def writer_is_alive(control: Section) -> bool:
    """Tests the writer lock without taking it, and then whether the writer has closed the ring."""
    question = FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, 0, 1, 0)
    lock, *_ = FLOCK.unpack(fcntl.fcntl(control.file, fcntl.F_OFD_GETLK, question))
    return lock != fcntl.F_UNLCK and control.read(CLOSED, 8) != b"CLOSED\0\0"
