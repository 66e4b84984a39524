// What compilers make of calls, tables, the heap, warps and waiting. Each thread writes FACTS numbers.
#include <cstdio>
#include <cstdlib>

constexpr int FACTS = 8;
struct Shape { __device__ virtual int corners() const = 0; };
struct Triangle : Shape { __device__ int corners() const override { return 3; } };
struct Square : Shape { __device__ int corners() const override { return 4; } };
struct Wide { char tag; double real; short parts[3]; };

__device__ __noinline__ int doubled(int x) { return 2 * x; }
__device__ __noinline__ int squared(int x) { return x * x; }
__device__ int (*table[2])(int) = {doubled, squared};
__device__ __noinline__ int fibonacci(int k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }
__device__ __noinline__ Wide turned(Wide w) { return {w.tag, w.real / 2, {w.parts[2], w.parts[1], w.parts[0]}}; }
__device__ int lock, visitors, last_has_begun;

extern "C" __global__ void features(int *out) {
  int me = blockIdx.x * blockDim.x + threadIdx.x, *facts = out + me * FACTS;
  // The first block waits for the last.
  if (blockIdx.x == gridDim.x - 1) atomicExch(&last_has_begun, 1);
  if (blockIdx.x == 0) while (!*(volatile int *)&last_has_begun) {}
  facts[0] = table[me % 2](me);
  facts[1] = fibonacci(me % 10);
  Triangle triangle;
  Square square;
  const Shape *volatile shape = me % 3 ? (const Shape *)&triangle : &square;
  facts[2] = shape->corners();
  Wide wide = turned({1, 2.0 * me, {2, 3, 4}});
  facts[3] = wide.tag + (int)wide.real + wide.parts[0];
  int *own = (int *)malloc(2 * sizeof(int));
  own[1] = me;
  facts[4] = ((volatile int *)own)[1];
  free(own);
  if (me % 2) facts[5] = __shfl_xor_sync(~0u, me, 1);
  else facts[5] = __shfl_xor_sync(~0u, -me, 1);
  facts[6] = __syncthreads_count(me % 4 == 0);
  // Lanes of one warp take a lock in turn.
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence();
  facts[7] = (*(volatile int *)&visitors)++;
  __threadfence();
  atomicExch(&lock, 0);
  if (me == 5) printf("%s|%5d|%-4u|%#x|%8.3f|%g|%lld|%c|%%\n", "text", -me, me, 255, 3.14159, 1e-7, 1ll << 40, 'z');
}

int main() {}
