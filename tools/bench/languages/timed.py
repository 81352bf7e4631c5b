"""For each line of input, times the block that it names, and prints the nanoseconds of one."""

import sys
import timeit

import ringtap

#: A timed block emits two rows, and all of a sample's rows must fit in the ring.
COUNT = 65528 // 2
STATEMENTS = {
    "timer": "with tracer.time('step'): pass",
    "process-wide": "with ringtap.time('step'): pass",
    "span": "with tracer.span('step'): pass",
    "child": "with request.child('step'): pass",
    "empty": "with Empty(): pass",
    "reused": "with empty: pass",
}


class Empty:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        pass


with ringtap.Tracer("python-timed") as tracer, tracer.span("request") as request:
    names = {
        "ringtap": ringtap,
        "tracer": tracer,
        "request": request,
        "Empty": Empty,
        "empty": Empty(),
    }
    print(0, flush=True)
    for line in sys.stdin:
        seconds = timeit.timeit(STATEMENTS[line.strip()], globals=names, number=COUNT)
        assert tracer.dropped == 0
        print(seconds * 1e9 / COUNT, flush=True)
