// For each line of input, times COUNT launches of an empty kernel until they have ended, and prints the
// nanoseconds of one. The line says whether to wait for each, and whether to read its profiling event.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT 1000
#define OK(call) if ((call) != CL_SUCCESS) fprintf(stderr, "%s failed\n", #call), exit(1)

static double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
  cl_platform_id platform;
  cl_device_id device;
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  const char *source = "kernel void empty(void) {}";
  cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
  cl_kernel kernel = clCreateKernel(program, "empty", NULL);
  cl_command_queue plain = clCreateCommandQueue(context, device, 0, NULL);
  cl_command_queue profiled = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, NULL);
  static cl_event events[COUNT];
  const size_t one = 1;
  setlinebuf(stdout);
  puts("0");
  for (char line[32]; fgets(line, sizeof line, stdin);) {
    int waits = strstr(line, "waited") != NULL;
    int has_events = strstr(line, "events") != NULL;
    cl_command_queue queue = has_events ? profiled : plain;
    double start = now_ns();
    for (int at = 0; at < COUNT; at++) {
      OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &one, &one, 0, NULL, has_events ? &events[at] : NULL));
      if (waits) OK(clFinish(queue));
    }
    OK(clFinish(queue));
    for (int at = 0; has_events && at < COUNT; at++) {
      cl_ulong time;
      OK(clGetEventProfilingInfo(events[at], CL_PROFILING_COMMAND_START, sizeof time, &time, NULL));
      OK(clGetEventProfilingInfo(events[at], CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
      OK(clReleaseEvent(events[at]));
    }
    printf("%f\n", (now_ns() - start) / COUNT);
  }
}
