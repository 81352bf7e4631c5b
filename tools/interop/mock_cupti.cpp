// A stand-in for the CUDA driver, CUPTI and a GPU, which `mock_cuda.py` drives.
//
// It is built against NVIDIA's headers, and behaves as their comments say. Its devices run only when they
// are told to. The real library, which REAL_CUPTI names, walks the buffers and names the errors.
#include <cupti.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

// The build defines KERNEL, MEMCPY, PEER, MEMSET and GRAPH as the newest versions of those records.

namespace {

struct Buffer {
  uint8_t *start;
  size_t size, max_records, used = 0, records = 0, unfinished = 0;
};

// Some work whose record is in a buffer that has not been returned.
struct Work {
  Buffer *buffer;
  CUpti_Activity *record;
  uint64_t *start, *end;
};

struct State {
  std::recursive_mutex mutex;
  CUpti_CallbackFunc subscriber = nullptr;
  std::set<uint32_t> callbacks;
  std::set<CUpti_ActivityKind> kinds;
  CUpti_TimestampCallbackFunc clock = nullptr;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::vector<Buffer *> buffers;
  // Each thread fills a buffer of its own, as is the default in CUDA 13.
  std::map<std::thread::id, Buffer *> current;
  std::map<uint32_t, Work> unfinished;
  std::set<std::string> names;
  std::set<CUstream> capturing;
  std::map<std::string, std::atomic<uint64_t>> counters;
  size_t dropped = 0;
  std::atomic<uint32_t> correlation{0};
};
// It is never destroyed, because tools flush from exit handlers.
State &state = *new State;
#define LOCK std::lock_guard<std::recursive_mutex> lock(state.mutex)

thread_local uint32_t device = 0;
thread_local CUresult next_result = CUDA_SUCCESS;

// Counters are both what the mock reports and how a test changes its behaviour.
std::atomic<uint64_t> &counter(const char *name) {
  LOCK;
  return state.counters[name];
}

uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return state.clock ? state.clock() : time.tv_sec * 1000000000ull + time.tv_nsec;
}

template <typename Function> Function real(Function, const char *name) {
  static void *library = dlopen(getenv("REAL_CUPTI"), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  return reinterpret_cast<Function>(dlsym(library, name));
}

// A stream's handle is its id. The default stream has the id 7, and a thread's own has 8.
uint32_t id_of(CUstream stream, bool is_per_thread) {
  return stream ? reinterpret_cast<uintptr_t>(stream) : is_per_thread ? 8 : 7;
}

// Returns a record of zeroes in a buffer, or null if the record is not wanted or is dropped.
template <typename Record> Record *add_record(CUpti_ActivityKind kind, uint32_t id, uint32_t stream) {
  if (!state.kinds.count(kind) || state.capturing.count(reinterpret_cast<CUstream>(stream))) {
    return nullptr;
  }
  Buffer *&buffer = state.current[std::this_thread::get_id()];
  bool is_full = buffer && (buffer->used + sizeof(Record) > buffer->size ||
                            buffer->records == buffer->max_records);
  if (counter("drop")) {
    state.dropped++;
    return nullptr;
  }
  if (!buffer || is_full) {
    Buffer empty{};
    state.request(&empty.start, &empty.size, &empty.max_records);
    // The header allows a refusal, but releases before 12.9 crash on one.
    if (!empty.start && CUPTI_API_VERSION < 27) abort();
    if (!empty.start || empty.size < sizeof(Record)) {
      state.dropped++;
      return nullptr;
    }
    if (reinterpret_cast<uintptr_t>(empty.start) % 8) abort();
    memset(empty.start, 0, empty.size);
    if (!empty.max_records) empty.max_records = SIZE_MAX;
    state.buffers.push_back(buffer = new Buffer(empty));
    counter("held_bytes") += empty.size;
    counter("requests")++;
  }
  uint8_t *place = buffer->start + buffer->used;
  auto *record = reinterpret_cast<Record *>(place);
  buffer->used += sizeof(Record);
  buffer->records++;
  buffer->unfinished++;
  record->kind = kind;
  record->correlationId = id;
  record->deviceId = device;
  record->streamId = stream;
  state.unfinished[id] = {buffer, reinterpret_cast<CUpti_Activity *>(place),
                          reinterpret_cast<uint64_t *>(place + offsetof(Record, start)),
                          reinterpret_cast<uint64_t *>(place + offsetof(Record, end))};
  return record;
}

// Makes a call of the driver's, with its two callbacks. Returns its correlation id.
uint32_t call(uint32_t cbid, const void *arguments, const std::function<void(uint32_t)> &body = {},
              const char *symbol = nullptr) {
  CUresult result = next_result;
  next_result = CUDA_SUCCESS;
  uint64_t own_data = 0;
  CUpti_CallbackData data{};
  data.functionParams = arguments;
  data.symbolName = symbol;
  data.context = reinterpret_cast<CUcontext>(0x1000 + device);
  data.correlationData = &own_data;
  data.correlationId = ++state.correlation;
  auto tell = [&](CUpti_ApiCallbackSite site) {
    CUpti_CallbackFunc subscriber;
    {
      LOCK;
      subscriber = state.callbacks.count(cbid) ? state.subscriber : nullptr;
    }
    data.callbackSite = site;
    if (subscriber) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, cbid, &data);
  };
  tell(CUPTI_API_ENTER);
  if (result == CUDA_SUCCESS && body) {
    LOCK;
    body(data.correlationId);
  }
  data.functionReturnValue = &result;
  tell(CUPTI_API_EXIT);
  return data.correlationId;
}

