#include <ringtap.h>

// This stands for a call such as MPI_Allreduce, which returns 0 on success.
static int all_reduce(float *values, int count) { return values && count > 0 ? 0 : 1; }

int main(void) {
  float gradients[1024] = {0};
  const uint32_t members[] = {0, 1, 2, 3};
  ringtap_group *world = ringtap_group_open(ringtap_global(), "world", 1, 4, members);
  for (int step = 0; step < 3; step++) {
    ringtap_collective *entered = ringtap_group_collective(world, "all_reduce", sizeof gradients);
    int error = all_reduce(gradients, 1024);
    ringtap_collective_finish(entered, error == 0);
  }
  ringtap_group_close(world);
}
