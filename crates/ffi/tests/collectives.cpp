// Every call for collectives, through the C++ guards and through null handles.
#include <ringtap.hpp>

int main() {
  ringtap_group *none = ringtap_group_open(nullptr, nullptr, 0, 2, nullptr);
  ringtap_collective_finish(ringtap_group_collective(none, nullptr, 0), true);
  ringtap_collective_finish_unobserved(ringtap_group_send(none, 0, 0));
  ringtap_group_close(none);
  ringtap::Group().receive(0, 0).finish(false);

  // A group and a collective both outlive the handle that they came from.
  const ringtap::Group pair = ringtap::Writer(RINGTAP_KERNELS, {{"name", "ring"}}).group("pair", 1, {4, 6});
  { const auto entered = pair.collective("all_reduce", 8); }
  try {
    const auto entered = pair.collective("broadcast", 16);
    throw std::runtime_error("connection reset");
  } catch (const std::runtime_error &) {
  }
  auto sent = pair.send(0, 32);
  auto moved = std::move(sent);
  moved.finish_unobserved();
  moved.finish(false);
  pair.receive(0, 64).finish(false);
  pair.receive(RINGTAP_ANY_PEER, 128).finish(true);

  auto barrier = ringtap::Writer(RINGTAP_KERNELS, {{"name", "sized"}}).group_of_size("world", 5, 512).collective("barrier", 0);
  barrier.finish(true);
}
