"""The `random` flag of a traceparent passes from a parent to every descendant."""

import pytest

import ringtap as package


def header(trace, flags):
    return f"00-{trace:032x}-{8:016x}-{flags}"


@pytest.fixture(params=[True, False], ids=["enabled", "disabled"])
def tracer(request, scratch):
    with package.Tracer(dir=scratch, enable=request.param) as tracer:
        yield tracer


@pytest.mark.parametrize("flags", ["03", "01", "02", "00"])
def test_every_descendant_has_the_incoming_flags(tracer, flags):
    with tracer.span("request", parent=header(7, flags)) as request:
        # A header that disagrees does not change a span that has already started.
        tracer.span("other", parent=header(7, f"{int(flags) ^ 2:02}")).finish()
        assert request.traceparent.endswith(flags)
        with tracer.span("child", parent=request.traceparent) as child, child.child("leaf") as leaf:
            assert leaf.traceparent.endswith(flags)
    trace = tracer.start_trace("request", parent_span=leaf.traceparent)
    assert trace.root.endswith(flags)
    if tracer.path is not None:
        step = tracer.start_span(trace.correlation_id, "step")
        assert tracer.start_span(trace.correlation_id, "part", parent=step).endswith(flags)


def test_the_current_span_passes_it_on_and_a_new_trace_does_not_have_it(scratch):
    with package.Tracer(dir=scratch) as tracer:
        with tracer.scoped_span("request", parent=header(9, "03")), tracer.scoped_span("step"):
            assert package.current_span().traceparent.endswith("-03")
        with tracer.span("new") as new:
            assert new.traceparent.endswith("-01")
