// ringtap's writer, for C11 and C++. Generated from crates/ffi by `UPDATE=1 cargo test -p ringtap-ffi`.
//
// Handles. A null handle is a disabled one: every call takes it, and does nothing.
// Errors. A negative ringtap_status is an error, and ringtap_last_error() says why. No call unwinds.
// Text. Strings end in NUL and should be UTF-8; other bytes are kept as escapes. Null is "".
// Threads. Any threads may share a ringtap_writer or a ringtap_kernel. One thread at a time may use
//   a ringtap_spsc, a ringtap_span or a ringtap_execution, and it may hand it to another. Nobody may
//   be using a handle while it is closed. A kernel or a span keeps its ring open by itself.
// Fork. In a child, inherited handles discard what they are given. It may open its own.
// Signals. Opening and closing put off this thread's signals and cancellation until they return.
//   No call needs more than 16 KiB of stack.

#ifndef RINGTAP_H
#define RINGTAP_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version in the header of every ring that ringtap writes.
#define RINGTAP_TELEMETRY_VERSION 2

// The categories.
#define RINGTAP_MEMORY 0

#define RINGTAP_TRANSFER 1

#define RINGTAP_CONNECTION 2

#define RINGTAP_BACKEND 3

#define RINGTAP_ERROR 4

#define RINGTAP_PERFORMANCE 5

#define RINGTAP_SYSTEM 6

#define RINGTAP_CUSTOM 7

// A ring of events alone.
#define RINGTAP_EVENTS 0

// A ring with kernel totals too.
#define RINGTAP_KERNELS 1

// A ring with kernel totals and spans too.
#define RINGTAP_SPANS 3

// A span's kinds.
#define RINGTAP_KIND_INTERNAL 0

#define RINGTAP_KIND_SERVER 1

#define RINGTAP_KIND_CLIENT 2

#define RINGTAP_KIND_PRODUCER 3

#define RINGTAP_KIND_CONSUMER 4

// How a span may end.
#define RINGTAP_SPAN_OK 0

#define RINGTAP_SPAN_ERROR 1

#define RINGTAP_SPAN_TIMEOUT 2

#define RINGTAP_SPAN_CANCELLED 3

// An attribute's types.
#define RINGTAP_TYPE_TEXT 0

#define RINGTAP_TYPE_INTEGER 1

#define RINGTAP_TYPE_FLOAT 2

#define RINGTAP_TYPE_BOOL 3

// What became of a call. Errors are negative.
typedef enum ringtap_status {
  // Done. An event or a batch is in the ring.
  RINGTAP_OK = 0,
  // There was no room, and the ring counts the loss.
  RINGTAP_DROPPED = 1,
  // The handle is null or disabled.
  RINGTAP_DISABLED = 2,
  // An argument, a setting or a RINGTAP_* variable can't be used.
  RINGTAP_ERROR_INVALID = -1,
  // A live writer, or a file that is not a ring of ours, has the name.
  RINGTAP_ERROR_IN_USE = -2,
  // The directory is over its budget or not to be trusted, or the system refused.
  RINGTAP_ERROR_SYSTEM = -3,
  // A fault in ringtap.
  RINGTAP_ERROR_INTERNAL = -4,
} ringtap_status;

// One kernel's handle, which records without lock or allocation.
typedef struct ringtap_kernel ringtap_kernel;

// An open span.
typedef struct ringtap_span ringtap_span;

// A ring with one writer, which is the fastest.
typedef struct ringtap_spsc ringtap_spsc;

// A ring that threads share.
typedef struct ringtap_writer ringtap_writer;

// An event's name: 1 to 31 bytes, then zeroes. Make it with RINGTAP_DEFINE_NAME or ringtap_name_init.
typedef struct ringtap_name {
  char bytes[32];
} ringtap_name;

// A string that ends in NUL, or null.
typedef const char *ringtap_text;

// Overrides a RINGTAP_* variable. The key is its name without the prefix, such as "capacity" or
// "mode", or else "path".
typedef struct ringtap_setting {
  ringtap_text key;
  ringtap_text value;
} ringtap_setting;

// One row of a batch.
typedef struct ringtap_event {
  uint32_t category;
  struct ringtap_name name;
  // Set it to 0.
  uint32_t reserved;
  uint64_t value;
} ringtap_event;

