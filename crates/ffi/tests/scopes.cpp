// The C++ guards and wrappers. tools/interop/test_c_scopes.py compiles this file twice, once with
// SECOND_FILE defined, and links the two.
#include <sys/wait.h>
#include <unistd.h>

#include <ringtap.hpp>

#ifdef SECOND_FILE
// This gives the scopes below other numbers than they have in the first file.
void shift_numbers() { RINGTAP_SCOPE("unused"); }
#endif

// Both files have this function, as if it came from a header.
__attribute__((always_inline)) inline void in_a_header(bool throws) {
  RINGTAP_SCOPE("outer"); RINGTAP_SCOPE("inner");
  if (throws) throw 1;
}

void call_from_second_file();

#ifdef SECOND_FILE
void call_from_second_file() { in_a_header(false); }
#else
struct Cleanup {
  ~Cleanup() { RINGTAP_SCOPE("cleanup"); }
};

template <class Writer>
void use_every_method(const Writer& writer) {
  assert(writer.prepare_thread());
  writer.set_thread_name("decoder");
  writer.mark("saved");
  writer.record_value("loss", 0.25);
  try {
    const auto timed = writer.time("layer" + std::to_string(0));
    const auto span = writer.kernel_span("request");
    writer.kernel_span("prefill", "gpu0", span.context()).finish();
    throw 1;
  } catch (int) {
  }
}

int main() {
  in_a_header(false);
  call_from_second_file();
  try {
    const Cleanup cleanup;
    in_a_header(true);
  } catch (int) {
  }
  use_every_method(ringtap::Writer(RINGTAP_SPANS, {{"name", "own"}}));

  const auto& kept = ringtap::global();
  if (fork() == 0) {
    use_every_method(kept);
    return 0;
  }
  int status;
  assert(wait(&status) > 0 && status == 0);
}
#endif
