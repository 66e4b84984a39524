// Stores through addresses that leave the function.
#include "../harness.h"

struct Span { int first, count; };

__device__ __noinline__ void divide(int value, int by, int *quotient, int &rest) {
  *quotient = value / by; //@
  rest = value % by; //@
}

__device__ __noinline__ bool find(const int *values, int above, Span *found) {
  if (values[0] <= above) //@
    return false;
  found->first = values[0]; //@
  found->count = above; //@
  return true;
}

__device__ __forceinline__ void exchange(int &a, int &b) {
  int held = a; //@
  a = b; //@
  b = held; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int quotient, rest, left, right;
  Span span;
  int value = in[me + 1]; //@
  divide(value, 7, &quotient, rest); //@
  bool hit = find(in + me, 40, &span); //@
  int *either = me & 1 ? &left : &right; //@
  *either = quotient; //@
  left = rest; //@
  right = me; //@
  exchange(left, right); //@
  int extra = hit ? span.first : 0; //@
  out[me] = left - right + extra; //@
}
