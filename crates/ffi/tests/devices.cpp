// Every call for devices, through the C++ guards and through null handles.
#include <cassert>
#include <ringtap.hpp>
#include <thread>

int main() {
  assert(ringtap_device_open(nullptr, nullptr) == nullptr);
  const ringtap::Device none;
  none.align_clock(1);
  none.report_starts();
  none.record_allocation(1);
  none.record_deallocation(1);
  auto nothing = none.launch(0, nullptr);
  nothing.running();
  nothing.running_since(1);
  nothing.finish_between(1, 2, true);

  // A device and a launch both outlive the handle that they came from.
  const ringtap::Device npu = ringtap::Writer(RINGTAP_KERNELS, {{"name", "ring"}}).device("npu:0");
  npu.report_starts();
  npu.record_allocation(100);
  npu.record_deallocation(30);
  for (uint32_t direction : {RINGTAP_HOST_TO_DEVICE, RINGTAP_DEVICE_TO_HOST, RINGTAP_DEVICE_TO_DEVICE,
                             RINGTAP_PEER_TO_PEER, RINGTAP_HOST_TO_HOST}) {
    npu.copy(1, direction, 64).finish_between(100, 800, true);
  }
  assert(ringtap_device_copy(npu.get(), 1, 5, 64) == nullptr);
  assert(std::string(ringtap_last_error()) == "5 is not the direction of a copy");
  npu.fill(2, 8).refuse();
  { const auto forgotten = npu.launch(0, "forgotten"); }

  ringtap::Launch kept = npu.launch(0, "replaced");
  kept = npu.launch(0, "moved");
  kept.running();
  std::thread([launch = std::move(kept)]() mutable { launch.finish(false); }).join();
  kept.finish(true);

  auto late = npu.launch(0, "late");
  npu.align_clock(0);
  std::this_thread::sleep_for(std::chrono::milliseconds(3));
  late.running_since(2000000);
  late.finish_unobserved();
}
