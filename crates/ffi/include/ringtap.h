// ringtap's writer, for C11 and C++. Generated from crates/ffi by `UPDATE=1 cargo test -p ringtap-ffi`.
//
// A ring is a memory-mapped file that this process writes and another process reads. A kernel is
// any named, timed piece of work, on a CPU or on a device. A span is one timed step of a trace.
// A lane is the part of a ring in which one thread records. RINGTAP_SCOPE, at the end of this file,
// is the quickest way to start.
//
// Handles. A null handle is a disabled handle. Every function accepts it, and records nothing.
// Errors. A negative ringtap_status is an error, and ringtap_last_error() returns its message. No
//   function unwinds.
// Text. Strings must end in NUL, and should be UTF-8. Other bytes are kept as escape sequences. A
//   null string is treated as "".
// Threads. Any number of threads may share a ringtap_writer, a ringtap_kernel, a ringtap_group or a
//   ringtap_device. Only one thread at a time may use a ringtap_spsc, a ringtap_span, a
//   ringtap_execution, a ringtap_collective or a ringtap_launch, but that thread may hand it to
//   another. No thread may be using a handle while it is being closed.
// Lifetimes. A kernel handle, a span, a group, a collective, a device or a launch keeps its ring
//   open, even after the writer is closed.
// Fork. In a child process, inherited handles discard everything. The child may open its own rings.
//   ringtap_global and RINGTAP_SCOPE open one for it.
// Set-up. A thread's first record in a ring may make system calls, but it never waits.
//   ringtap_prepare_thread does that set-up ahead of time. The first use of a kernel's, a mark's or
//   a value's name may make system calls, allocate, and wait for another name's first use.
// Signals. While a thread opens or closes a ring, its signals and cancellation are deferred.
//   A signal handler may emit through a ringtap_writer, record through a ringtap_kernel, and start
//   and finish a ringtap_execution. It may use RINGTAP_SCOPE, ringtap_execution_start, ringtap_mark
//   and ringtap_record_value only with a valid UTF-8 name that this process has already used in the
//   same way, in the same ring. It must not be the first to use the process-wide ring, and must not
//   call ringtap_record_execution_start or ringtap_record_execution_end. Nor may it open or close a
//   handle, use spans, collectives or devices, or read or reset totals.
// dlopen. If this library was loaded by dlopen, the C library may allocate thread-local storage at a
//   thread's first call. Call ringtap_prepare_thread on a thread before a handler records on it.
// Stack. No function needs more than 16 KiB of stack.

#ifndef RINGTAP_H
#define RINGTAP_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// For ringtap_group_receive: whichever member sends.
#define RINGTAP_ANY_PEER 4294967295

// The directions of a copy, for ringtap_device_copy.
#define RINGTAP_HOST_TO_DEVICE 0

#define RINGTAP_DEVICE_TO_HOST 1

#define RINGTAP_DEVICE_TO_DEVICE 2

#define RINGTAP_PEER_TO_PEER 3

#define RINGTAP_HOST_TO_HOST 4

// The version in the header of every ring that ringtap writes.
#define RINGTAP_TELEMETRY_VERSION 2

// The categories of events.
#define RINGTAP_MEMORY 0

#define RINGTAP_TRANSFER 1

#define RINGTAP_CONNECTION 2

#define RINGTAP_BACKEND 3

#define RINGTAP_ERROR 4

#define RINGTAP_PERFORMANCE 5

#define RINGTAP_SYSTEM 6

#define RINGTAP_CUSTOM 7

// For ringtap_open: the ring holds only events.
#define RINGTAP_EVENTS 0

// For ringtap_open: the ring holds events and kernel totals.
#define RINGTAP_KERNELS 1

// For ringtap_open: the ring holds events, kernel totals and spans.
#define RINGTAP_SPANS 3

// The kinds of span, for ringtap_span_set_kind, ringtap_start_span and ringtap_start_child_span.
#define RINGTAP_KIND_INTERNAL 0

