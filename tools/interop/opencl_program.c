// OpenCL programs that know nothing of ringtap. The first argument chooses one.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) check((call), __LINE__)
#define SHOW(value) printf("%s = %lld\n", #value, (long long)(value))
#define REPEAT(count) for (int at = 0; at < (count); at++)
#define SIZE 4096

static const char *source =
    "kernel void tick(global int *data) { atomic_inc(data); }"
    "kernel void tock(global int *data) { atomic_inc(data); }"
    "kernel void spin(global volatile int *data) { while (data[1] == 0) {} }"
    "kernel void stray(global int *data) { *(global volatile int *)(size_t)(data[1] + 8) = 1; }";
static const size_t one = 1;
static cl_device_id device;
static cl_context context;
static cl_program program;
static cl_mem buffer;
static cl_kernel tick;
static int host[SIZE];

static void check(cl_int status, int line) {
  if (status == CL_SUCCESS) return;
  fprintf(stderr, "line %d: error %d\n", line, status);
  _exit(1);
}

static cl_kernel kernel_named(const char *name) {
  cl_kernel kernel = clCreateKernel(program, name, NULL);
  OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
  return kernel;
}

// It uses the platform's last device.
static void set_up(void) {
  cl_platform_id platform;
  cl_device_id devices[8];
  cl_uint count;
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 8, devices, &count));
  device = devices[count - 1];
  context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, SIZE, host, NULL);
  tick = kernel_named("tick");
}

static cl_command_queue new_queue(cl_command_queue_properties flags) {
  cl_int status;
  cl_command_queue queue = clCreateCommandQueue(context, device, flags, &status);
  OK(status);
  return queue;
}

static void launch(cl_command_queue queue, cl_kernel kernel, cl_event after, cl_event *event) {
  const cl_event *waits = after ? &after : NULL;
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, !!after, waits, event));
}

static cl_int status_of(cl_event event) {
  cl_int status;
  OK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
  return status;
}

static cl_uint event_references(cl_event event) {
  cl_uint count;
  OK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof count, &count, NULL));
  return count;
}

// In PoCL a buffer holds the event of its last command. This replaces that with one of a spare queue.
static void let_go_of_events(cl_mem used) {
  cl_command_queue spare = new_queue(0);
  void *mapped = clEnqueueMapBuffer(spare, used, CL_TRUE, CL_MAP_WRITE, 0, 4, 0, NULL, NULL, NULL);
  OK(clEnqueueUnmapMemObject(spare, used, mapped, 0, NULL, NULL));
  OK(clFinish(spare));
  OK(clReleaseCommandQueue(spare));
}

// In PoCL each event holds its queue, so this never returns if an event has leaked.
static void release_when_unused(cl_command_queue queue) {
  let_go_of_events(buffer);
  for (cl_uint count = 0; count != 1; usleep(100))
    OK(clGetCommandQueueInfo(queue, CL_QUEUE_REFERENCE_COUNT, sizeof count, &count, NULL));
  OK(clReleaseCommandQueue(queue));
}

static void nothing(void *arguments) { (void)arguments; }

// Each transfer has a different size, so that no mistake can cancel another.
static void commands(cl_command_queue_properties flags) {
  cl_command_queue queue = new_queue(flags);
  cl_mem other = clCreateBufferWithProperties(context, NULL, 0, 2 * SIZE, NULL, NULL);
  char *shared = clSVMAlloc(context, 0, 4 * SIZE, 0);
  void *more = clSVMAlloc(context, 0, 8 * SIZE, 0);
  const size_t zero[3] = {0};
  const size_t regions[3][3] = {{2, 3, 5}, {3, 5, 7}, {5, 7, 11}};
  REPEAT(3) launch(queue, tick, NULL, NULL);
  OK(clEnqueueTask(queue, kernel_named("tock"), 0, NULL, NULL));
  OK(clEnqueueNativeKernel(queue, nothing, host, 4, 0, NULL, NULL, 0, NULL, NULL));
  OK(clEnqueueWriteBuffer(queue, other, CL_TRUE, 8, 100, host, 0, NULL, NULL));
  OK(clEnqueueReadBuffer(queue, other, CL_FALSE, 16, 200, host, 0, NULL, NULL));
  OK(clEnqueueCopyBuffer(queue, buffer, other, 24, 32, 300, 0, NULL, NULL));
  OK(clEnqueueFillBuffer(queue, other, host, 4, 40, 400, 0, NULL, NULL));
  OK(clEnqueueWriteBufferRect(queue, other, CL_FALSE, zero, zero, regions[0], 16, 256, 32, 512, host,
                              0, NULL, NULL));
  OK(clEnqueueReadBufferRect(queue, other, CL_TRUE, zero, zero, regions[1], 16, 256, 32, 512, host, 0,
                             NULL, NULL));
  OK(clEnqueueCopyBufferRect(queue, buffer, other, zero, zero, regions[2], 16, 256, 32, 512, 0, NULL,
                             NULL));
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared + 8, host, 1000, 0, NULL, NULL));
  OK(clEnqueueSVMMemcpy(queue, CL_FALSE, host, shared, 2000, 0, NULL, NULL));
  OK(clEnqueueSVMMemcpy(queue, CL_FALSE, more, shared + SIZE, 3000, 0, NULL, NULL));
  OK(clEnqueueSVMMemcpy(queue, CL_FALSE, host + 1000, host, 50, 0, NULL, NULL));
  OK(clEnqueueSVMMemFill(queue, more, host, 4, 4000, 0, NULL, NULL));
  OK(clFinish(queue));
  OK(clEnqueueSVMFree(queue, 1, &more, NULL, NULL, 0, NULL, NULL));
  OK(clFinish(queue));
  clSVMFree(context, shared);
  let_go_of_events(other);
  release_when_unused(queue);

  // The sub-buffer keeps `buffer` alive.
  const cl_buffer_region part = {0, 128};
  cl_int status;
  clCreateSubBuffer(buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &part, &status);
  OK(status);
  OK(clReleaseMemObject(buffer));
  OK(clReleaseMemObject(other));
}

