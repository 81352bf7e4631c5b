// ringtap for C++17: RAII classes and scope guards that wrap ringtap.h. That header's rules for
// threads apply here too.
//
// Only opening a ring and creating an event's name can throw. A default-constructed Writer,
// SpscWriter, Kernel, Group, Device or Launch is disabled.
#ifndef RINGTAP_HPP
#define RINGTAP_HPP

#include <chrono>
#include <exception>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ringtap.h"

namespace ringtap {

// The exception for a negative ringtap_status.
class Error : public std::runtime_error {
 public:
  explicit Error(ringtap_status code) : std::runtime_error(ringtap_last_error()), status(code) {}
  ringtap_status status;
};

using Settings = std::initializer_list<ringtap_setting>;

namespace detail {
inline void check(ringtap_status status) {
  if (status < 0) throw Error(status);
}

template <auto close>
struct Closer {
  template <class T>
  void operator()(T* handle) const noexcept { close(handle); }
};

// Each source file has its own sites. A static variable in an inline function would be shared by
// files that number their scopes differently, and by libraries that have different rings.
namespace {
template <int number>
ringtap_call_site call_site{};
}  // namespace
}  // namespace detail

// Creates an event's name from a string literal, whose length is checked at compile time.
template <std::size_t N>
constexpr ringtap_name name(const char (&text)[N]) {
  static_assert(N >= 2 && N <= 32, "an event name is 1 to 31 bytes");
  ringtap_name made{};
  for (std::size_t at = 0; at + 1 < N && text[at]; ++at) made.bytes[at] = text[at];
  return made;
}

// Creates an event's name at run time. Throws Error if the text is not a valid name.
inline ringtap_name name(const std::string& text) {
  ringtap_name made{};
  detail::check(ringtap_name_init(&made, text.c_str()));
  return made;
}

// Creates an attribute. It points to the key and to any text, so those must outlive it. Cast an
// unsigned 64-bit value to int64_t first, because it might not fit.
template <class T>
ringtap_attribute attribute(const char* key, const T& value) noexcept {
  if constexpr (std::is_same_v<T, bool>) return {key, RINGTAP_TYPE_BOOL, nullptr, value, 0};
  else if constexpr (std::is_integral_v<T>) {
    static_assert(std::is_signed_v<T> || sizeof(T) < 8, "cast it to int64_t");
    return {key, RINGTAP_TYPE_INTEGER, nullptr, value, 0};
  } else if constexpr (std::is_floating_point_v<T>) return {key, RINGTAP_TYPE_FLOAT, nullptr, 0, value};
  else if constexpr (std::is_same_v<T, std::string>) return {key, RINGTAP_TYPE_TEXT, value.c_str(), 0, 0};
  else return {key, RINGTAP_TYPE_TEXT, value, 0, 0};
}

// A guard that times a scope as one execution of a kernel. Leaving the scope by an exception counts
// as a failure. The Kernel or the Writer that started it must outlive the guard.
class [[nodiscard]] Execution {
 public:
  explicit Execution(const ringtap_kernel* kernel) noexcept : execution_(ringtap_kernel_start(kernel)) {}
  explicit Execution(ringtap_execution started) noexcept : execution_(started) {}
  Execution(Execution&& other) noexcept : execution_(std::exchange(other.execution_, {})), exceptions_(other.exceptions_) {}
  ~Execution() { finish(std::uncaught_exceptions() <= exceptions_); }
  void finish(bool success) noexcept { ringtap_execution_finish(&execution_, success); }

 private:
  ringtap_execution execution_;
  int exceptions_ = std::uncaught_exceptions();
};

// Times the rest of the enclosing block as one execution of a kernel, in the process-wide ring.
// Leaving the block by an exception counts as a failure. The id must be a string literal, and is
// looked up only once. For any other id, use ringtap::global().time(id).
#define RINGTAP_SCOPE(kernel_id) RINGTAP_SCOPE_EXPAND_(kernel_id, __COUNTER__)
#define RINGTAP_SCOPE_EXPAND_(kernel_id, number) RINGTAP_SCOPE_DECLARE_(kernel_id, number)
#define RINGTAP_SCOPE_DECLARE_(kernel_id, number)    \
  const ::ringtap::Execution ringtap_scope_##number( \
      ::ringtap_scope_start(&::ringtap::detail::call_site<number>, "" kernel_id))

// A handle to one kernel, from Writer::kernel.
class Kernel {
 public:
  Kernel() = default;
  explicit Kernel(ringtap_kernel* handle) noexcept : handle_(handle) {}
  const ringtap_kernel* get() const noexcept { return handle_.get(); }
  Execution start() const& noexcept { return Execution(get()); }
  Execution start() const&& = delete;
  void record(std::chrono::nanoseconds duration, bool success = true) const noexcept {
    ringtap_kernel_record(get(), duration.count() < 0 ? 0 : static_cast<uint64_t>(duration.count()), success);
  }
  void record_allocation(uint64_t bytes) const noexcept { ringtap_kernel_record_allocation(get(), bytes); }
  void record_deallocation(uint64_t bytes) const noexcept { ringtap_kernel_record_deallocation(get(), bytes); }
  void record_message(uint64_t bytes) const noexcept { ringtap_kernel_record_message(get(), bytes); }

