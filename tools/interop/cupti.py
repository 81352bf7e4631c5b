"""NVIDIA's headers and CUPTI libraries, from its wheels."""

import functools
import re
from pathlib import Path

from launched import installed
from support import run

#: The wheels of each release: CUPTI, and then those with the headers that it includes.
_OF_12 = ["nvidia-cuda-runtime-cu12==12.9.79", "nvidia-cuda-nvcc-cu12==12.9.86"]
_OF_13 = ["nvidia-cuda-runtime==13.0.96", "nvidia-cuda-crt==13.0.88"]
RELEASES = {
    "12.0": ["nvidia-cuda-cupti-cu12==12.0.90", *_OF_12],
    "12.9": ["nvidia-cuda-cupti-cu12==12.9.79", *_OF_12],
    "13.0": ["nvidia-cuda-cupti==13.0.85", *_OF_13],
    "13.5": [
        "nvidia-cuda-cupti==13.5.76",
        "nvidia-cuda-runtime==13.5.76",
        "nvidia-cuda-crt==13.5.79",
    ],
}
_RECORDS = {
    "KERNEL": "CUpti_ActivityKernel",
    "MEMCPY": "CUpti_ActivityMemcpy",
    "PEER": "CUpti_ActivityMemcpyPtoP",
    "MEMSET": "CUpti_ActivityMemset",
    "GRAPH": "CUpti_ActivityGraphTrace",
}


class Release:
    """One release of CUDA. It is installed if missing."""

    def __init__(self, name: str) -> None:
        sites = [installed(requirement) for requirement in RELEASES[name]]
        self.major = name.partition(".")[0]
        self.library = next(sites[0].rglob(f"libcupti.so.{self.major}"))
        directories = [next(site.glob("nvidia/*/include")) for site in sites]
        self.flags = [f"-isystem{directory}" for directory in directories]
        self._headers = directories[0]

    def header(self, name: str) -> str:
        return (self._headers / name).read_text()

    def newest_records(self) -> dict[str, str]:
        """Maps each record's name without a version to the version that this release writes."""
        header = self.header("cupti_activity.h")
        versions = {it: re.findall(rf"}} *{it}(\d*);", header) for it in _RECORDS.values()}
        return {it: it + max(found, key=lambda n: int(n or 1)) for it, found in versions.items()}

    def build_mock(self, directory: Path) -> Path:
        newest = self.newest_records()
        records = [f"-D{macro}={newest[name]}" for macro, name in _RECORDS.items()]
        source = Path(__file__).with_name("mock_cupti.cpp")
        mock = directory / self.library.name
        options = ["-std=c++17", "-shared", "-fPIC", f"-Wl,-soname,{mock.name}", "-Wall", "-Werror"]
        run("c++", *options, *self.flags, *records, source, "-ldl", "-o", mock)
        return mock


release = functools.cache(Release)