#define RINGTAP_KIND_SERVER 1

#define RINGTAP_KIND_CLIENT 2

#define RINGTAP_KIND_PRODUCER 3

#define RINGTAP_KIND_CONSUMER 4

// The statuses of a finished span, for ringtap_span_finish, ringtap_finish_span and
// ringtap_finish_trace. A partial failure means that only a part of the work succeeded.
#define RINGTAP_SPAN_OK 0

#define RINGTAP_SPAN_ERROR 1

#define RINGTAP_SPAN_TIMEOUT 2

#define RINGTAP_SPAN_CANCELLED 3

#define RINGTAP_SPAN_PARTIAL_FAILURE 4

// The types of an attribute's value, for the `type` field of ringtap_attribute.
#define RINGTAP_TYPE_TEXT 0

#define RINGTAP_TYPE_INTEGER 1

#define RINGTAP_TYPE_FLOAT 2

#define RINGTAP_TYPE_BOOL 3

// The result of a call. Errors are negative.
typedef enum ringtap_status {
  // The call succeeded. After an emit, the event or batch is in the ring.
  RINGTAP_OK = 0,
  // The ring had no room. It counts the events as lost.
  RINGTAP_DROPPED = 1,
  // The handle is null or disabled.
  RINGTAP_DISABLED = 2,
  // An argument, a setting or a RINGTAP_* variable is invalid.
  RINGTAP_ERROR_INVALID = -1,
  // A live writer, or a file that is not a ringtap ring, already has the ring's name.
  RINGTAP_ERROR_IN_USE = -2,
  // The directory is over its budget, another user controls it, or a system call failed.
  RINGTAP_ERROR_SYSTEM = -3,
  // A bug in ringtap caused a panic.
  RINGTAP_ERROR_INTERNAL = -4,
} ringtap_status;

// A collective that this process has entered. Finish it exactly once, on any thread.
typedef struct ringtap_collective ringtap_collective;

// A device that runs work asynchronously, such as a GPU, from ringtap_device_open.
typedef struct ringtap_device ringtap_device;

// A group of ranks, such as an MPI communicator, from ringtap_group_open.
typedef struct ringtap_group ringtap_group;

// A handle to one kernel, from ringtap_kernel_open. Recording through it takes no lock and does
// not allocate.
typedef struct ringtap_kernel ringtap_kernel;

// An execution that has been launched on a device. Finish or refuse it exactly once, on any thread.
typedef struct ringtap_launch ringtap_launch;

// An open span.
typedef struct ringtap_span ringtap_span;

// A single-producer writer. It is the fastest writer, but only one thread at a time may use it.
typedef struct ringtap_spsc ringtap_spsc;

// A writer that any number of threads may share.
typedef struct ringtap_writer ringtap_writer;

// A NUL-terminated string, or null.
typedef const char *ringtap_text;

// An event's name: 1 to 31 bytes, padded with zeroes. Create it with RINGTAP_DEFINE_NAME or
// ringtap_name_init.
typedef struct ringtap_name {
  char bytes[32];
} ringtap_name;

// A setting that overrides a RINGTAP_* environment variable. The key is the variable's name
// without the prefix, such as "capacity" or "mode". The key "path" sets both the directory and the
// name.
typedef struct ringtap_setting {
  ringtap_text key;
  ringtap_text value;
} ringtap_setting;

// One event of a batch.
typedef struct ringtap_event {
  uint32_t category;
  struct ringtap_name name;
  // Set this to 0.
  uint32_t reserved;
  uint64_t value;
} ringtap_event;

// An execution that has started, from ringtap_kernel_start or ringtap_execution_start. Finish it
// exactly once, and do so before you close the handle that started it.
typedef struct ringtap_execution {
  uint64_t opaque[4];
  bool is_running;
} ringtap_execution;

// Remembers which kernel one RINGTAP_SCOPE times. It starts as zeroes, and only ringtap changes it.
typedef struct ringtap_call_site {
  uint64_t opaque;
} ringtap_call_site;

