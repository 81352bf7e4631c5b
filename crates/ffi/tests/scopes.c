// Programs that use the process-wide ring. The first argument names the scenario.
// tools/interop/test_c_scopes.py runs them.
#define _GNU_SOURCE
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <ringtap.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(text, word) (strcmp(text, word) == 0)
#define TWO_SCOPES_ON_ONE_LINE RINGTAP_SCOPE("first"); RINGTAP_SCOPE("second")
enum { THREADS = 16, ROUNDS = 5000, SIGNALS = 5000 };

RINGTAP_DEFINE_NAME(X, "x");

static void step(void) { RINGTAP_SCOPE("step"); }

static int fail_early(void) {
  RINGTAP_SCOPE("early");
  errno = EDOM;
  return -1;
}

// Leaves blocks in each way that C has, and makes each of the other calls.
static void use_every_call(void) {
  for (int round = 0;; round++) {
    TWO_SCOPES_ON_ONE_LINE;
    if (round == 0) continue;
    if (round == 2) break;
  }
  assert(fail_early() < 0 && errno == EDOM);
  {
    RINGTAP_SCOPE("early");
    goto after;
  }
after:
  ringtap_set_thread_name(ringtap_global(), "decoder");
  for (char name[] = "layer0"; name[5] < '2'; name[5]++) {
    ringtap_execution execution = ringtap_execution_start(ringtap_global(), name);
    ringtap_execution_finish(&execution, name[5] == '0');
  }
  ringtap_span *request = ringtap_kernel_span_start(ringtap_global(), "request", "", NULL);
  ringtap_context parent = ringtap_span_context(request);
  ringtap_span *prefill = ringtap_kernel_span_start(ringtap_global(), "prefill", "gpu0", &parent);
  ringtap_span_finish(prefill, RINGTAP_SPAN_TIMEOUT, NULL);
  ringtap_span_finish(request, RINGTAP_SPAN_OK, NULL);
  ringtap_mark(ringtap_global(), "saved");
  ringtap_record_value(ringtap_global(), "loss", NAN);
  ringtap_record_value(ringtap_global(), "loss", 0.25);
  ringtap_status status = ringtap_emit(ringtap_global(), RINGTAP_CUSTOM, &X, 7);
  assert(status == (ringtap_prepare_thread(ringtap_global()) ? RINGTAP_OK : RINGTAP_DISABLED));
}

static pthread_barrier_t start;

static void *race(void *unused) {
  pthread_barrier_wait(&start);
  for (int round = 0; round < ROUNDS; round++) {
    RINGTAP_SCOPE("round");
    step();
  }
  return unused;
}

// The threads race to create the ring, and to be the first at each site.
static void race_on_threads(void) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, NULL, THREADS);
  for (int at = 0; at < THREADS; at++) assert(pthread_create(&threads[at], NULL, race, NULL) == 0);
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
}

static pid_t fork_in_a_scope(void) {
  RINGTAP_SCOPE("fork");
  return fork();
}

// The first process takes 1 step, its child 2, and its grandchild 3. All use the same site.
static void fork_twice(void) {
  for (int steps = 1;; steps++) {
    const ringtap_writer *own = ringtap_global();
    for (int at = 0; at < steps; at++) step();
    if (steps == 3) return;
    int status;
    if (fork_in_a_scope() > 0) {
      assert(wait(&status) > 0 && status == 0 && ringtap_global() == own);
      return;
    }
    ringtap_execution inherited = ringtap_execution_start(own, "step");
    ringtap_execution_finish(&inherited, true);
    assert(ringtap_global() != own);
  }
}

static ringtap_kernel *handle;
static atomic_int handled;

static void record_in_every_safe_way(void) {
  step();
  ringtap_emit(ringtap_global(), RINGTAP_CUSTOM, &X, 1);
  ringtap_kernel_record(handle, 10, true);
  ringtap_execution execution = ringtap_kernel_start(handle);
  ringtap_execution_finish(&execution, true);
  execution = ringtap_execution_start(ringtap_global(), "named");
  ringtap_execution_finish(&execution, true);
  ringtap_mark(ringtap_global(), "tick");
  ringtap_record_value(ringtap_global(), "level", 1);
}

static _Thread_local volatile sig_atomic_t is_in_handler;

// The program replaces the allocator, to catch a call that is not async-signal-safe.
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t);
void *malloc(size_t len) { return is_in_handler ? abort(), NULL : __libc_malloc(len); }
void *calloc(size_t count, size_t len) { return is_in_handler ? abort(), NULL : __libc_calloc(count, len); }

static void record_in_handler(int signal) {
  (void)signal;
  is_in_handler = true;
  record_in_every_safe_way();
  is_in_handler = false;
  handled++;
}

static void *only_take_a_signal(void *unused) {
  raise(SIGALRM);
  return unused;
}

// Handlers interrupt records, and one makes a thread's first record. Prints the number of rounds.
static void record_in_handlers(void) {
  handle = ringtap_kernel_open(ringtap_global(), "handle");
  record_in_every_safe_way();
  long rounds = 1;
  signal(SIGALRM, record_in_handler);
  pthread_t thread;
  assert(pthread_create(&thread, NULL, only_take_a_signal, NULL) == 0);
  pthread_join(thread, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
  for (; handled < SIGNALS; rounds++) record_in_every_safe_way();
  signal(SIGALRM, SIG_IGN);
  printf("%ld\n", rounds + handled);
}

static void *use_every_call_and_read(void *cancels) {
  if (cancels) pthread_cancel(pthread_self());
  use_every_call();
  ringtap_kernel_metrics(ringtap_global(), "early");
  ringtap_aggregated_metrics(ringtap_global());
  pthread_testcancel();
  return NULL;
}

static void on_a_thread(const char *how) {
  pthread_t thread;
  pthread_attr_t attributes;
  void *result;
  pthread_attr_init(&attributes);
  // A machine whose least stack is larger refuses this, and keeps its default.
  if (IS(how, "small")) pthread_attr_setstacksize(&attributes, 16384);
  assert(pthread_create(&thread, &attributes, use_every_call_and_read, IS(how, "cancelled") ? &thread : NULL) == 0);
  pthread_join(thread, &result);
  assert((result == PTHREAD_CANCELED) == IS(how, "cancelled"));
}

static void die_in_a_scope(void) {
  step();
  RINGTAP_SCOPE("all_reduce");
  raise(SIGKILL);
}

int main(int count, char **words) {
  assert(count == 2);
  if (IS(words[1], "calls")) use_every_call();
  else if (IS(words[1], "small") || IS(words[1], "cancelled")) on_a_thread(words[1]);
  else if (IS(words[1], "threads")) race_on_threads();
  else if (IS(words[1], "fork")) fork_twice();
  else if (IS(words[1], "signals")) record_in_handlers();
  else if (IS(words[1], "kill")) die_in_a_scope();
  else abort();
}
