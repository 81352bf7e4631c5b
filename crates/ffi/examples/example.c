#include <ringtap.h>
#include <stdio.h>

RINGTAP_DEFINE_NAME(TX_BYTES, "tx_bytes");

int main(void) {
  ringtap_writer *writer;
  ringtap_setting settings[] = {{"name", "c"}, {"mode", "overwrite"}};
  if (ringtap_open(&writer, RINGTAP_SPANS, settings, 2) < 0) {
    // The handle is null, and so disabled: the program goes on without telemetry.
    fprintf(stderr, "no telemetry: %s\n", ringtap_last_error());
  }

  ringtap_emit(writer, RINGTAP_TRANSFER, &TX_BYTES, 4096);
  ringtap_event together[] = {{RINGTAP_TRANSFER, TX_BYTES, 0, 1}, {RINGTAP_TRANSFER, TX_BYTES, 0, 2}};
  ringtap_emit_batch(writer, together, 2);

  ringtap_record_execution_start(writer, "matmul", 1000);
  ringtap_record_execution_end(writer, "matmul", 42200, true);

  ringtap_kernel *matmul = ringtap_kernel_open(writer, "matmul");
  ringtap_span *span = ringtap_span_start(writer, "prefill", "gpu0", NULL);
  ringtap_attribute tokens = {.key = "tokens", .type = RINGTAP_TYPE_INTEGER, .integer = 512};
  ringtap_span_set_attribute(span, tokens);
  ringtap_span_record_kernel_execution(span, matmul, 800, 0, NULL);
  ringtap_span_finish(span, RINGTAP_SPAN_OK, NULL);

  printf("mean: %.0f ns\n", ringtap_kernel_metrics(writer, "matmul").mean_ns);
  ringtap_kernel_close(matmul);
  ringtap_close(writer);
}