#define ID(name) CUPTI_DRIVER_TRACE_CBID_##name

std::function<void(uint32_t)> kernel(const char *name, uint32_t stream) {
  return [=](uint32_t id) {
    if (auto *record = add_record<KERNEL>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, id, stream)) {
      record->name = state.names.insert(name).first->c_str();
    }
  };
}

std::function<void(uint32_t)> copy(CUpti_ActivityMemcpyKind kind, size_t bytes, CUstream stream) {
  return [=](uint32_t id) {
    if (bytes == 0) return;
    if (auto *record = add_record<MEMCPY>(CUPTI_ACTIVITY_KIND_MEMCPY, id, id_of(stream, false))) {
      record->copyKind = kind;
      record->bytes = bytes;
    }
  };
}

} // namespace

extern "C" {

// CUPTI.

CUptiResult cuptiGetVersion(uint32_t *version) {
  *version = counter("version") ? counter("version").load() : CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **name) {
  return real(cuptiGetResultString, "cuptiGetResultString")(result, name);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
  return real(cuptiActivityGetNextRecord, "cuptiActivityGetNextRecord")(buffer, used, record);
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *) {
  LOCK;
  if (state.subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  state.subscriber = function;
  *handle = reinterpret_cast<CUpti_SubscriberHandle>(&state);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) {
  LOCK;
  state.subscriber = nullptr;
  state.callbacks.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t is_on, CUpti_SubscriberHandle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  LOCK;
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || id >= ID(SIZE)) return CUPTI_ERROR_INVALID_PARAMETER;
  is_on ? (void)state.callbacks.insert(id) : (void)state.callbacks.erase(id);
  counter("watches_queries") = state.callbacks.count(ID(cuEventQuery));
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *id) {
  *id = reinterpret_cast<uintptr_t>(context) - 0x1000;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream stream, uint8_t is_per_thread, uint32_t *id) {
  *id = id_of(stream, is_per_thread);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  LOCK;
  if (!state.kinds.empty()) abort();
  state.clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  LOCK;
  state.request = request;
  state.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT || *size != sizeof(size_t)) abort();
  counter("device_buffers") = *static_cast<size_t *>(value);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  LOCK;
  // This kind would make kernels run one at a time.
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL) abort();
  if (kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE && counter("refuse")) return CUPTI_ERROR_NOT_SUPPORTED;
  state.kinds.insert(kind);
  counter("kinds") = state.kinds.size();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  LOCK;
  state.kinds.erase(kind);
  counter("kinds") = state.kinds.size();
  return CUPTI_SUCCESS;
}

