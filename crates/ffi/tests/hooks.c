// Hosts that record from their fork handlers and constructors, or under locks that those take. The
// first argument names the scenario. tools/interop/test_c_scopes.py runs them.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <ringtap.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define IS(text, word) (strcmp(text, word) == 0)

void while_loading(void);

#ifdef PLUGIN
__attribute__((constructor)) static void load(void) { while_loading(); }
#else
static atomic_int worker_id, has_begun, has_recorded;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void record(void) { RINGTAP_SCOPE("step"); }

static void wait_until_set(atomic_int *flag) {
  while (!*flag) sched_yield();
}

static int is_blocked(int signal) {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  return sigismember(&blocked, signal);
}

static void fork_and_wait(void) {
  int status;
  pid_t child = fork();
  assert(!is_blocked(SIGTERM));
  if (child == 0) exit(0);
  assert(wait(&status) > 0 && status == 0);
}

// Opening any ring installs ringtap's handlers, which then run around those that the host has.
static void open_other_ring(void) {
  ringtap_writer *writer;
  assert(setenv("RINGTAP_NAME", "other", 1) == 0);
  assert(ringtap_open(&writer, RINGTAP_EVENTS, NULL, 0) == RINGTAP_OK);
  assert(setenv("RINGTAP_NAME", "job", 1) == 0);
}

static void lock(void) {
  has_begun = 1;
  pthread_mutex_lock(&mutex);
}

static void unlock(void) { pthread_mutex_unlock(&mutex); }

static void *record_under_the_lock(void *unused) {
  pthread_mutex_lock(&mutex);
  worker_id = gettid();
  wait_until_set(&has_begun);
  record();
  unlock();
  return unused;
}

static void fork_while_a_thread_has_the_lock(void) {
  pthread_t worker;
  pthread_atfork(lock, unlock, unlock);
  open_other_ring();
  pthread_create(&worker, NULL, record_under_the_lock, NULL);
  wait_until_set(&worker_id);
  fork_and_wait();
  pthread_join(worker, NULL);
}

static void *record_with_signals(void *unused) {
  assert(!is_blocked(SIGTERM));
  record();
  return unused;
}

static void restart_pool(void) {
  pthread_t worker;
  pthread_create(&worker, NULL, record_with_signals, NULL);
  pthread_join(worker, NULL);
  record();
}

static sigset_t saved_mask;

static void save_mask(void) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &saved_mask);
}

static void restore_mask(void) { pthread_sigmask(SIG_SETMASK, &saved_mask, NULL); }

static void expect_blocked_signals(void) { assert(is_blocked(SIGTERM)); }

static void fork_with_handlers_that_save_the_mask(void) {
  pthread_atfork(NULL, expect_blocked_signals, expect_blocked_signals);
  pthread_atfork(save_mask, restore_mask, restore_mask);
  record();
  fork_and_wait();
}

static sigjmp_buf after_the_fork;
static int is_to_be_interrupted;

static void jump(int signal) { siglongjmp(after_the_fork, signal); }

static void interrupt_once(void) {
  if (is_to_be_interrupted && !atomic_exchange(&has_begun, 1)) raise(SIGINT);
}

// This runs before every constructor, so the signal is pending when ringtap's child handler starts.
static void install_first(void) { pthread_atfork(NULL, NULL, interrupt_once); }
__attribute__((section(".preinit_array"), used)) static void (*first)(void) = install_first;

// A signal handler jumps, as a shell's does, so the child skips the rest of its fork handlers.
static void fork_again_after_a_jump(void) {
  record();
  signal(SIGINT, jump);
  is_to_be_interrupted = 1;
  if (sigsetjmp(after_the_fork, 1)) {
    fork_and_wait();
    exit(0);
  }
  fork_and_wait();
}

static void go_on_in_a_child_once(void) {
  int status;
  if (atomic_exchange(&has_begun, 1)) return;
  if (fork() != 0) exit(wait(&status) < 0 || status != 0);
  record();
}