 private:
  std::unique_ptr<ringtap_kernel, detail::Closer<ringtap_kernel_close>> handle_;
};

// A guard that finishes a span when its scope ends. Leaving the scope by an exception gives the
// span the status RINGTAP_SPAN_ERROR.
class [[nodiscard]] Span {
 public:
  explicit Span(ringtap_span* handle) noexcept : handle_(handle) {}
  Span(Span&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)), exceptions_(other.exceptions_) {}
  ~Span() { std::uncaught_exceptions() > exceptions_ ? finish(RINGTAP_SPAN_ERROR, "exception") : finish(); }
  ringtap_span* get() const noexcept { return handle_; }
  ringtap_context context() const noexcept { return ringtap_span_context(handle_); }
  std::string traceparent() const { return ringtap_context_to_traceparent(context()).text; }
  template <class T>
  void set_attribute(const char* key, const T& value) noexcept { ringtap_span_set_attribute(handle_, attribute(key, value)); }
  void record_event(const char* name, std::initializer_list<ringtap_attribute> attributes = {}) noexcept {
    ringtap_span_record_event(handle_, name, attributes.begin(), attributes.size());
  }
  void finish(uint32_t status = RINGTAP_SPAN_OK, const char* message = nullptr) noexcept {
    ringtap_span_finish(std::exchange(handle_, nullptr), status, message);
  }

 private:
  ringtap_span* handle_;
  int exceptions_ = std::uncaught_exceptions();
};

// A guard that ends a collective when its scope ends. Leaving the scope by an exception counts as a
// failure. For an asynchronous call, move the guard to wherever the call completes.
class [[nodiscard]] Collective {
 public:
  explicit Collective(ringtap_collective* handle) noexcept : handle_(handle) {}
  Collective(Collective&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)), exceptions_(other.exceptions_) {}
  ~Collective() { finish(std::uncaught_exceptions() <= exceptions_); }
  void finish(bool success) noexcept { ringtap_collective_finish(std::exchange(handle_, nullptr), success); }
  void finish_unobserved() noexcept { ringtap_collective_finish_unobserved(std::exchange(handle_, nullptr)); }

 private:
  ringtap_collective* handle_;
  int exceptions_ = std::uncaught_exceptions();
};

// A group of ranks, such as an MPI communicator, from Writer::group.
class Group {
 public:
  Group() = default;
  explicit Group(ringtap_group* handle) noexcept : handle_(handle) {}
  const ringtap_group* get() const noexcept { return handle_.get(); }
  Collective collective(const char* operation, uint64_t bytes) const noexcept {
    return Collective(ringtap_group_collective(get(), operation, bytes));
  }
  Collective send(uint32_t peer, uint64_t bytes) const noexcept { return Collective(ringtap_group_send(get(), peer, bytes)); }
  Collective receive(uint32_t peer, uint64_t bytes) const noexcept { return Collective(ringtap_group_receive(get(), peer, bytes)); }

 private:
  std::unique_ptr<ringtap_group, detail::Closer<ringtap_group_close>> handle_;
};

// An execution that has been launched on a Device. Move it to wherever you learn of its end.
// Destroying it before then ends the execution as unobserved.
class [[nodiscard]] Launch {
 public:
  Launch() = default;
  explicit Launch(ringtap_launch* handle) noexcept : handle_(handle) {}
  void running() noexcept { ringtap_launch_running(handle_.get()); }
  void running_since(uint64_t start_ns) noexcept { ringtap_launch_running_since(handle_.get(), start_ns); }
  void finish(bool success) noexcept { ringtap_launch_finish(handle_.release(), success); }
  void finish_between(uint64_t start_ns, uint64_t end_ns, bool success) noexcept {
    ringtap_launch_finish_between(handle_.release(), start_ns, end_ns, success);
  }
  void finish_unobserved() noexcept { handle_.reset(); }
  void refuse() noexcept { ringtap_launch_refuse(handle_.release()); }

 private:
  std::unique_ptr<ringtap_launch, detail::Closer<ringtap_launch_finish_unobserved>> handle_;
};

