#!/usr/bin/env python3
"""Run real transfers through a released NIXL wheel, with its telemetry ring on.

    pip install numpy
    pip install --no-deps --target SITE nixl-cu12==1.2.0
    workload.py SITE DIR --name agent0 --transfers 100

NIXL writes its ring to DIR/agent0. Transfers go from memory to a scratch file
through the POSIX back end, so no GPU, network or PyTorch is needed. The last
line printed is JSON: what was really done, to hold a reader's totals against.
"""

import argparse
import ctypes
import importlib.util
import json
import os
import tempfile
import time
from pathlib import Path
from types import ModuleType

BLOCK = 1 << 20


def load_bindings(site: Path) -> ModuleType:
    """Import the compiled module alone: the package's own __init__ needs PyTorch."""
    (library,) = site.glob("nixl*/_bindings*.so")
    spec = importlib.util.spec_from_file_location("_bindings", library)
    if spec is None or spec.loader is None:
        raise ImportError(f"{library} is no extension module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("site", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("--name", default="agent0")
    parser.add_argument("--transfers", type=int, default=100)
    parser.add_argument("--errors", type=int, default=0, help="requests made to fail")
    parser.add_argument("--capacity", type=int, default=4096)
    parser.add_argument("--pause", type=float, default=0.0, help="seconds between transfers")
    parser.add_argument("--linger", type=float, default=0.3, help="seconds before exit")
    parser.add_argument("--stride", type=int, default=4096, help="transfer sizes step by this")
    parser.add_argument("--until", type=Path, help="stop transferring once this file exists")
    args = parser.parse_args()

    args.dir.mkdir(parents=True, exist_ok=True)
    os.environ["NIXL_TELEMETRY_ENABLE"] = "y"
    os.environ["NIXL_TELEMETRY_DIR"] = str(args.dir)
    os.environ["NIXL_TELEMETRY_BUFFER_SIZE"] = str(args.capacity)
    os.environ.setdefault("NIXL_LOG_LEVEL", "FATAL")
    nixl = load_bindings(args.site)

    agent = nixl.nixlAgent(args.name, nixl.nixlAgentConfig(False))
    backend = [agent.createBackend("POSIX", {})]
    memory = ctypes.create_string_buffer(BLOCK)
    address = ctypes.addressof(memory)
    done = dict(tx_bytes=0, rx_bytes=0, tx_requests=0, rx_requests=0, errors=0)

    with tempfile.TemporaryFile() as scratch:
        scratch.truncate(BLOCK)
        fd = scratch.fileno()
        regions = [
            nixl.nixlRegDList(nixl.DRAM_SEG, [(address, BLOCK, 0, "")]),
            nixl.nixlRegDList(nixl.FILE_SEG, [(0, BLOCK, fd, "")]),
        ]
        for region in regions:
            agent.registerMem(region, backend)

        def request(operation: object, start: int, size: int) -> object:
            local = nixl.nixlXferDList(nixl.DRAM_SEG, [(start, size, 0)])
            remote = nixl.nixlXferDList(nixl.FILE_SEG, [(0, size, fd)])
            return agent.createXferReq(operation, local, remote, args.name, "", backend)

        for i in range(args.transfers):
            if args.until and args.until.exists():
                break
            size = args.stride * (1 + i % 16)
            side = "rx" if i % 3 == 2 else "tx"
            handle = request(nixl.NIXL_READ if side == "rx" else nixl.NIXL_WRITE, address, size)
            status = agent.postXferReq(handle)
            while status == nixl.NIXL_IN_PROG:
                status = agent.getXferStatus(handle)
            agent.releaseXferReq(handle)
            done[f"{side}_bytes"] += size
            done[f"{side}_requests"] += 1
            if args.pause:
                time.sleep(args.pause)

        for _ in range(args.errors):
            try:
                request(nixl.NIXL_WRITE, address + 2 * BLOCK, 4096)  # not registered
            except nixl.nixlNotFoundError:
                done["errors"] += 1

        for region in regions:
            agent.deregisterMem(region, backend)

    time.sleep(args.linger)  # NIXL moves events to the ring every 100 ms
    print(json.dumps(done))


if __name__ == "__main__":
    main()