// The outer fork is finished by the child of an inner one, which has opened a ring by then.
static void fork_inside_a_fork(void) {
  int status;
  pthread_atfork(go_on_in_a_child_once, NULL, NULL);
  open_other_ring();
  if (fork() == 0) {
    // This goes to a ring of the child's own, which the test does not look at.
    assert(setenv("RINGTAP_NAME", "last", 1) == 0);
    record();
    exit(0);
  }
  assert(wait(&status) > 0 && status == 0);
}

typedef void handler(void);
static _Thread_local int is_slow_to_install;

// glibc's pthread_atfork calls this, so the host can hold up a thread that installs ringtap's handlers.
int __register_atfork(handler *prepare, handler *parent, handler *child, void *library) {
  static int (*next)(handler *, handler *, handler *, void *);
  if (!next) *(void **)&next = dlsym(RTLD_NEXT, "__register_atfork");
  if (is_slow_to_install) {
    has_begun = 1;
    wait_until_set(&has_recorded);
  }
  return next(prepare, parent, child, library);
}

static void *record_slowly(void *unused) {
  is_slow_to_install = 1;
  record();
  return unused;
}

// Two threads race, so ringtap's handlers are installed both before and after the host's.
static void fork_with_handlers_installed_twice(void) {
  pthread_t worker;
  pthread_create(&worker, NULL, record_slowly, NULL);
  wait_until_set(&has_begun);
  record();
  pthread_atfork(save_mask, restore_mask, restore_mask);
  has_recorded = 1;
  pthread_join(worker, NULL);
  fork_and_wait();

  // The next fork must restore its own mask, not that of the first.
  sigset_t added;
  sigemptyset(&added);
  sigaddset(&added, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &added, NULL);
  fork_and_wait();
  assert(is_blocked(SIGUSR1));
}

static void *record_during_the_load(void *unused) {
  wait_until_set(&has_begun);
  worker_id = gettid();
  record();
  has_recorded = 1;
  return unused;
}

static int is_asleep(int thread) {
  char path[64], state = 0;
  snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
  FILE *file = fopen(path, "r");
  if (!file) return 0;
  int is_read = fscanf(file, "%*d %*s %c", &state) == 1;
  fclose(file);
  return is_read && state == 'S';
}

// The plugin's constructor holds the loader's lock. It records once the worker waits for that lock.
void while_loading(void) {
  has_begun = 1;
  wait_until_set(&worker_id);
  while (!has_recorded && !is_asleep(worker_id)) sched_yield();
  record();
}

static void load_while_a_thread_records(const char *plugin) {
  pthread_t worker;
  pthread_create(&worker, NULL, record_during_the_load, NULL);
  assert(dlopen(plugin, RTLD_NOW));
  pthread_join(worker, NULL);
}

static int records_in_the_child;

static void record_in_the_child(void) {
  if (records_in_the_child) record();
}

__attribute__((constructor)) static void install(void) {
  pthread_atfork(NULL, NULL, record_in_the_child);
}

int main(int count, char **words) {
  assert(count == 3);
  if (IS(words[1], "lock")) {
    fork_while_a_thread_has_the_lock();
  } else if (IS(words[1], "mask")) {
    fork_with_handlers_that_save_the_mask();
  } else if (IS(words[1], "twice")) {
    fork_with_handlers_installed_twice();
  } else if (IS(words[1], "jump")) {
    fork_again_after_a_jump();
  } else if (IS(words[1], "nested")) {
    fork_inside_a_fork();
  } else if (IS(words[1], "load")) {
    load_while_a_thread_records(words[2]);
  } else {
    if (IS(words[1], "prepare")) pthread_atfork(record, NULL, NULL);
    if (IS(words[1], "pool")) pthread_atfork(NULL, NULL, restart_pool);
    records_in_the_child = IS(words[1], "constructor");
    if (!records_in_the_child) open_other_ring();
    fork_and_wait();
  }
}
#endif
