// Null handles, errors, SPSC rings and the rest of the API. tools/interop/test_c.py runs it.
#include <ringtap.h>
#include <string.h>

RINGTAP_DEFINE_NAME(X, "x");

// It makes every call that takes a writer, and gives the kernels' totals.
static ringtap_metrics use(ringtap_writer *writer) {
  ringtap_record_execution_start(writer, "k", 5);
  ringtap_reset_metrics(writer, NULL);
  ringtap_reset_all_metrics(writer);
  ringtap_record_execution_end(writer, "k", 7, false);
  ringtap_record_memory_allocation(writer, "\xff", 100);
  ringtap_record_memory_deallocation(writer, "\xff", 30);
  ringtap_record_message_processed(writer, "k", 3);

  ringtap_kernel *kernel = ringtap_kernel_open(writer, "k");
  ringtap_execution execution = ringtap_kernel_start(kernel);
  ringtap_execution_finish(&execution, true);
  ringtap_execution_finish(&execution, true);
  ringtap_kernel_record(kernel, 9, true);
  ringtap_kernel_record_allocation(kernel, 10);
  ringtap_kernel_record_deallocation(kernel, 5);
  ringtap_kernel_record_message(kernel, 4);

  ringtap_mark(writer, NULL);
  ringtap_record_value(writer, "\xff", 0.5);
  ringtap_set_thread_name(writer, "a name that is longer than thirty-two bytes");
  assert(ringtap_prepare_thread(writer) == (writer != NULL));
  execution = ringtap_execution_start(writer, "k");
  ringtap_execution_finish(&execution, true);
  ringtap_span_finish(ringtap_kernel_span_start(writer, "k", NULL, NULL), RINGTAP_SPAN_OK, NULL);

  ringtap_span *span = ringtap_span_start_for(writer, "req-1", "span", NULL);
  ringtap_span_set_kind(span, RINGTAP_KIND_CONSUMER);
  ringtap_span_set_times(span, 1, ringtap_now_unix_ns(writer));
  ringtap_attribute attributes[] = {{"on", RINGTAP_TYPE_BOOL, NULL, 1, 0}, {"f", RINGTAP_TYPE_FLOAT, NULL, 0, 0.5}};
  ringtap_span_record_event(span, "event", attributes, 2);
  ringtap_span_record_kernel_execution(span, kernel, 1, 0, &(ringtap_performance){.occupancy = 0.25});
  ringtap_span_finish(span, RINGTAP_SPAN_CANCELLED, "stop");
  ringtap_kernel_close(kernel);
  return ringtap_aggregated_metrics(writer);
}

int main(void) {
  assert(use(NULL).executions == 0 && ringtap_emit(NULL, 0, &X, 1) == RINGTAP_DISABLED);
  assert(ringtap_spsc_emit_batch(NULL, NULL, 0) == RINGTAP_DISABLED && ringtap_dropped(NULL) == 0);
  ringtap_span_finish(NULL, 0, NULL);
  ringtap_close(NULL);
  assert(!ringtap_scope_start(NULL, "k").is_running);
  ringtap_scope_end(NULL);
  assert(!ringtap_context_to_traceparent(ringtap_context_from_traceparent("bad")).text[0]);

  ringtap_name name;
  assert(ringtap_name_init(&name, "thirty-two bytes is one too many") == RINGTAP_ERROR_INVALID);
  assert(strstr(ringtap_last_error(), "at most 31 bytes") && ringtap_name_init(&name, "y") == RINGTAP_OK);

  ringtap_writer *writer, *second;
  assert(ringtap_open(&writer, 0, &(ringtap_setting){"size", "1"}, 1) == RINGTAP_ERROR_INVALID && !writer);
  assert(strstr(ringtap_last_error(), "size") && ringtap_open(NULL, 0, NULL, 0) == RINGTAP_ERROR_INVALID);
  ringtap_setting shared = {"name", "shared"};
  assert(ringtap_open(&writer, RINGTAP_SPANS, &shared, 1) == RINGTAP_OK);
  assert(ringtap_open(&second, RINGTAP_KERNELS, &shared, 1) == RINGTAP_ERROR_IN_USE);
  assert(ringtap_emit(writer, 0, NULL, 1) == RINGTAP_ERROR_INVALID);
  ringtap_metrics all = use(writer);
  assert(all.executions == 6 && all.failed == 1 && all.bytes_in_use == 75 && all.message_bytes == 7);
  ringtap_close(writer);

  // It is never closed: a normal exit is a clean end.
  static ringtap_spsc *own;
  assert(ringtap_spsc_open(&own, (ringtap_setting[]){{"name", "own"}, {"capacity", "16"}}, 2) == RINGTAP_OK);
  for (uint32_t category = RINGTAP_MEMORY; category <= RINGTAP_CUSTOM; category++) {
    assert(ringtap_spsc_emit(own, category, &name, UINT64_MAX - category) == RINGTAP_OK);
  }
  ringtap_event too_many[8] = {{0}};
  assert(ringtap_spsc_emit_batch(own, too_many, 8) == RINGTAP_DROPPED && ringtap_spsc_dropped(own) == 8);
}