// A plain flush returns the buffers whose records are all complete. A forced one returns every buffer,
// and the records that it leaves incomplete never come again.
CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  while (counter("stick")) usleep(1000);
  bool is_forced = flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED;
  std::vector<Buffer *> returned;
  {
    LOCK;
    auto kept = std::stable_partition(state.buffers.begin(), state.buffers.end(),
                                      [&](Buffer *it) { return it->unfinished && !is_forced; });
    returned.assign(kept, state.buffers.end());
    state.buffers.erase(kept, state.buffers.end());
    for (auto &[thread, buffer] : state.current) {
      if (std::count(returned.begin(), returned.end(), buffer)) buffer = nullptr;
    }
    // The header lets the iterator take an incomplete record for an invalid one.
    for (auto &[id, work] : state.unfinished) {
      if (is_forced && counter("invalidate")) work.record->kind = CUPTI_ACTIVITY_KIND_INVALID;
    }
    if (is_forced) state.unfinished.clear();
  }
  for (Buffer *buffer : returned) {
    state.complete(nullptr, 0, buffer->start, buffer->size, buffer->used);
    counter("held_bytes") -= buffer->size;
    delete buffer;
  }
  counter(is_forced ? "forced_flushes" : "flushes")++;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *dropped) {
  LOCK;
  *dropped = state.dropped;
  state.dropped = 0;
  return CUPTI_SUCCESS;
}

// The driver. A function that queues work returns its correlation id.

int mock_init() {
  void *tool = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW | RTLD_LOCAL);
  return reinterpret_cast<int (*)()>(dlsym(tool, "InitializeInjection"))();
}

uint32_t mock_launch(const char *name, CUstream stream) {
  cuLaunchKernel_params arguments{};
  arguments.hStream = stream;
  return call(ID(cuLaunchKernel), &arguments, kernel(name, id_of(stream, false)), name);
}

uint32_t mock_launch_configured_per_thread(const char *name, CUstream stream) {
  CUlaunchConfig configuration{};
  configuration.hStream = stream;
  cuLaunchKernelEx_ptsz_params arguments{&configuration, nullptr, nullptr, nullptr};
  return call(ID(cuLaunchKernelEx_ptsz), &arguments, kernel(name, id_of(stream, true)), name);
}

uint32_t mock_launch_graph(CUgraphExec graph, CUstream stream) {
  cuGraphLaunch_params arguments{graph, stream};
  return call(ID(cuGraphLaunch), &arguments, [=](uint32_t id) {
    add_record<GRAPH>(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, id, id_of(stream, false));
  });
}

void mock_destroy_graph(CUgraphExec graph) {
  cuGraphExecDestroy_params arguments{graph};
  call(ID(cuGraphExecDestroy), &arguments);
}

void mock_begin_capture(CUstream stream) {
  cuStreamBeginCapture_v2_params arguments{stream, CU_STREAM_CAPTURE_MODE_GLOBAL};
  call(ID(cuStreamBeginCapture_v2), &arguments, [=](uint32_t) { state.capturing.insert(stream); });
}

void mock_end_capture(CUstream stream) {
  cuStreamEndCapture_params arguments{stream, nullptr};
  call(ID(cuStreamEndCapture), &arguments);
  LOCK;
  state.capturing.erase(stream);
}

uint32_t mock_copy_to_device(size_t bytes, CUstream stream) {
  cuMemcpyHtoDAsync_v2_params arguments{0, nullptr, bytes, stream};
  return call(ID(cuMemcpyHtoDAsync_v2), &arguments, copy(CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, bytes, stream));
}

uint32_t mock_copy_to_host(size_t bytes) {
  cuMemcpyDtoH_v2_params arguments{nullptr, 0, bytes};
  return call(ID(cuMemcpyDtoH_v2), &arguments, copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, bytes, nullptr));
}

uint32_t mock_copy_on_device(size_t bytes, CUstream stream) {
  cuMemcpyDtoDAsync_v2_params arguments{0, 0, bytes, stream};
  return call(ID(cuMemcpyDtoDAsync_v2), &arguments, copy(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, bytes, stream));
}

