// A second layer. Above ringtap's, it logs what a program asks for to the file LAYER_LOG. Below it, it
// gives PoCL the habit of another runtime that LAYER_HABIT names.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch next;
static cl_icd_dispatch own;
static FILE *log_file;

static cl_int kernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint waits, const cl_event *list,
                     cl_event *event) {
  char name[256];
  next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
  fprintf(log_file, "%s 0\n", name);
  return next.clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, waits, list, event);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                          void *host, cl_uint waits, const cl_event *list, cl_event *event) {
  fprintf(log_file, "copy_device_to_host %zu\n", size);
  return next.clEnqueueReadBuffer(queue, buffer, blocks, offset, size, host, waits, list, event);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size,
                           const void *host, cl_uint waits, const cl_event *list, cl_event *event) {
  fprintf(log_file, "copy_host_to_device %zu\n", size);
  return next.clEnqueueWriteBuffer(queue, buffer, blocks, offset, size, host, waits, list, event);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
  fprintf(log_file, "allocation %zu\n", size);
  return next.clCreateBuffer(context, flags, size, host, status);
}

// clpeak would otherwise move many gigabytes.
static cl_int small_device(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  cl_int status = next.clGetDeviceInfo(device, name, room, value, size);
  if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && value) *(cl_ulong *)value = 4 << 20;
  return status;
}

static cl_command_queue no_profiling(cl_context context, cl_device_id device,
                                     cl_command_queue_properties flags, cl_int *status) {
  if (!(flags & CL_QUEUE_PROFILING_ENABLE)) return next.clCreateCommandQueue(context, device, flags, status);
  if (status) *status = CL_INVALID_QUEUE_PROPERTIES;
  return NULL;
}

static cl_int callback_status;

static cl_int no_callback(cl_event event, cl_int when, void (*notify)(cl_event, cl_int, void *), void *data) {
  (void)event, (void)when, (void)notify, (void)data;
  return callback_status;
}

cl_int clGetLayerInfo(cl_layer_info name, size_t room, void *value, size_t *size) {
  (void)room, (void)size;
  if (name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  *(cl_layer_api_version *)value = CL_LAYER_API_VERSION_100;
  return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *below, cl_uint *own_count,
                   const cl_icd_dispatch **table) {
  const char *habit = getenv("LAYER_HABIT");
  next = *below;
  if (!habit) {
    log_file = fopen(getenv("LAYER_LOG"), "w");
    own.clEnqueueNDRangeKernel = kernel;
    own.clEnqueueReadBuffer = read_buffer;
    own.clEnqueueWriteBuffer = write_buffer;
    own.clCreateBuffer = create_buffer;
    own.clGetDeviceInfo = small_device;
  } else if (!strcmp(habit, "refuses profiling")) {
    own.clCreateCommandQueue = no_profiling;
  } else {
    callback_status = strcmp(habit, "refuses callbacks") ? CL_SUCCESS : CL_OUT_OF_RESOURCES;
    own.clSetEventCallback = no_callback;
  }
  *own_count = count < sizeof own / sizeof(void *) ? count : sizeof own / sizeof(void *);
  *table = &own;
  return CL_SUCCESS;
}