// The totals of one kernel, or of all kernels together, since their last reset.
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

// The ids and the sampling decision that a child span needs from its parent. All zeroes means that
// there is no context.
typedef struct ringtap_context {
  uint64_t trace_id_high;
  uint64_t trace_id_low;
  uint64_t span_id;
  bool sampled;
} ringtap_context;

// A W3C traceparent header, as a NUL-terminated string.
typedef struct ringtap_traceparent {
  char text[56];
} ringtap_traceparent;

// A key and a typed value. `type` is a RINGTAP_TYPE_* constant, and says which field holds the
// value. A bool is stored in `integer`.
typedef struct ringtap_attribute {
  ringtap_text key;
  uint32_t type;
  ringtap_text text;
  int64_t integer;
  double real;
} ringtap_attribute;

// A profiler's measurements of one kernel execution. Leave a field at 0 if it is unknown.
typedef struct ringtap_performance {
  double operations_per_second;
  // From 0 to 1.
  double occupancy;
  // From 0 to 1.
  double cache_hit_rate;
  // Instructions per second.
  double instruction_throughput;
  // Bytes per second.
  double memory_bandwidth;
} ringtap_performance;

// A trace that ringtap_start_trace has started. There is nothing to free.
typedef struct ringtap_trace {
  // The context of the trace's root span.
  struct ringtap_context root;
  // The correlation id that was generated, as a NUL-terminated string. It is "" if you gave one.
  char generated_id[56];
} ringtap_trace;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the message of this thread's last error. The pointer is never null, and stays valid
// until this thread's next error.
const char *ringtap_last_error(void);

// Adds a group of `size` ranks to the ring. The group numbers its collectives, so keep it for as
// long as the communicator lasts, and then free it with ringtap_group_close. Returns null if
// `writer` is null.
//
// `name` must be the same in every member, and `rank` is this process's rank within the group.
// `members` points to each member's rank in the job, or is null if those are not known.
struct ringtap_group *ringtap_group_open(const struct ringtap_writer *writer,
                                         ringtap_text name,
                                         uint32_t rank,
                                         uint32_t size,
                                         const uint32_t *members);

// Frees a group's handle. The group stays in the ring, and its open collectives can still be
// finished.
void ringtap_group_close(struct ringtap_group *group);

// Records that this process enters the group's next collective, and passes it `bytes`. The
// collective is also an execution of the kernel named `operation`. Pass the result to
// ringtap_collective_finish to end it.
struct ringtap_collective *ringtap_group_collective(const struct ringtap_group *group,
                                                    ringtap_text operation,
                                                    uint64_t bytes);

// Records that this process begins to send to the member whose rank in the group is `peer`.
struct ringtap_collective *ringtap_group_send(const struct ringtap_group *group,
                                              uint32_t peer,
                                              uint64_t bytes);

// Records that this process begins to receive from `peer`, which may be RINGTAP_ANY_PEER.
struct ringtap_collective *ringtap_group_receive(const struct ringtap_group *group,
                                                 uint32_t peer,
                                                 uint64_t bytes);

// Ends a collective now, as a success or a failure, and frees its handle.
void ringtap_collective_finish(struct ringtap_collective *collective, bool success);

// Ends the record of a collective whose call has returned, and whose completion the caller can't
// observe. It frees the handle. Readers show the collective as `unobserved`.
void ringtap_collective_finish_unobserved(struct ringtap_collective *collective);

// Returns a handle to the device with this name, such as "npu:0", and adds the device to the ring
// if it is new. Free the handle with ringtap_device_close. Returns null if `writer` is null.
struct ringtap_device *ringtap_device_open(const struct ringtap_writer *writer, ringtap_text name);

// Frees a device's handle. The device stays in the ring, and its launches can still be finished.
void ringtap_device_close(struct ringtap_device *device);

