#include <ringtap.h>

int main(void) {
  const ringtap_writer *writer = ringtap_global();
  ringtap_start_trace(writer, "request", "req-7", NULL, NULL, 0);

  // Any thread that knows the id can add to the trace.
  ringtap_context span = ringtap_start_span(writer, "req-7", "fetch", "", RINGTAP_KIND_CLIENT, NULL, 0);
  ringtap_record_event(writer, span, "retry", NULL, 0);
  ringtap_finish_span(writer, span, RINGTAP_SPAN_PARTIAL_FAILURE, "3 of 4 shards");

  ringtap_finish_trace(writer, "req-7", RINGTAP_SPAN_OK);
}
