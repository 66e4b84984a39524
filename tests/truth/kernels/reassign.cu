// Parameters and pointers that change, shadowed names, and plain copies.
#include "../harness.h"

__device__ __noinline__ int gcd(int a, int b) {
  while (b != 0) {
    int rest = a % b; //@
    a = b; //@
    b = rest; //@
  }
  return a; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int alias = me; //@
  int limit = n; //@
  in += me; //@
  n = n * 2 + me; //@
  int value = *in; //@
  int before = value; //@
  value = 12; //@
  {
    int value = before + 1; //@
    alias = value; //@
  }
  const int *end = in + 2; //@
  int divisor = 0; //@
  for (; in != end; ++in) {
    int previous = divisor; //@
    divisor = gcd(value + previous, *in % 4 * 3); //@
  }
  value = before; //@
  before = 0; //@
  int unused = value * 3; //@
  value = 1; //@
  value = 2; //@
  out += me; //@
  *out = divisor + alias + limit + n + before + value; //@
}
