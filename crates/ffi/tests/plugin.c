// A shared object with a copy of the library of its own. plugins.c loads two of them.
#include <ringtap.h>

__attribute__((visibility("default"))) void work(void) {
  RINGTAP_SCOPE("both");
  RINGTAP_SCOPE(PLUGIN);
}
