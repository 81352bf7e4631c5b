// For each line of input, times COUNT emits, of the kind that it names, and prints the nanoseconds of one.
#include <ringtap.h>
#include <stdio.h>
#include <time.h>

#define COUNT 65528
RINGTAP_DEFINE_NAME(NAME, "agent_tx_bytes");

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
  ringtap_writer *shared;
  ringtap_spsc *own;
  assert(ringtap_open(&shared, RINGTAP_EVENTS, &(ringtap_setting){"name", "c-mpsc"}, 1) == RINGTAP_OK);
  assert(ringtap_spsc_open(&own, &(ringtap_setting){"name", "c-spsc"}, 1) == RINGTAP_OK);
  setlinebuf(stdout);
  puts("0");
  for (char line[16]; fgets(line, sizeof line, stdin);) {
    double start = now_ns();
    if (line[0] == 'm') {
      for (uint64_t at = 0; at < COUNT; at++) assert(ringtap_emit(shared, RINGTAP_TRANSFER, &NAME, at) == RINGTAP_OK);
    } else {
      for (uint64_t at = 0; at < COUNT; at++) assert(ringtap_spsc_emit(own, RINGTAP_TRANSFER, &NAME, at) == RINGTAP_OK);
    }
    printf("%f\n", (now_ns() - start) / COUNT);
  }
}
