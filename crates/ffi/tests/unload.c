// Opens a ring through dlopen, and calls dlclose while it is live. It stops itself at each step.
// With "unused", it opens no ring, and forks once the library is gone.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
  assert(count == 3);
  void *writer, *library = dlopen(words[1], RTLD_NOW);
  if (strcmp(words[2], "unused") == 0) {
    int status = 0;
    assert(library && dlclose(library) == 0 && !dlopen(words[1], RTLD_NOW | RTLD_NOLOAD));
    if (fork() > 0) wait(&status);
    return status != 0;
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
