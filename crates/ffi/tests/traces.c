// Records traces by correlation id, and passes a traceparent's flags on.
#include <ringtap.h>
#include <stdio.h>
#include <string.h>

static const ringtap_context NONE = {0, 0, 0, false};

static bool is_none(ringtap_context context) {
  return !context.trace_id_high && !context.trace_id_low && !context.span_id && !context.sampled;
}

static ringtap_context step(ringtap_writer *writer, const char *id, const char *name) {
  return ringtap_start_span(writer, id, name, NULL, RINGTAP_KIND_INTERNAL, NULL, 0);
}

static ringtap_context part(ringtap_writer *writer, ringtap_context parent, const char *name) {
  return ringtap_start_child_span(writer, parent, name, NULL, RINGTAP_KIND_CLIENT, NULL, 0);
}

// None of these calls may change any span.
static void use_stale(ringtap_writer *writer, ringtap_context span) {
  assert(is_none(part(writer, span, "stale")));
  ringtap_record_event(writer, span, "stale", NULL, 3);
  ringtap_record_kernel_execution(writer, span, "outside", 1, 0, NULL);
  ringtap_set_span_times(writer, span, 1, 2);
  ringtap_finish_span(writer, span, RINGTAP_SPAN_ERROR, "stale");
}

static void record_request(ringtap_writer *writer) {
  ringtap_attribute model = {.key = "model", .type = RINGTAP_TYPE_TEXT, .text = "7b"};
  ringtap_attribute tokens = {.key = "tokens", .type = RINGTAP_TYPE_INTEGER, .integer = 512};
  ringtap_trace trace = ringtap_start_trace(writer, "request", "req-7", NULL, &model, 1);
  assert(trace.root.sampled && !trace.generated_id[0]);
  ringtap_trace again = ringtap_start_trace(writer, "again", "req-7", &NONE, NULL, 0);
  assert(again.root.span_id == trace.root.span_id);

  ringtap_context prefill =
      ringtap_start_span(writer, "req-7", "prefill", "gpu0", RINGTAP_KIND_SERVER, &tokens, 1);
  ringtap_context fetch =
      ringtap_start_child_span(writer, prefill, "fetch", "gpu1", RINGTAP_KIND_CLIENT, &model, 1);
  ringtap_record_event(writer, fetch, "retry", &tokens, 1);
  uint64_t now = ringtap_now_unix_ns(writer);
  ringtap_set_span_times(writer, fetch, now, now + 5000);
  ringtap_finish_span(writer, fetch, RINGTAP_SPAN_PARTIAL_FAILURE, "3 of 4 shards");
  ringtap_performance performance = {.occupancy = 0.5};
  ringtap_record_kernel_execution(writer, prefill, "matmul", 800, 64, &performance);
  ringtap_context of_other_trace = prefill;
  of_other_trace.trace_id_low ^= 1;
  use_stale(writer, of_other_trace);
  use_stale(writer, fetch);
  use_stale(writer, NONE);
  use_stale(NULL, prefill);
  ringtap_finish_span(writer, prefill, RINGTAP_SPAN_OK, NULL);
  ringtap_context forgotten = step(writer, "req-7", "forgotten");

  assert(ringtap_finish_trace(writer, "req-7", RINGTAP_SPAN_PARTIAL_FAILURE));
  assert(!ringtap_finish_trace(writer, "req-7", RINGTAP_SPAN_OK));
  assert(!ringtap_finish_trace(writer, NULL, RINGTAP_SPAN_OK));
  assert(!ringtap_finish_trace(NULL, "req-7", RINGTAP_SPAN_OK));
  assert(is_none(step(writer, "req-7", "stale")) && is_none(step(writer, NULL, "stale")));
  use_stale(writer, forgotten);
  assert(ringtap_kernel_metrics(writer, "matmul").mean_ns == 800);
  assert(ringtap_kernel_metrics(writer, "outside").executions == 4);
}

static bool has_flags(ringtap_context context, const char *flags) {
  ringtap_traceparent header = ringtap_context_to_traceparent(context);
  return strcmp(header.text + 53, flags) == 0;
}

static void pass_flags_on(ringtap_writer *writer, const char *flags) {
  char header[56];
  snprintf(header, sizeof header, "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-%s", flags);
  ringtap_context parent = ringtap_context_from_traceparent(header);
  ringtap_span *span = ringtap_span_start(writer, "guard", "", &parent);
  ringtap_context own = ringtap_span_context(span);
  ringtap_trace trace = ringtap_start_trace(writer, "continued", "", &own, NULL, 0);
  assert(has_flags(own, flags) && has_flags(trace.root, flags) && strlen(trace.generated_id) == 49);
  if (writer) assert(has_flags(part(writer, step(writer, trace.generated_id, "a"), "b"), flags));
  assert(ringtap_finish_trace(writer, trace.generated_id, RINGTAP_SPAN_OK) == (writer != NULL));
  ringtap_span_finish(span, RINGTAP_SPAN_OK, NULL);
}

int main(void) {
  ringtap_writer *writer;
  ringtap_setting name = {"name", "traces"};
  assert(ringtap_open(&writer, RINGTAP_SPANS, &name, 1) == RINGTAP_OK);
  record_request(writer);
  const char *flags[] = {"03", "01", "02", "00"};
  for (int index = 0; index < 4; index++) {
    pass_flags_on(writer, flags[index]);
    pass_flags_on(NULL, flags[index]);
  }
  assert(is_none(ringtap_start_trace(NULL, NULL, NULL, NULL, NULL, 2).root));

  // Closing the writer finishes this trace.
  ringtap_trace left = ringtap_start_trace(writer, "left", NULL, NULL, NULL, 0);
  assert(has_flags(left.root, "01"));
  puts(left.generated_id);
  ringtap_close(writer);
}
