// A shared-memory reduction, with barriers and constant memory.
#include "../harness.h"

__constant__ int weights[4] = {3, 1, 4, 1};

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  __shared__ int partial[8];
  int me = threadIdx.x;
  int mine = in[me] * weights[me & 3]; //@
  partial[me] = mine; //@
  if (me < 2) //@
    partial[n + me] = 0; //@
  __syncthreads();
  for (unsigned stride = 4; stride > 0; stride /= 2) {
    int other;
    bool works = me < stride; //@
    if (works) {
      other = partial[me + stride]; //@
      mine += other; //@
    }
    __syncthreads();
    if (works)
      partial[me] = mine; //@
    __syncthreads();
  }
  int total = partial[0]; //@
  float share = (float)in[me] / total; //@
  out[me] = total + (share > 0.1f); //@
}
