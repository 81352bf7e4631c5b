/* Preloaded into a Python, this slows gloo's worker threads as a busy host can. They spin and don't
 * sleep, because a thread that waits for a core is runnable too. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

typedef int mutex_call(pthread_mutex_t *);

static bool is_worker(void) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strcmp(name, "pt_gloo_runloop") == 0;
}

static bool is_in_python(void *address) {
    Dl_info caller, python;
    return dladdr(address, &caller) && dladdr(dlsym(RTLD_DEFAULT, "Py_IsInitialized"), &python) &&
           caller.dli_fbase == python.dli_fbase;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void spin(double duration) {
    for (double end = milliseconds() + duration; milliseconds() < end;) {
    }
}

/* A worker is slow to take Python's lock. */
int pthread_mutex_lock(pthread_mutex_t *mutex) {
    static __thread double last_spin;
    if (is_worker() && is_in_python(__builtin_return_address(0))) {
        /* Taking and releasing the lock takes several calls. Only the first of them is slow. */
        spin(milliseconds() - last_spin > 20 ? 50 : 0);
        last_spin = milliseconds();
    }
    return ((mutex_call *)dlsym(RTLD_NEXT, "pthread_mutex_lock"))(mutex);
}

/* A worker lets go of a collective after the thread that waited for it. */
int pthread_mutex_unlock(pthread_mutex_t *mutex) {
    int result = ((mutex_call *)dlsym(RTLD_NEXT, "pthread_mutex_unlock"))(mutex);
    if (is_worker() && !is_in_python(__builtin_return_address(0))) {
        /* The tests look for this line, because they would pass if PyTorch renamed its threads. */
        static atomic_flag has_said = ATOMIC_FLAG_INIT;
        if (!atomic_flag_test_and_set(&has_said)) {
            puts("gloo is slow");
        }
        spin(2);
    }
    return result;
}