static void describe(cl_command_queue queue) {
  cl_ulong words[8] = {0};
  size_t size = 99;
  SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof words, words, &size));
  printf("flags %lu in %zu bytes\n", words[0], size);
  SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, 0, NULL, NULL));
  SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, 1, words, NULL));
  SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 0, NULL, &size));
  SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, size, words, NULL));
  printf("list %lu %lu %lu in %zu bytes\n", words[0], words[1], words[2], size);
  SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 1, words, NULL));

  cl_event event;
  cl_event gate = clCreateUserEvent(context, NULL);
  launch(queue, tick, gate, &event);
  SHOW(event_references(event));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(queue));
  SHOW(clGetEventProfilingInfo(gate, CL_PROFILING_COMMAND_END, 8, words, NULL));
  SHOW(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, words, NULL));
  let_go_of_events(buffer);
  while (event_references(event) != 1) usleep(100);
  OK(clReleaseCommandQueue(queue));
  SHOW(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, words, NULL));
  OK(clReleaseEvent(event));
  OK(clReleaseEvent(gate));
}

// Prints what a program can see. Freed queues are likely to pass their handles on.
static void observations(void) {
  const cl_queue_properties lists[][5] = {
      {0}, {CL_QUEUE_PROPERTIES, 0}, {CL_QUEUE_PROPERTIES, 1}, {CL_QUEUE_PROPERTIES, 2},
      {CL_QUEUE_PROPERTIES, 3}, {CL_QUEUE_PROPERTIES, 1 << 20}, {7, 0, 8, 1},
  };
  cl_int status;
  REPEAT(12) {
    cl_command_queue queue = clCreateCommandQueue(context, device, at < 11 ? at % 4 : 1 << 20, &status);
    SHOW(status);
    if (queue) describe(queue);
  }
  REPEAT(8) {
    const cl_queue_properties *list = at < 7 ? lists[at] : NULL;
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, list, &status);
    SHOW(status);
    if (queue) describe(queue);
  }
  cl_command_queue queue = new_queue(0);
  cl_event event = (cl_event)8;
  SHOW(clEnqueueNDRangeKernel(queue, tick, 0, NULL, &one, NULL, 0, NULL, &event));
  SHOW(clEnqueueNDRangeKernel(NULL, tick, 1, NULL, &one, NULL, 0, NULL, &event));
  SHOW(clEnqueueReadBuffer(queue, buffer, CL_TRUE, SIZE, 1, host, 0, NULL, &event));
  const size_t zero[3] = {0};
  SHOW(clEnqueueWriteBufferRect(queue, buffer, CL_TRUE, zero, zero, NULL, 0, 0, 0, 0, host, 0, NULL, &event));
  SHOW(event == (cl_event)8);
  SHOW(clWaitForEvents(1, NULL));
  SHOW(clFinish(NULL));
  SHOW(clGetEventProfilingInfo(NULL, CL_PROFILING_COMMAND_END, 0, NULL, NULL));
  SHOW(clCreateBuffer(context, 0, 0, NULL, &status) == NULL);
  SHOW(status);
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, host, 0, NULL, NULL));
  printf("%d\n", host[0]);
  release_when_unused(queue);
}