// Records that the calling thread launches a kernel on the stream with this number. Call it just
// before you queue the kernel, and finish the result when you learn that the kernel has ended.
struct ringtap_launch *ringtap_device_launch(const struct ringtap_device *device,
                                             uint32_t stream,
                                             ringtap_text kernel_id);

// Records the launch of a copy, as a kernel that is named after its direction, such as
// "copy_host_to_device". If `direction` is unknown, it returns null and sets the last error.
struct ringtap_launch *ringtap_device_copy(const struct ringtap_device *device,
                                           uint32_t stream,
                                           uint32_t direction,
                                           uint64_t bytes);

// Records the launch of a fill, such as a memset, as the kernel "fill_memory".
struct ringtap_launch *ringtap_device_fill(const struct ringtap_device *device,
                                           uint32_t stream,
                                           uint64_t bytes);

// Records an allocation of the device's memory, in the totals of the kernel "NAME memory".
void ringtap_device_record_allocation(const struct ringtap_device *device, uint64_t bytes);

// Records that some of the device's memory was freed.
void ringtap_device_record_deallocation(const struct ringtap_device *device, uint64_t bytes);

// Says that the device's clock now reads `device_now_ns`. The times that this handle's launches
// are given from then on are on that clock. Until then they are on CLOCK_BOOTTIME. Two clocks
// drift apart, so call it again now and then.
void ringtap_device_align_clock(const struct ringtap_device *device, uint64_t device_now_ns);

// Says that you call ringtap_launch_running for every execution that begins to run. Readers then
// know that the other open launches are only waiting for their turn.
void ringtap_device_report_starts(const struct ringtap_device *device);

// Records that the execution has just begun to run.
void ringtap_launch_running(struct ringtap_launch *launch);

// Records that the execution has been running since a time on the device's clock.
void ringtap_launch_running_since(struct ringtap_launch *launch, uint64_t start_ns);

// Ends the execution now, and frees its handle. Its duration is the time since it was seen
// running, or else since its launch.
void ringtap_launch_finish(struct ringtap_launch *launch, bool success);

// Ends an execution that ran between two times on the device's clock, and frees its handle.
void ringtap_launch_finish_between(struct ringtap_launch *launch,
                                   uint64_t start_ns,
                                   uint64_t end_ns,
                                   bool success);

// Ends the record of an execution whose times and outcome will not be known, and frees its handle.
// Readers show it as `unobserved`, and the kernel's totals leave it out.
void ringtap_launch_finish_unobserved(struct ringtap_launch *launch);

// Ends an execution that failed without running, as when the runtime refuses its launch. It frees
// the handle.
void ringtap_launch_refuse(struct ringtap_launch *launch);

// Copies `text` into `name`. Returns RINGTAP_ERROR_INVALID if `text` is not a valid event name. A
// name that is too long is an error, and is never truncated.
enum ringtap_status ringtap_name_init(struct ringtap_name *name, ringtap_text text);

// Creates a ring, and stores its writer in `*out`.
//
// `contents` is RINGTAP_EVENTS, RINGTAP_KERNELS or RINGTAP_SPANS. The ring is configured by the
// RINGTAP_* environment variables, and the `count` entries of `settings` override them. After an
// error `*out` is null, which is a disabled handle.
enum ringtap_status ringtap_open(struct ringtap_writer **out,
                                 uint32_t contents,
                                 const struct ringtap_setting *settings,
                                 size_t count);

// Frees the writer. The ring is closed once no kernel handle or span uses it. Calling this is
// optional, because a normal exit also marks the ring as having ended cleanly.
void ringtap_close(struct ringtap_writer *writer);

// Writes one event. It never blocks or allocates. It makes no system call, except in a thread's
// first record with lanes on. Returns RINGTAP_DROPPED if the ring has no room.
enum ringtap_status ringtap_emit(const struct ringtap_writer *writer,
                                 uint32_t category,
                                 const struct ringtap_name *name,
                                 uint64_t value);

