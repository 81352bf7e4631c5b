"""For each line of input, times the statement that it names, and prints the nanoseconds of one."""

import sys
import timeit

import prometheus_client

import ringtap

COUNT = 65528
STATEMENTS = {
    "ringtap": "writer.emit(transfer, 'agent_tx_bytes', 4096)",
    "peer": "counter.inc(4096)",
}
writer = ringtap.Writer("python")
names = {
    "writer": writer,
    "transfer": ringtap.Category.TRANSFER,
    "counter": prometheus_client.Counter("tx_bytes", ""),
}

print(0, flush=True)
for line in sys.stdin:
    seconds = timeit.timeit(STATEMENTS[line.strip()], globals=names, number=COUNT)
    assert writer.dropped == 0
    print(seconds * 1e9 / COUNT, flush=True)