// A device that runs work asynchronously, such as a GPU, from Writer::device.
class Device {
 public:
  Device() = default;
  explicit Device(ringtap_device* handle) noexcept : handle_(handle) {}
  const ringtap_device* get() const noexcept { return handle_.get(); }
  Launch launch(uint32_t stream, const char* kernel_id) const noexcept {
    return Launch(ringtap_device_launch(get(), stream, kernel_id));
  }
  Launch copy(uint32_t stream, uint32_t direction, uint64_t bytes) const noexcept {
    return Launch(ringtap_device_copy(get(), stream, direction, bytes));
  }
  Launch fill(uint32_t stream, uint64_t bytes) const noexcept { return Launch(ringtap_device_fill(get(), stream, bytes)); }
  void record_allocation(uint64_t bytes) const noexcept { ringtap_device_record_allocation(get(), bytes); }
  void record_deallocation(uint64_t bytes) const noexcept { ringtap_device_record_deallocation(get(), bytes); }
  void align_clock(uint64_t device_now_ns) const noexcept { ringtap_device_align_clock(get(), device_now_ns); }
  void report_starts() const noexcept { ringtap_device_report_starts(get()); }

 private:
  std::unique_ptr<ringtap_device, detail::Closer<ringtap_device_close>> handle_;
};

namespace detail {
// The methods that Writer and GlobalWriter have in common. Self::get returns the handle.
template <class Self>
class WriterMethods {
 public:
  ringtap_status emit(uint32_t category, const ringtap_name& name, uint64_t value) const noexcept {
    return ringtap_emit(writer(), category, &name, value);
  }
  ringtap_status emit_batch(std::initializer_list<ringtap_event> events) const noexcept {
    return ringtap_emit_batch(writer(), events.begin(), events.size());
  }
  Kernel kernel(const char* id) const noexcept { return Kernel(ringtap_kernel_open(writer(), id)); }
  Execution time(const char* kernel_id) const& noexcept { return Execution(ringtap_execution_start(writer(), kernel_id)); }
  Execution time(const char* kernel_id) const&& = delete;
  Execution time(const std::string& kernel_id) const& noexcept { return time(kernel_id.c_str()); }
  Execution time(const std::string& kernel_id) const&& = delete;
  void mark(const char* name) const noexcept { ringtap_mark(writer(), name); }
  void record_value(const char* name, double value) const noexcept { ringtap_record_value(writer(), name, value); }
  Span span(const char* name, const char* device_id = "", ringtap_context parent = {}) const noexcept {
    return Span(ringtap_span_start(writer(), name, device_id, &parent));
  }
  Span kernel_span(const char* name, const char* device_id = "", ringtap_context parent = {}) const noexcept {
    return Span(ringtap_kernel_span_start(writer(), name, device_id, &parent));
  }
  Group group(const char* name, uint32_t rank, const std::vector<uint32_t>& members) const noexcept {
    return Group(ringtap_group_open(writer(), name, rank, static_cast<uint32_t>(members.size()), members.data()));
  }
  Group group_of_size(const char* name, uint32_t rank, uint32_t size) const noexcept {
    return Group(ringtap_group_open(writer(), name, rank, size, nullptr));
  }
  Device device(const char* name) const noexcept { return Device(ringtap_device_open(writer(), name)); }
  bool prepare_thread() const noexcept { return ringtap_prepare_thread(writer()); }
  void set_thread_name(const char* name) const noexcept { ringtap_set_thread_name(writer(), name); }

 private:
  const ringtap_writer* writer() const noexcept { return static_cast<const Self*>(this)->get(); }
};
}  // namespace detail

// A writer that any number of threads may share. To record kernels or traces by their ids, pass
// get() to the functions in ringtap.h.
class Writer : public detail::WriterMethods<Writer> {
 public:
  Writer() = default;
  explicit Writer(uint32_t contents, Settings settings = {}) {
    ringtap_writer* handle;
    detail::check(ringtap_open(&handle, contents, settings.begin(), settings.size()));
    handle_.reset(handle);
  }
  const ringtap_writer* get() const noexcept { return handle_.get(); }

 private:
  std::unique_ptr<ringtap_writer, detail::Closer<ringtap_close>> handle_;
};

// The writer of the process-wide ring, with the same methods as a Writer. Each call finds the ring
// again, so in a forked child it records in the child's ring.
class GlobalWriter : public detail::WriterMethods<GlobalWriter> {
 public:
  const ringtap_writer* get() const noexcept { return ringtap_global(); }
};

inline const GlobalWriter& global() noexcept {
  static constexpr GlobalWriter writer{};
  return writer;
}

// A single-producer writer, which only one thread at a time may use.
class SpscWriter {
 public:
  SpscWriter() = default;
  explicit SpscWriter(Settings settings) {
    ringtap_spsc* handle;
    detail::check(ringtap_spsc_open(&handle, settings.begin(), settings.size()));
    handle_.reset(handle);
  }
  ringtap_spsc* get() noexcept { return handle_.get(); }
  ringtap_status emit(uint32_t category, const ringtap_name& name, uint64_t value) noexcept {
    return ringtap_spsc_emit(get(), category, &name, value);
  }
  ringtap_status emit_batch(std::initializer_list<ringtap_event> events) noexcept {
    return ringtap_spsc_emit_batch(get(), events.begin(), events.size());
  }

 private:
  std::unique_ptr<ringtap_spsc, detail::Closer<ringtap_spsc_close>> handle_;
};

}  // namespace ringtap

#endif
