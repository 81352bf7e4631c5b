#include <ringtap.h>

// This stands for a runtime's call that queues a kernel, and returns 0 on success. The runtime
// calls `done` later, on any thread, with the kernel's start and end on the device's clock.
static int enqueue(void (*done)(void *, uint64_t, uint64_t), void *data) {
  done(data, 1000000, 1000800);
  return 0;
}

static void on_done(void *launch, uint64_t start_ns, uint64_t end_ns) {
  ringtap_launch_finish_between(launch, start_ns, end_ns, true);
}

int main(void) {
  ringtap_device *npu = ringtap_device_open(ringtap_global(), "npu:0");
  ringtap_device_align_clock(npu, 1000000);  // What the device's clock reads now.
  ringtap_launch *launch = ringtap_device_launch(npu, 0, "matmul");
  if (enqueue(on_done, launch) != 0) ringtap_launch_refuse(launch);
  ringtap_device_close(npu);
}
