#include <cstdlib>
#include <iostream>
#include <ringtap.hpp>

int main() {
  const ringtap::Writer writer(RINGTAP_SPANS, {{"name", "cpp"}});
  const ringtap::Kernel matmul = writer.kernel("matmul");

  auto span = writer.span("launch", "gpu0", ringtap_context_from_traceparent(std::getenv("TRACEPARENT")));
  span.set_attribute("model", "7b");
  writer.emit(RINGTAP_TRANSFER, ringtap::name("tx_bytes"), 4096);
  matmul.record(std::chrono::microseconds(41));
  try {
    const auto timed = matmul.start();
    throw std::runtime_error("out of memory");  // The guard counts a failure.
  } catch (const std::runtime_error& error) {
    span.record_event("retry", {ringtap::attribute("cause", error.what())});
  }
  std::cout << span.traceparent() << '\n';
}
