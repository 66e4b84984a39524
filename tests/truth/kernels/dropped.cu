// Assignments whose results are never read, which nvcc removes even with -G.
#include "../harness.h"

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int count = in[me]; //@
  int turns = 0; //@
  float level = real[me]; //@
  out[me] = count + (int)level; //@
  count += 5;
  out[me] += 1; //@
  level = level * 2;
  n = n + 1;
  out[me] += 2; //@
  for (int i = 0; i < 2; ++i) {
    out[me] += i; //@
    turns++;
  }
  int chosen = me > 2 ? in[0] : me; //@
  bool seen = me == 1; //@
  if (me & 1) {
    out[me] += chosen; //@
    chosen--;
  }
  seen = seen || in[me] > 50; //@
  in++;
  out[me] += seen; //@
}
