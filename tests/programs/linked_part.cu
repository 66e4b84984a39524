// The other half of linked.cu.
#include <cstdio>

__device__ int calls;

static __device__ __noinline__ int offset(int value) { return value + 100; }

__device__ int scale(int value) {
  int scaled = 10 * value;
  atomicAdd(&calls, 1);
  if (value == 3) printf("part %d\n", value);
  return scaled + offset(0);
}