static void failed_user_event(void) {
  cl_command_queue queue = new_queue(0);
  cl_event gate = clCreateUserEvent(context, NULL);
  cl_event events[2];
  launch(queue, tick, gate, &events[0]);
  launch(queue, tick, NULL, &events[1]);
  OK(clSetUserEventStatus(gate, -5));
  _exit(0);
}

// Holds two kernels behind a user event until a line arrives.
static void held(void) {
  cl_command_queue queue = new_queue(0);
  cl_event gate = clCreateUserEvent(context, NULL);
  launch(queue, tick, gate, NULL);
  launch(queue, tick, NULL, NULL);
  puts("held");
  fflush(stdout);
  getchar();
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(queue));
}

// Learns in one way that its kernels have ended, and leaves at once.
static void ending(const char *how) {
  cl_command_queue queue = new_queue(0);
  cl_event gate = clCreateUserEvent(context, NULL);
  cl_event last;
  REPEAT(99) launch(queue, tick, at ? NULL : gate, NULL);
  launch(queue, tick, NULL, &last);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  if (!strcmp(how, "finish")) OK(clFinish(queue));
  if (!strcmp(how, "wait")) OK(clWaitForEvents(1, &last));
  if (!strcmp(how, "read")) OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, host, 0, NULL, NULL));
  if (!strcmp(how, "poll")) while (status_of(last) != CL_COMPLETE) usleep(100);
  if (strcmp(how, "map")) _exit(0);
  clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, 4, 0, NULL, NULL, NULL);
}

static void *work(void *shared_queue) {
  cl_command_queue own = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_kernel kernel = kernel_named("tock");
  REPEAT(500) {
    launch(at % 2 ? own : shared_queue, kernel, NULL, NULL);
    if (at % 50 == 0) OK(clFinish(shared_queue));
  }
  OK(clFinish(own));
  release_when_unused(own);
  return NULL;
}

static void threads(void) {
  cl_command_queue queue = new_queue(0);
  pthread_t workers[8];
  REPEAT(8) pthread_create(&workers[at], NULL, work, queue);
  REPEAT(8) pthread_join(workers[at], NULL);
  OK(clFinish(queue));
  release_when_unused(queue);
}

// The parent has a launch that never starts. The device must be one that needs no threads.
static void forking(void) {
  cl_command_queue held = new_queue(0);
  cl_command_queue queue = new_queue(0);
  cl_event gate = clCreateUserEvent(context, NULL);
  OK(clEnqueueNativeKernel(held, nothing, host, 4, 0, NULL, NULL, 1, &gate, NULL));
  int status = 0;
  pid_t child = fork();
  if (child) waitpid(child, &status, 0);
  OK(status);
  cl_command_queue_properties flags;
  OK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
  OK((cl_int)flags);
  REPEAT(child ? 2 : 3) launch(queue, tick, NULL, NULL);
  OK(clFinish(queue));
}

// Prints the bytes of the heap that are in use after each round.
static void churn(void) {
  for (int round = 0; round < 3; round++) {
    REPEAT(5000) {
      cl_command_queue queue = new_queue(0);
      cl_mem scratch = clCreateBuffer(context, 0, 64, NULL, NULL);
      cl_kernel kernel = kernel_named(at % 2 ? "tick" : "tock");
      launch(queue, kernel, NULL, NULL);
      OK(clFinish(queue));
      OK(clReleaseKernel(kernel));
      OK(clReleaseMemObject(scratch));
      OK(clReleaseCommandQueue(queue));
    }
    printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
  }
}

// An older launch of the same out-of-order queue never starts, so the oldest is not the culprit.
static void fault(const char *name, int has_decoy) {
  cl_command_queue queue = new_queue(has_decoy ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0);
  REPEAT(3) launch(queue, tick, NULL, NULL);
  OK(clFinish(queue));
  if (has_decoy) OK(clEnqueueNativeKernel(queue, nothing, host, 4, 0, NULL, NULL, 1,
                                          (cl_event[]){clCreateUserEvent(context, NULL)}, NULL));
  launch(queue, kernel_named(name), NULL, NULL);
  OK(clFinish(queue));
}

int main(int count, char **words) {
  const char *name = words[1];
  const char *option = count > 2 ? words[2] : "0";
  set_up();
  if (!strcmp(name, "commands")) commands(atoi(option));
  else if (!strcmp(name, "observations")) observations();
  else if (!strcmp(name, "failed-user-event")) failed_user_event();
  else if (!strcmp(name, "held")) held();
  else if (!strcmp(name, "ending")) ending(option);
  else if (!strcmp(name, "threads")) threads();
  else if (!strcmp(name, "fork")) forking();
  else if (!strcmp(name, "churn")) churn();
  else fault(name, atoi(option));
}
