// Recursion to a depth that differs by thread, with values in every caller.
#include "../harness.h"

__device__ __noinline__ int descend(int depth, long long carried) {
  int doubled = depth * 2; //@
  if (depth <= 0) //@
    return (int)(carried % 97);
  float share = depth / 4.f; //@
  int below = descend(depth - 1, carried * 1000003 + doubled); //@
  int result = below + doubled + (int)share; //@
  return result; //@
}

__device__ __noinline__ int fibonacci(int k) {
  if (k < 2) //@
    return k;
  int first = fibonacci(k - 1);
  int second = fibonacci(k - 2);
  return first + second; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int seed = in[me]; //@
  int deep = descend(me % 4, seed); //@
  int fib = fibonacci(me % 2 + 2); //@
  out[me] = deep + fib + seed; //@
}
