// Opens a ring through dlopen, and calls dlclose while it is live. It stops itself at each step.
// With "unused", it opens no ring, and forks while another thread loads and unloads the library.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *load_and_unload(void *path) {
  for (;;) dlclose(dlopen(path, RTLD_NOW));
  return NULL;
}

static void fork_while_unloading(char *path) {
  pthread_t loader;
  assert(pthread_create(&loader, NULL, load_and_unload, path) == 0);
  for (int round = 0; round < 1000; round++) {
    int status;
    sigset_t blocked;
    if (fork() == 0) _exit(0);
    assert(wait(&status) > 0 && status == 0);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    assert(!sigismember(&blocked, SIGTERM));
  }
  _exit(0);
}

int main(int count, char **words) {
  assert(count == 3);
  void *writer, *library = dlopen(words[1], RTLD_NOW);
  if (strcmp(words[2], "unused") == 0) {
    assert(library && dlclose(library) == 0 && !dlopen(words[1], RTLD_NOW | RTLD_NOLOAD));
    fork_while_unloading(words[1]);
  }
  int (*open_ring)(void **, uint32_t, void *, size_t);
  *(void **)&open_ring = dlsym(library, "ringtap_open");
  assert(open_ring(&writer, 0, NULL, 0) == 0 && dlclose(library) == 0);
  raise(SIGSTOP);

  if (strcmp(words[2], "close") == 0) {
    void (*close_ring)(void *);
    *(void **)&close_ring = dlsym(dlopen(words[1], RTLD_NOW), "ringtap_close");
    close_ring(writer);
  } else if (strcmp(words[2], "fork") == 0 && fork() == 0) {
    // It outlives its parent, until its input is closed.
    return (int)read(0, &(char){0}, 1);
  }
  raise(SIGSTOP);
  return 5;
}
