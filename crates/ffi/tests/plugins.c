// Loads the two plugins that its arguments name. Threads call the first once and the second twice
// in each round, and then a forked child does the same. tools/interop/test_c_scopes.py runs it.
// With a third argument, the plugins only record once each before the fork, the second one first.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 1000 };

static void (*work[2])(void);
static pthread_barrier_t start;

// Half of the threads begin with each plugin, so that the two rings are created at the same time.
static void *call_both(void *is_reversed) {
  pthread_barrier_wait(&start);
  for (int round = 0; round < ROUNDS; round++) {
    work[is_reversed ? 1 : 0]();
    work[is_reversed ? 0 : 1]();
    work[1]();
  }
  return NULL;
}

static void call_on_threads(void) {
  pthread_t threads[THREADS];
  for (int at = 0; at < THREADS; at++) {
    assert(pthread_create(&threads[at], NULL, call_both, at % 2 ? &start : NULL) == 0);
  }
  for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
}

static void call_in_reverse(void) {
  work[1]();
  work[0]();
}

int main(int count, char **words) {
  assert(count == 3 || count == 4);
  for (int at = 0; at < 2; at++) {
    void *plugin = dlopen(words[1 + at], RTLD_NOW);
    assert(plugin);
    *(void **)&work[at] = dlsym(plugin, "work");
  }
  pthread_barrier_init(&start, NULL, THREADS);
  void (*call)(void) = count == 4 ? call_in_reverse : call_on_threads;
  call();
  pid_t child = fork();
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, NULL, &blocked);
  assert(!sigismember(&blocked, SIGTERM));
  int status;
  if (child == 0) call();
  else assert(wait(&status) > 0 && status == 0);
}