// Writes a batch of `count` events. Readers see the whole batch or none of it.
enum ringtap_status ringtap_emit_batch(const struct ringtap_writer *writer,
                                       const struct ringtap_event *events,
                                       size_t count);

// Returns how many events have been dropped because the ring had no room.
uint64_t ringtap_dropped(const struct ringtap_writer *writer);

// Creates a ring that holds only events, and stores its single-producer writer in `*out`. Settings
// and errors are the same as for ringtap_open.
enum ringtap_status ringtap_spsc_open(struct ringtap_spsc **out,
                                      const struct ringtap_setting *settings,
                                      size_t count);

// Frees the writer, and closes its ring. Calling this is optional, because a normal exit also
// marks the ring as having ended cleanly.
void ringtap_spsc_close(struct ringtap_spsc *writer);

// Writes one event. It never blocks, allocates or makes a system call. Returns RINGTAP_DROPPED if
// the ring has no room.
enum ringtap_status ringtap_spsc_emit(struct ringtap_spsc *writer,
                                      uint32_t category,
                                      const struct ringtap_name *name,
                                      uint64_t value);

// Writes a batch of `count` events. Readers see the whole batch or none of it.
enum ringtap_status ringtap_spsc_emit_batch(struct ringtap_spsc *writer,
                                            const struct ringtap_event *events,
                                            size_t count);

// Returns how many events have been dropped because the ring had no room.
uint64_t ringtap_spsc_dropped(const struct ringtap_spsc *writer);

// Marks every open ring as having ended cleanly. Call it before _exit or exec, because the rings
// would otherwise count as crashed. It is async-signal-safe.
void ringtap_mark_clean_exit(void);

// Marks every open ring as having ended cleanly, and records the code that you are about to pass
// to _exit. It is async-signal-safe.
void ringtap_mark_exit(int code);

// Records the error that is about to end the process, for example from a std::terminate handler.
// The text is truncated to 3,064 bytes. It is async-signal-safe if the text is valid UTF-8.
void ringtap_record_exception(ringtap_text text);

// Returns the writer of the process-wide ring, which holds events, kernel totals and spans. The
// first call creates the ring. Never close this writer.
//
// The ring is in overwrite mode with lanes on, unless the RINGTAP_* environment variables say
// otherwise. If it can't be created, there is one warning, and the writer is disabled.
//
// In a forked child, a new call returns the child's own ring. A writer that was returned before
// the fork discards everything there, so call this function each time instead of keeping its result.
const struct ringtap_writer *ringtap_global(void);

// For RINGTAP_SCOPE: starts an execution in the process-wide ring. Any number of threads may share
// `site`, but every call with it must pass the same `kernel_id`.
struct ringtap_execution ringtap_scope_start(struct ringtap_call_site *site,
                                             ringtap_text kernel_id);

// For RINGTAP_SCOPE: ends an execution as a success.
void ringtap_scope_end(struct ringtap_execution *execution);

// Records that an execution of a kernel started. Timestamps are in nanoseconds. They may come from
// any clock, as long as each kernel always uses the same clock.
void ringtap_record_execution_start(const struct ringtap_writer *writer,
                                    ringtap_text kernel_id,
                                    uint64_t timestamp_ns);

// Records that an execution of a kernel ended. The end is paired with this thread's oldest start
// of that kernel, or else with the oldest start on any thread.
void ringtap_record_execution_end(const struct ringtap_writer *writer,
                                  ringtap_text kernel_id,
                                  uint64_t timestamp_ns,
                                  bool success);

// Records that a kernel allocated `bytes` of memory.
void ringtap_record_memory_allocation(const struct ringtap_writer *writer,
                                      ringtap_text kernel_id,
                                      uint64_t bytes);

// Records that a kernel freed `bytes` of memory.
void ringtap_record_memory_deallocation(const struct ringtap_writer *writer,
                                        ringtap_text kernel_id,
                                        uint64_t bytes);

