// Runs `kernel` on a GPU under nvcc, or on the CPU under g++, with the same input.
// A line that ends in the at-sign comment is a stop: both runs are recorded there.
#pragma once
#include <cstdio>

constexpr int THREADS = 6;
// One allocation, so that a pointer can be compared as an offset into it.
struct Arena {
  int ints[64];
  float floats[64];
  int out[64];
};

inline void fill(Arena &arena) {
  for (int i = 0; i < 64; ++i) {
    arena.ints[i] = (i * 37 + 11) % 101;
    arena.floats[i] = i * 0.375f - 3.f;
    arena.out[i] = 0;
  }
}

#ifdef __CUDACC__
__global__ void kernel(const int *in, const float *real, int *out, int n);

int main() {
  Arena host, *arena;
  fill(host);
  cudaMalloc(&arena, sizeof host);
  cudaMemcpy(arena, &host, sizeof host, cudaMemcpyHostToDevice);
  printf("arena %llu\n", (unsigned long long)arena);
  fflush(stdout);
  kernel<<<1, THREADS>>>(arena->ints, arena->floats, arena->out, THREADS);
  return cudaDeviceSynchronize() != cudaSuccess;
}
#else
#include <ucontext.h>
#define __global__
#define __device__
#define __constant__
#define __shared__ static
#define __noinline__
#define __forceinline__ inline

struct uint3 { unsigned x, y, z; };
struct int2 { int x, y; };
struct float3 { float x, y, z; };
struct float4 { float x, y, z, w; };
uint3 threadIdx, blockIdx, blockDim{THREADS, 1, 1};
Arena arena;
void kernel(const int *in, const float *real, int *out, int n);

// Each thread is a coroutine, and a barrier hands over to the next one.
static ucontext_t scheduler, threads[THREADS];
static bool finished[THREADS];
inline void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }

static void run_thread() {
  kernel(arena.ints, arena.floats, arena.out, THREADS);
  finished[threadIdx.x] = true;
}

int main() {
  static char stacks[THREADS][1 << 16];
  fill(arena);
  for (int t = 0; t < THREADS; ++t) {
    getcontext(&threads[t]);
    threads[t].uc_stack = {stacks[t], 0, sizeof stacks[t]};
    threads[t].uc_link = &scheduler;
    makecontext(&threads[t], run_thread, 0);
  }
  for (bool busy = true; busy;) {
    busy = false;
    for (threadIdx.x = 0; threadIdx.x < THREADS; ++threadIdx.x) {
      if (finished[threadIdx.x]) continue;
      busy = true;
      swapcontext(&scheduler, &threads[threadIdx.x]);
    }
  }
}
#endif
