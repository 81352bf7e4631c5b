"""Whether a binary works with an old glibc."""

import re
from pathlib import Path

from support import run

#: That of RHEL 8, and of a `manylinux_2_28` wheel.
OLDEST_SUPPORTED = (2, 28)


def too_new(binary: Path, oldest: tuple[int, int] = OLDEST_SUPPORTED) -> list[str]:
    """Returns the symbol versions and the symbols that an ELF file needs and glibc `oldest` lacks.

    A library that is linked against an old glibc can still call a newer function. That symbol then
    has no version, so any such symbol counts too, unless it is weak or Python's.
    """
    shown = run("readelf", "--version-info", "--dyn-syms", "--wide", binary, env={"LC_ALL": "C"})
    versions = set(re.findall(r"Name: GLIBC_(\S+)", shown.partition("Version needs")[2]))
    if not versions:
        raise ValueError(f"{binary} names no version of glibc")
    unversioned = re.findall(r" GLOBAL .* UND (?!_?Py)(\w+)$", shown, re.M)
    return sorted([f"GLIBC_{it}" for it in versions if not _is_in(it, oldest)] + unversioned)


def _is_in(version: str, glibc: tuple[int, int]) -> bool:
    # Versions with no number, such as `ABI_DT_RELR`, are private or recent.
    return version[0].isdigit() and tuple(map(int, version.split(".")[:2])) <= glibc