// Records that a kernel processed a message whose size is `bytes`.
void ringtap_record_message_processed(const struct ringtap_writer *writer,
                                      ringtap_text kernel_id,
                                      uint64_t bytes);

// Returns a snapshot of one kernel's totals. The totals of an unknown kernel are zero.
struct ringtap_metrics ringtap_kernel_metrics(const struct ringtap_writer *writer,
                                              ringtap_text kernel_id);

// Returns a snapshot of the totals of all kernels together.
struct ringtap_metrics ringtap_aggregated_metrics(const struct ringtap_writer *writer);

// Resets one kernel's totals to zero. Executions in flight and memory that is still held are kept.
void ringtap_reset_metrics(const struct ringtap_writer *writer, ringtap_text kernel_id);

// Resets every kernel's totals, in the same way as ringtap_reset_metrics.
void ringtap_reset_all_metrics(const struct ringtap_writer *writer);

// Returns a handle to a kernel, so that performance-critical code need not look up its id each
// time. It also prepares the calling thread, as ringtap_prepare_thread does. Free the handle with
// ringtap_kernel_close. Returns null if `writer` is null.
struct ringtap_kernel *ringtap_kernel_open(const struct ringtap_writer *writer,
                                           ringtap_text kernel_id);

// Frees a kernel's handle. The kernel's totals stay in the ring.
void ringtap_kernel_close(struct ringtap_kernel *kernel);

// Records a finished execution whose duration you have measured, for example with a device's
// timer.
void ringtap_kernel_record(const struct ringtap_kernel *kernel, uint64_t duration_ns, bool success);

// Records that the kernel allocated `bytes` of memory.
void ringtap_kernel_record_allocation(const struct ringtap_kernel *kernel, uint64_t bytes);

// Records that the kernel freed `bytes` of memory.
void ringtap_kernel_record_deallocation(const struct ringtap_kernel *kernel, uint64_t bytes);

// Records that the kernel processed a message whose size is `bytes`.
void ringtap_kernel_record_message(const struct ringtap_kernel *kernel, uint64_t bytes);

// Starts timing an execution. Pass the result to ringtap_execution_finish to end it.
struct ringtap_execution ringtap_kernel_start(const struct ringtap_kernel *kernel);

// Starts timing an execution like ringtap_kernel_start, but looks the kernel up by its id each
// time. Use it for an id that is known only at run time.
struct ringtap_execution ringtap_execution_start(const struct ringtap_writer *writer,
                                                 ringtap_text kernel_id);

// Ends an execution, and records its duration. A second call does nothing.
void ringtap_execution_finish(struct ringtap_execution *execution, bool success);

// Parses a W3C traceparent header. If the header is invalid, returns an all-zero context. A span
// with that context as its parent starts a new trace.
struct ringtap_context ringtap_context_from_traceparent(ringtap_text header);

// Returns a context's W3C traceparent header, or "" if the context is all zeroes or invalid. It has
// the `random` flag if the header with which the trace came into this process had it.
struct ringtap_traceparent ringtap_context_to_traceparent(struct ringtap_context context);

// Starts a span under `parent`. If `parent` is null or all zeroes, the span starts a new trace.
// `device_id` is "" for work that is not on a device. ringtap_span_finish ends the span and frees
// it.
struct ringtap_span *ringtap_span_start(const struct ringtap_writer *writer,
                                        ringtap_text name,
                                        ringtap_text device_id,
                                        const struct ringtap_context *parent);

// Starts a span like ringtap_span_start, and times it as an execution of the kernel with the same
// name. The kernel's totals count the execution even if the span is not sampled. The execution
// succeeds if the span ends with RINGTAP_SPAN_OK.
struct ringtap_span *ringtap_kernel_span_start(const struct ringtap_writer *writer,
                                               ringtap_text name,
                                               ringtap_text device_id,
                                               const struct ringtap_context *parent);

// Starts a span in the trace that a correlation id, such as a request id, identifies. All
// processes that use the same correlation id record into the same trace.
struct ringtap_span *ringtap_span_start_for(const struct ringtap_writer *writer,
                                            ringtap_text correlation_id,
                                            ringtap_text name,
                                            ringtap_text device_id);