// One kernel's figures, or all kernels', since their last reset.
typedef struct ringtap_metrics {
  uint64_t executions;
  uint64_t succeeded;
  uint64_t failed;
  uint64_t in_flight;
  double success_rate;
  double failure_rate;
  uint64_t total_ns;
  double mean_ns;
  uint64_t min_ns;
  uint64_t max_ns;
  uint64_t p50_ns;
  uint64_t p90_ns;
  uint64_t p99_ns;
  uint64_t p999_ns;
  uint64_t bytes_allocated;
  uint64_t bytes_freed;
  uint64_t bytes_in_use;
  uint64_t peak_bytes;
  double bytes_per_execution;
  uint64_t messages;
  uint64_t message_bytes;
  double messages_per_second;
  uint64_t anomalies;
  uint64_t resets;
  uint64_t taken_at_unix_ns;
} ringtap_metrics;

// An execution in flight. Finish it once, while its kernel's handle is open.
typedef struct ringtap_execution {
  uint64_t opaque[4];
  bool is_running;
} ringtap_execution;

// What a child needs of its parent. All zeroes is none.
typedef struct ringtap_context {
  uint64_t trace_id_high;
  uint64_t trace_id_low;
  uint64_t span_id;
  bool sampled;
} ringtap_context;

// A W3C traceparent header, with its NUL.
typedef struct ringtap_traceparent {
  char text[56];
} ringtap_traceparent;

// `type` says which field has the value. A bool is in `integer`.
typedef struct ringtap_attribute {
  ringtap_text key;
  uint32_t type;
  ringtap_text text;
  int64_t integer;
  double real;
} ringtap_attribute;

// What a profiler knows of one execution. Leave at 0 what it doesn't.
typedef struct ringtap_performance {
  double operations_per_second;
  // From 0 to 1.
  double occupancy;
  // From 0 to 1.
  double cache_hit_rate;
  // Instructions a second.
  double instruction_throughput;
  // Bytes a second.
  double memory_bandwidth;
} ringtap_performance;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last error, which is good until its next. Never null.
const char *ringtap_last_error(void);

// Checks `text` and copies it. It is never cut.
enum ringtap_status ringtap_name_init(struct ringtap_name *name, ringtap_text text);

// Creates a ring as the environment and then the settings describe it. `contents` is
// RINGTAP_EVENTS, RINGTAP_KERNELS or RINGTAP_SPANS. After an error `*out` is null, and so disabled.
enum ringtap_status ringtap_open(struct ringtap_writer **out,
                                 uint32_t contents,
                                 const struct ringtap_setting *settings,
                                 size_t count);

// Frees the handle. A normal exit is a clean end without this.
void ringtap_close(struct ringtap_writer *writer);

// Writes one event. It never blocks, allocates or makes a system call.
enum ringtap_status ringtap_emit(const struct ringtap_writer *writer,
                                 uint32_t category,
                                 const struct ringtap_name *name,
                                 uint64_t value);

// Writes events that arrive together or not at all.
enum ringtap_status ringtap_emit_batch(const struct ringtap_writer *writer,
                                       const struct ringtap_event *events,
                                       size_t count);

// How many events have been dropped.
uint64_t ringtap_dropped(const struct ringtap_writer *writer);

// As ringtap_open, for a ring of events with one writer.
enum ringtap_status ringtap_spsc_open(struct ringtap_spsc **out,
                                      const struct ringtap_setting *settings,
                                      size_t count);

// As ringtap_close.
void ringtap_spsc_close(struct ringtap_spsc *writer);

// As ringtap_emit.
enum ringtap_status ringtap_spsc_emit(struct ringtap_spsc *writer,
                                      uint32_t category,
                                      const struct ringtap_name *name,
                                      uint64_t value);

// As ringtap_emit_batch.
enum ringtap_status ringtap_spsc_emit_batch(struct ringtap_spsc *writer,
                                            const struct ringtap_event *events,
                                            size_t count);

// As ringtap_dropped.
uint64_t ringtap_spsc_dropped(const struct ringtap_spsc *writer);

// Marks every open ring as having ended cleanly. Call it before _exit or exec. It is
// async-signal-safe.
void ringtap_mark_clean_exit(void);

// As ringtap_mark_clean_exit, and records the code that you are about to pass to _exit. It is
// async-signal-safe.
void ringtap_mark_exit(int code);

// Records the error that is about to end the process, as from a std::terminate handler. Text past
// 3,064 bytes is cut. It is async-signal-safe if the text is UTF-8.
void ringtap_record_exception(ringtap_text text);

// An execution began. Timestamps are nanoseconds on any one clock for each kernel.
void ringtap_record_execution_start(const struct ringtap_writer *writer,
                                    ringtap_text kernel_id,
                                    uint64_t timestamp_ns);

// It ended. It pairs with this thread's oldest start, or else with the oldest of all.
void ringtap_record_execution_end(const struct ringtap_writer *writer,
                                  ringtap_text kernel_id,
                                  uint64_t timestamp_ns,
                                  bool success);

