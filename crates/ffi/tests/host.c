// Hosts that treat their descriptors, signals and threads as they please. The first argument names
// the scenario. tools/interop/test_c_host.py runs them.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <ringtap.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(text, word) (strcmp(text, word) == 0)
enum { OWN_FILES = 8, OLD_TIME = 1000 };

RINGTAP_DEFINE_NAME(X, "x");

static ringtap_writer *open_ring(uint32_t contents) {
  ringtap_writer *writer;
  assert(ringtap_open(&writer, contents, NULL, 0) == RINGTAP_OK);
  return writer;
}

static void close_from(int lowest) {
  for (int descriptor = lowest; descriptor < 1024; descriptor++) close(descriptor);
}

static void open_own_files(int descriptors[OWN_FILES]) {
  for (int at = 0; at < OWN_FILES; at++) {
    descriptors[at] = open((char[]){'0' + at, 0}, O_RDWR | O_CREAT, 0600);
    assert(futimens(descriptors[at], (struct timespec[]){{OLD_TIME, 0}, {OLD_TIME, 0}}) == 0);
  }
}

static void assert_untouched(const int descriptors[OWN_FILES]) {
  for (int at = 0; at < OWN_FILES; at++) {
    struct stat status;
    assert(fstat(descriptors[at], &status) == 0);
    assert(status.st_mtime == OLD_TIME && status.st_size == 0);
  }
}

// Closes every descriptor, 0 to 2 included, before or after the ring opens, and reuses the numbers.
static void reuse_descriptors(const char *when) {
  int own[OWN_FILES], status;
  ringtap_writer *writer = IS(when, "after") ? open_ring(RINGTAP_EVENTS) : NULL;
  close_from(0);
  if (IS(when, "between")) writer = open_ring(RINGTAP_EVENTS);
  open_own_files(own);
  assert(own[0] == 0 && own[OWN_FILES - 1] == OWN_FILES - 1);
  if (IS(when, "before")) writer = open_ring(RINGTAP_EVENTS);
  ringtap_emit(writer, RINGTAP_CUSTOM, &X, 1);
  if (fork() == 0) {
    ringtap_close(writer);
    assert_untouched(own);
    exit(0);
  }
  assert(wait(&status) > 0 && status == 0);
  raise(SIGSTOP);
  ringtap_mark_clean_exit();
  ringtap_close(writer);
  assert_untouched(own);
}

static atomic_bool done;

static void *print_until_done(void *unused) {
  while (!done) {
    for (int stream = 0; stream <= 2; stream++) assert(write(stream, "garbage", 7) < 0);
  }
  return unused;
}

// One thread prints to standard streams that are closed, while another opens and closes rings.
static void print_to_closed_streams(void) {
  pthread_t printer;
  close_from(0);
  pthread_create(&printer, NULL, print_until_done, NULL);
  for (int round = 0; round < 300; round++) ringtap_close(open_ring(RINGTAP_EVENTS));
  done = true;
  pthread_join(printer, NULL);
}

static void *open_one(void *unused) {
  open_ring(RINGTAP_EVENTS);
  return unused;
}

// The test holds the directory's lock, so the opening is still under way at the dup2.
static void redirect_during_an_open(void) {
  pthread_t opener;
  int log = open("/dev/null", O_WRONLY);
  close(1);
  pthread_create(&opener, NULL, open_one, NULL);
  while (fcntl(1, F_GETFD) < 0) sched_yield();
  assert(dup2(log, 1) == 1);
  pthread_join(opener, NULL);
  assert(write(1, "x", 1) == 1);
}

static void open_and_emit(void) { ringtap_emit(open_ring(RINGTAP_EVENTS), RINGTAP_CUSTOM, &X, 1); }

// Handlers that were installed before ringtap's run while it is in the middle of the fork.
static void open_in_fork_handlers(void) {
  sigset_t blocked;
  int status;
  pthread_atfork(open_and_emit, open_and_emit, open_and_emit);
  open_and_emit();
  pid_t child = fork();
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  assert(!sigismember(&blocked, SIGTERM));
  if (child > 0) assert(wait(&status) == child && status == 0);
}