// Returns the current Unix time in nanoseconds, by the clock that spans use. The times that you
// pass to ringtap_span_set_times should be on this clock.
uint64_t ringtap_now_unix_ns(const struct ringtap_writer *writer);

// Returns a span's context, which is needed to start its children. On a disabled writer, a span
// with no parent has an all-zero context, whose traceparent is "".
struct ringtap_context ringtap_span_context(const struct ringtap_span *span);

// Sets a span's kind to a RINGTAP_KIND_* constant. The default is RINGTAP_KIND_INTERNAL.
void ringtap_span_set_kind(struct ringtap_span *span, uint32_t kind);

// Sets an attribute of a span, or replaces its value. The key and the text are copied.
void ringtap_span_set_attribute(struct ringtap_span *span, struct ringtap_attribute attribute);

// Replaces a span's start and end with your own times, such as those from a device's timer.
void ringtap_span_set_times(struct ringtap_span *span,
                            uint64_t start_unix_ns,
                            uint64_t end_unix_ns);

// Adds an event to a span, with the current time and `count` attributes.
void ringtap_span_record_event(struct ringtap_span *span,
                               ringtap_text name,
                               const struct ringtap_attribute *attributes,
                               size_t count);

// Records a kernel's execution as an event of the span, and adds it to that kernel's totals.
// `performance` may be null.
void ringtap_span_record_kernel_execution(struct ringtap_span *span,
                                          const struct ringtap_kernel *kernel,
                                          uint64_t duration_ns,
                                          uint64_t memory_bytes,
                                          const struct ringtap_performance *performance);

// Ends a span and frees it. `status` is a RINGTAP_SPAN_* constant, and `message` may be null.
void ringtap_span_finish(struct ringtap_span *span, uint32_t status, ringtap_text message);

// Records a named instant in the calling thread's timeline. A ring has room for the names of 4,096
// marks, of up to 1,024 bytes each. A ring that was opened with RINGTAP_EVENTS has no timeline.
void ringtap_mark(const struct ringtap_writer *writer, ringtap_text name);

// Records a reading of a named value, such as a loss, in the calling thread's timeline. The ring
// also keeps each value's latest reading, however old it is. NaN is a reading like any other. The
// limits are the same as for ringtap_mark.
void ringtap_record_value(const struct ringtap_writer *writer, ringtap_text name, double value);

// Does now the set-up that the calling thread's first record would do. Returns whether the thread
// has a lane. A thread without a lane records more slowly and has no timeline, but its totals are
// just as exact.
bool ringtap_prepare_thread(const struct ringtap_writer *writer);

// Sets the name under which the calling thread appears in the ring's timeline. It is truncated to
// 32 bytes. The default is the name that Linux had for the thread at its first record.
void ringtap_set_thread_name(const struct ringtap_writer *writer, ringtap_text name);

// Starts a trace whose root span has `count` attributes, or continues the trace of `parent`, which
// may be null. If `correlation_id` is null or "", one is generated. If a live trace already has the
// id, that trace is returned. Closing the writer finishes the traces that are still live.
struct ringtap_trace ringtap_start_trace(const struct ringtap_writer *writer,
                                         ringtap_text operation,
                                         ringtap_text correlation_id,
                                         const struct ringtap_context *parent,
                                         const struct ringtap_attribute *attributes,
                                         size_t count);

// Starts a span with `count` attributes under a live trace's root. `kind` is a RINGTAP_KIND_*
// constant. Returns all zeroes if the trace is unknown. ringtap_finish_span ends the span.
struct ringtap_context ringtap_start_span(const struct ringtap_writer *writer,
                                          ringtap_text correlation_id,
                                          ringtap_text name,
                                          ringtap_text device_id,
                                          uint32_t kind,
                                          const struct ringtap_attribute *attributes,
                                          size_t count);