void ringtap_record_memory_allocation(const struct ringtap_writer *writer,
                                      ringtap_text kernel_id,
                                      uint64_t bytes);

void ringtap_record_memory_deallocation(const struct ringtap_writer *writer,
                                        ringtap_text kernel_id,
                                        uint64_t bytes);

void ringtap_record_message_processed(const struct ringtap_writer *writer,
                                      ringtap_text kernel_id,
                                      uint64_t bytes);

// An unknown kernel's are zero.
struct ringtap_metrics ringtap_kernel_metrics(const struct ringtap_writer *writer,
                                              ringtap_text kernel_id);

struct ringtap_metrics ringtap_aggregated_metrics(const struct ringtap_writer *writer);

// Starts again from zero, but for executions in flight and memory still held.
void ringtap_reset_metrics(const struct ringtap_writer *writer, ringtap_text kernel_id);

void ringtap_reset_all_metrics(const struct ringtap_writer *writer);

// Looks a kernel up once, for hot code.
struct ringtap_kernel *ringtap_kernel_open(const struct ringtap_writer *writer,
                                           ringtap_text kernel_id);

void ringtap_kernel_close(struct ringtap_kernel *kernel);

// Records an execution that has ended, as a device timer measured it.
void ringtap_kernel_record(const struct ringtap_kernel *kernel, uint64_t duration_ns, bool success);

void ringtap_kernel_record_allocation(const struct ringtap_kernel *kernel, uint64_t bytes);

void ringtap_kernel_record_deallocation(const struct ringtap_kernel *kernel, uint64_t bytes);

void ringtap_kernel_record_message(const struct ringtap_kernel *kernel, uint64_t bytes);

// Times an execution from now until ringtap_execution_finish.
struct ringtap_execution ringtap_kernel_start(const struct ringtap_kernel *kernel);

// Records it. A second call does nothing.
void ringtap_execution_finish(struct ringtap_execution *execution, bool success);

// Reads a W3C traceparent header. An invalid one gives no context, and so starts a new trace.
struct ringtap_context ringtap_context_from_traceparent(ringtap_text header);

// Its traceparent header, or "" for no context.
struct ringtap_traceparent ringtap_context_to_traceparent(struct ringtap_context context);

// Starts a span under `parent`, or with a null or empty one a new trace. Finishing it frees it.
struct ringtap_span *ringtap_span_start(const struct ringtap_writer *writer,
                                        ringtap_text name,
                                        ringtap_text device_id,
                                        const struct ringtap_context *parent);

// Starts a span in the trace of every process that has this correlation id.
struct ringtap_span *ringtap_span_start_for(const struct ringtap_writer *writer,
                                            ringtap_text correlation_id,
                                            ringtap_text name,
                                            ringtap_text device_id);

// The clock of ringtap_span_set_times.
uint64_t ringtap_now_unix_ns(const struct ringtap_writer *writer);

// A span with no parent on a disabled writer has no context, so its traceparent is "".
struct ringtap_context ringtap_span_context(const struct ringtap_span *span);

void ringtap_span_set_kind(struct ringtap_span *span, uint32_t kind);

void ringtap_span_set_attribute(struct ringtap_span *span, struct ringtap_attribute attribute);

// Replaces both its times, as with a device timer's.
void ringtap_span_set_times(struct ringtap_span *span,
                            uint64_t start_unix_ns,
                            uint64_t end_unix_ns);

void ringtap_span_record_event(struct ringtap_span *span,
                               ringtap_text name,
                               const struct ringtap_attribute *attributes,
                               size_t count);

// Records a kernel's execution as an event, and in that kernel's totals. `performance` may be null.
void ringtap_span_record_kernel_execution(struct ringtap_span *span,
                                          const struct ringtap_kernel *kernel,
                                          uint64_t duration_ns,
                                          uint64_t memory_bytes,
                                          const struct ringtap_performance *performance);

// Ends it and frees it. `message` may be null.
void ringtap_span_finish(struct ringtap_span *span, uint32_t status, ringtap_text message);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RINGTAP_H */

#ifndef RINGTAP_DEFINE_NAME
// Defines a static ringtap_name from a literal, which is checked at compile time.
#define RINGTAP_DEFINE_NAME(variable, text)                                                  \
  static_assert(sizeof(text) >= 2 && sizeof(text) <= 32, "an event name is 1 to 31 bytes"); \
  static const ringtap_name variable = {text}

static_assert(sizeof(ringtap_event) == 48, "an event is a version 2 slot");
static_assert(offsetof(ringtap_event, category) == 0, "an event is a version 2 slot");
static_assert(offsetof(ringtap_event, name) == 4, "an event is a version 2 slot");
static_assert(offsetof(ringtap_event, value) == 40, "an event is a version 2 slot");
#endif