static const char *handler_calls;
static _Atomic(ringtap_writer *) kept;

static void close_kept(void) { ringtap_close(atomic_exchange(&kept, NULL)); }

static void end_now(int signal) {
  (void)signal;
  if (IS(handler_calls, "exit")) exit(0);
  ringtap_mark_clean_exit();
  _exit(0);
}

static void *open_and_close(void *unused) {
  for (;;) ringtap_close(open_ring(RINGTAP_EVENTS));
  return unused;
}

// A signal lands after `delay` microseconds of forking, or of opening and closing, or of both.
static void race_with_a_signal(const char *work, const char *calls, long delay) {
  handler_calls = calls;
  atexit(close_kept);
  kept = open_ring(RINGTAP_EVENTS);
  signal(SIGALRM, end_now);
  if (IS(work, "both")) {
    pthread_t opener;
    pthread_create(&opener, NULL, open_and_close, NULL);
  }
  setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, delay}}, NULL);
  if (IS(work, "open")) open_and_close(NULL);
  for (;;) {
    if (fork() == 0) _exit(0);
    wait(NULL);
  }
}

static void *use_every_part(void *cancels) {
  if (cancels) pthread_cancel(pthread_self());
  // The later runs replace the earlier ones, and count them in the eviction record.
  for (int run = 0; run < 3; run++) {
    ringtap_writer *writer = open_ring(RINGTAP_SPANS);
    ringtap_record_execution_start(writer, "k", 1);
    ringtap_span_finish(ringtap_span_start(writer, "span", "", NULL), RINGTAP_SPAN_OK, NULL);
    assert(ringtap_aggregated_metrics(writer).in_flight == 1);
    ringtap_reset_all_metrics(writer);
    ringtap_mark_clean_exit();
    ringtap_close(writer);
  }
  done = true;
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
  pthread_create(&thread, &attributes, use_every_part, IS(how, "cancelled") ? &thread : NULL);
  pthread_join(thread, &result);
  assert(done && (result == PTHREAD_CANCELED) == IS(how, "cancelled"));
}

static void end(const char *how) {
  ringtap_writer *writer = open_ring(RINGTAP_EVENTS);
  if (IS(how, "close")) ringtap_close(writer);
  if (IS(how, "mark-clean")) ringtap_mark_clean_exit();
  if (IS(how, "mark-code")) ringtap_mark_exit(259);
  if (IS(how, "exception")) {
    ringtap_record_exception("std::bad_alloc");
    abort();
  }
  if (how[0] == 'm') _exit(259);
  exit(259);
}

// Workers of a master that has telemetry off each print the context of a span.
static void fork_workers(void) {
  ringtap_span *disabled = ringtap_span_start(NULL, "warm-up", "", NULL);
  assert(!ringtap_context_to_traceparent(ringtap_span_context(disabled)).text[0]);
  for (int worker = 0; worker < 3; worker++) {
    if (fork() == 0) {
      ringtap_span *span = ringtap_span_start(open_ring(RINGTAP_SPANS), "request", "", NULL);
      puts(ringtap_context_to_traceparent(ringtap_span_context(span)).text);
      exit(0);
    }
    wait(NULL);
  }
}

int main(int count, char **words) {
  assert(count >= 2);
  if (IS(words[1], "descriptors")) reuse_descriptors(words[2]);
  else if (IS(words[1], "closed-streams")) print_to_closed_streams();
  else if (IS(words[1], "redirect")) redirect_during_an_open();
  else if (IS(words[1], "fork-handlers")) open_in_fork_handlers();
  else if (IS(words[1], "signal")) race_with_a_signal(words[2], words[3], atol(words[4]));
  else if (IS(words[1], "thread")) on_a_thread(words[2]);
  else if (IS(words[1], "end")) end(words[2]);
  else if (IS(words[1], "fork")) fork_workers();
  else abort();
}
