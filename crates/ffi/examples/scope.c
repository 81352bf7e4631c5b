#include <ringtap.h>

static double train_step(int step) {
  RINGTAP_SCOPE("train_step");
  return 1.0 / step;
}

int main(void) {
  ringtap_set_thread_name(ringtap_global(), "trainer");
  for (int step = 1; step <= 4; step++) {
    ringtap_record_value(ringtap_global(), "loss", train_step(step));
  }
  ringtap_mark(ringtap_global(), "epoch done");
}
