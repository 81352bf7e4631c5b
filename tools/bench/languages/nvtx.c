// For each line of input, times COUNT of the NVTX ranges that it names, and prints the nanoseconds of one.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define COUNT 20000
#define REPEAT(work) for (int at = 0; at < COUNT; at++) { work; }

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("model");
  nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "matmul");
  static char numbered[COUNT][16];
  REPEAT(snprintf(numbered[at], sizeof *numbered, "step %d", at));
  setlinebuf(stdout);
  puts("0");
  for (char line[16]; fgets(line, sizeof line, stdin);) {
    double start = now_ns();
    if (!strcmp(line, "text\n")) REPEAT(nvtxRangePushA("matmul"); nvtxRangePop());
    if (!strcmp(line, "registered\n")) REPEAT(nvtxDomainRangePushEx(domain, &event); nvtxDomainRangePop(domain));
    if (!strcmp(line, "numbered\n")) REPEAT(nvtxRangePushA(numbered[at]); nvtxRangePop());
    if (!strcmp(line, "started\n")) REPEAT(nvtxRangeEnd(nvtxRangeStartA("matmul")));
    printf("%f\n", (now_ns() - start) / COUNT);
  }
}
