// Arithmetic on 64-bit values, whose halves live and die apart.
#include "../harness.h"

__device__ __noinline__ long long mix(long long seed, unsigned shift) {
  long long high = seed << shift; //@
  unsigned long long folded = (unsigned long long)high ^ (seed >> 7); //@
  return (long long)(folded % 1000000000039ull); //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  long long big = 0x123456789ll * (me + 1); //@
  double ratio = big / 3.0; //@
  unsigned long long mask = ~0ull >> me; //@
  int low = (int)big; //@
  long long negative = -big - in[me]; //@
  const float *cursor = real + me; //@
  double sum = 0; //@
  for (long long k = 0; k < 3; ++k) {
    long long mixed = mix(big + k, 3 + me); //@
    sum += *cursor * ratio; //@
    cursor += 2; //@
    mask ^= mixed; //@
  }
  unsigned top = mask >> 32; //@
  long long quotient = negative / (low | 1); //@
  out[me] = top + (int)quotient + (sum > 0); //@
}