uint32_t mock_copy_to_peer(size_t bytes, CUstream stream) {
  cuMemcpyDtoDAsync_v2_params arguments{0, 0, bytes, stream};
  return call(ID(cuMemcpyDtoDAsync_v2), &arguments, [=](uint32_t id) {
    if (auto *record = add_record<PEER>(CUPTI_ACTIVITY_KIND_MEMCPY2, id, id_of(stream, false))) {
      record->bytes = bytes;
    }
  });
}

uint32_t mock_fill_words(size_t words, CUstream stream) {
  cuMemsetD32Async_params arguments{0, 0, words, stream};
  return call(ID(cuMemsetD32Async), &arguments, [=](uint32_t id) {
    if (auto *record = add_record<MEMSET>(CUPTI_ACTIVITY_KIND_MEMSET, id, id_of(stream, false))) {
      record->bytes = 4 * words;
    }
  });
}

void mock_allocate(CUdeviceptr address, size_t bytes) {
  CUdeviceptr answer = 0;
  cuMemAlloc_v2_params arguments{&answer, bytes};
  call(ID(cuMemAlloc_v2), &arguments, [&](uint32_t) { answer = address; });
}

void mock_allocate_pitched(CUdeviceptr address, size_t pitch, size_t height) {
  cuMemAllocPitch_v2_params arguments{&address, &pitch, pitch / 2, height, 4};
  call(ID(cuMemAllocPitch_v2), &arguments);
}

void mock_free(CUdeviceptr address) {
  cuMemFree_v2_params arguments{address};
  call(ID(cuMemFree_v2), &arguments);
}

void mock_create_memory(CUmemGenericAllocationHandle handle, size_t bytes, int on_device) {
  CUmemAllocationProp properties{};
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = on_device;
  cuMemCreate_params arguments{&handle, bytes, &properties, 0};
  call(ID(cuMemCreate), &arguments);
}

void mock_release_memory(CUmemGenericAllocationHandle handle) {
  cuMemRelease_params arguments{handle};
  call(ID(cuMemRelease), &arguments);
}

void mock_map_memory(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle handle) {
  cuMemMap_params arguments{address, bytes, 0, handle, 0};
  call(ID(cuMemMap), &arguments);
}

void mock_unmap_memory(CUdeviceptr address, size_t bytes) {
  cuMemUnmap_params arguments{address, bytes};
  call(ID(cuMemUnmap), &arguments);
}

void mock_synchronize() { call(ID(cuCtxSynchronize), nullptr); }

void mock_query_event() {
  cuEventQuery_params arguments{};
  call(ID(cuEventQuery), &arguments);
}

void mock_set_device(uint32_t ordinal) { device = ordinal; }

void mock_fail_next_call(CUresult result) { next_result = result; }

// The GPU.

void mock_start(uint32_t id) {
  LOCK;
  if (state.unfinished.count(id)) *state.unfinished[id].start = now();
}

// Completes a record. With a duration of 0, CUPTI has failed to time it, and both times are 0.
void mock_run(uint32_t id, uint64_t duration) {
  uint64_t start = now();
  while (now() < start + duration) {
  }
  LOCK;
  if (!state.unfinished.count(id)) return;
  Work work = state.unfinished.extract(id).mapped();
  *work.start = duration ? start : 0;
  *work.end = duration ? start + duration : 0;
  work.buffer->unfinished--;
}

uint64_t mock_get(const char *name) { return counter(name); }

void mock_set(const char *name, uint64_t value) { counter(name) = value; }

uint64_t mock_now() { return now(); }

// A tool needs no subscription for this.
void mock_give_records_to_another_tool() {
  cuptiActivityRegisterCallbacks([](uint8_t **start, size_t *size, size_t *) { *start = (uint8_t *)malloc(*size = 65536); },
                                 [](CUcontext, uint32_t, uint8_t *, size_t, size_t) {});
}

CUptiResult mock_subscribe_another_tool() {
  CUpti_SubscriberHandle handle;
  return cuptiSubscribe(&handle, [](void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}, nullptr);
}
}