// Starts a span like ringtap_start_span, but under `parent`. Returns all zeroes unless `parent` is
// an open span that this function, ringtap_start_span or ringtap_start_trace returned. A parent
// that is not sampled is returned as it is.
struct ringtap_context ringtap_start_child_span(const struct ringtap_writer *writer,
                                                struct ringtap_context parent,
                                                ringtap_text name,
                                                ringtap_text device_id,
                                                uint32_t kind,
                                                const struct ringtap_attribute *attributes,
                                                size_t count);

// Adds an event to an open span of a live trace, with the current time and `count` attributes. It
// does nothing if the span is unknown or has ended.
void ringtap_record_event(const struct ringtap_writer *writer,
                          struct ringtap_context span,
                          ringtap_text name,
                          const struct ringtap_attribute *attributes,
                          size_t count);

// Records a kernel's execution as an event of an open span of a live trace. The kernel's totals
// count the execution even if the span is unknown or not sampled. `performance` may be null.
void ringtap_record_kernel_execution(const struct ringtap_writer *writer,
                                     struct ringtap_context span,
                                     ringtap_text kernel_id,
                                     uint64_t duration_ns,
                                     uint64_t memory_bytes,
                                     const struct ringtap_performance *performance);

// Replaces the start and end of an open span of a live trace, as ringtap_span_set_times does. It
// does nothing if the span is unknown or has ended.
void ringtap_set_span_times(const struct ringtap_writer *writer,
                            struct ringtap_context span,
                            uint64_t start_unix_ns,
                            uint64_t end_unix_ns);

// Ends an open span of a live trace. `status` is a RINGTAP_SPAN_* constant, and `message` may be
// null. It does nothing if the span is unknown or has ended.
void ringtap_finish_span(const struct ringtap_writer *writer,
                         struct ringtap_context span,
                         uint32_t status,
                         ringtap_text message);

// Ends a live trace. Its root gets `status`, which is a RINGTAP_SPAN_* constant, and its other open
// spans end as unfinished. Returns false if the trace is unknown.
bool ringtap_finish_trace(const struct ringtap_writer *writer,
                          ringtap_text correlation_id,
                          uint32_t status);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* RINGTAP_H */

#ifndef RINGTAP_DEFINE_NAME
// Defines a static ringtap_name from a string literal, whose length is checked at compile time.
#define RINGTAP_DEFINE_NAME(variable, text)                                                  \
  static_assert(sizeof(text) >= 2 && sizeof(text) <= 32, "an event name is 1 to 31 bytes"); \
  static const ringtap_name variable = {text}

static_assert(sizeof(ringtap_event) == 48, "an event is a version 2 slot");
static_assert(offsetof(ringtap_event, category) == 0, "an event is a version 2 slot");
static_assert(offsetof(ringtap_event, name) == 4, "an event is a version 2 slot");
static_assert(offsetof(ringtap_event, value) == 40, "an event is a version 2 slot");

// In C++, ringtap.hpp defines RINGTAP_SCOPE.
#if defined(__GNUC__) && !defined(__cplusplus)
// Times the rest of the enclosing block as one execution of a kernel, in the process-wide ring. The
// id must be a string literal, and is looked up only once. A longjmp out of the block leaves the
// execution open. Don't jump past the macro into its block with goto or switch.
#define RINGTAP_SCOPE(kernel_id) RINGTAP_SCOPE_EXPAND_(kernel_id, __COUNTER__)
#define RINGTAP_SCOPE_EXPAND_(kernel_id, number) RINGTAP_SCOPE_DECLARE_(kernel_id, number)
#define RINGTAP_SCOPE_DECLARE_(kernel_id, number)                                                \
  static ringtap_call_site ringtap_site_##number;                                                \
  __attribute__((cleanup(ringtap_scope_end), unused)) ringtap_execution ringtap_scope_##number = \
      ringtap_scope_start(&ringtap_site_##number, "" kernel_id)
#endif
#endif
