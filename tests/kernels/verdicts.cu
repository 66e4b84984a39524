// Kernels on which `check` must neither raise a false alarm nor give a false all-clear. They are
// launched as those of silent.cu: 4 blocks of 128 threads, with in[i] == i.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>

#define KERNEL(name) __global__ void name(const float *in, float *out)
#define T ((int)threadIdx.x)
#define ME ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define SHARED(variable) ((unsigned)__cvta_generic_to_shared(&variable))

__device__ int flag;

// Correct kernels, in which an optimiser has every thread load what only one needs.

KERNEL(opens_once) {
  if (ME == 0 && flag == 0) flag = 1, out[0] = 7;
}

KERNEL(opens_in_block) {
  __shared__ int opened;
  if (T == 0) opened = in[0];
  __syncthreads();
  if (T == 0 && opened == 0) opened = 1, out[ME] = 7;
  __syncthreads();
  out[ME] += opened;
}

KERNEL(caps) {
  __shared__ int count;
  if (T == 0) count = in[9];
  __syncthreads();
  if (T == 0 && count > 3) count = count - 3;
  __syncthreads();
  out[ME] = count;
}

KERNEL(chooses) {
  __shared__ float seed;
  if (T == 0) seed = in[1];
  out[ME] = T == 0 ? seed : 0;
}

KERNEL(chooses_badly) {
  __shared__ float seed;
  if (T == 0) seed = in[1]; // seed set
  out[ME] = T == 70 ? seed : 0; // seed chosen
}

KERNEL(uses_after_barrier) {
  __shared__ float seed;
  if (T == 0) seed = 0;
  __syncthreads();
  float early = T == 70 ? seed : 0; // read early
  if (T == 0) seed = in[1]; // changed late
  __syncthreads();
  out[ME] = early + seed;
}

// Barriers.

KERNEL(roles) {
  __shared__ int cells[64];
  if (T < 64) {
    cells[T] = T;
    asm volatile("barrier.sync 0;" ::: "memory");
    out[ME] = 1;
  } else {
    asm volatile("barrier.sync 0; // consumer" ::: "memory");
    out[ME] = cells[T - 64];
  }
}

KERNEL(group_roles) {
  __shared__ int cells[64];
  auto block = cooperative_groups::this_thread_block();
  if (T < 64) {
    cells[T] = T;
    block.sync();
    out[ME] = 1;
  } else {
    block.sync();
    out[ME] = cells[T - 64];
  }
}

KERNEL(leaves_early) {
  if (T >= 32) return;
  __syncthreads(); // some have left
  out[ME] = 1;
}

KERNEL(odd_count) {
  if (T < 64) asm volatile("bar.sync 1, %0;" ::"r"(48 + (int)in[0])); // odd count
  out[ME] = 1;
}

// Shuffles.

KERNEL(exited_lanes) {
  if (T >= 20) return;
  float best = in[ME];
  for (int step = 16; step; step /= 2) best = fmaxf(best, __shfl_down_sync(~0u, best, step)); // from the exited
  if (T == 0) out[blockIdx.x] = best;
}

KERNEL(unmasked_lanes) {
  if (T % 32 < 16) out[ME] = __shfl_down_sync(0xffff, in[ME], 8); // from the unmasked
  __syncthreads();
}

KERNEL(unused_lanes) {
  if (T >= 20) return;
  float sum = in[ME];
  for (int step = 16; step; step /= 2) {
    float next = __shfl_down_sync(0xfffff, sum, step);
    if (T + step < 20) sum += next;
  }
  out[ME] = sum;
}

// The upper lanes branch on what they get from absent ones, and their results are not used.
KERNEL(unused_branches) {
  if (T >= 8) return;
  long best = in[ME];
  for (int step = 4; step; step /= 2) {
    long next = __shfl_down_sync(0xff, best, step);
    if (next > best) best = next;
  }
  float mean = logf(best / (long)in[3] + 1);
  if (T == 0) out[blockIdx.x] = mean;
}

KERNEL(used_branches) {
  if (T >= 7) return;
  float best = in[ME];
  for (int step = 4; step; step /= 2) {
    float next = __shfl_down_sync(0x7f, best, step); // decides the maximum
    if (next > best + 1000) best = 0;
  }
  if (T == 0) out[blockIdx.x] = best;
}

// Memory.

KERNEL(stack_overrun) {
  float first[4], second[4], third[4];
  int count = 4 + (int)in[1];
  for (int i = 0; i < 4; ++i) first[i] = second[i] = third[i] = in[i];
  for (int i = 0; i < count; ++i) second[(i + (int)in[0]) % 7] = 99; // into the next array
  out[ME] = first[T % 4] + second[T % 4] + third[T % 4];
}

KERNEL(bit_fields) {
  struct { unsigned kind : 4, age : 12; } items[8];
  for (int i = 0; i < (int)in[8]; ++i) items[i].kind = in[i], items[i].age = T;
  out[ME] = items[T % 8].age;
}

struct Sample { short left, right; };
KERNEL(unset_struct) {
  Sample sample;
  ((Sample *)out)[ME] = sample; // nothing set
}

KERNEL(copies) {
  __shared__ float cells[128];
  __pipeline_memcpy_async(&cells[T], &in[ME], 4);
  __pipeline_commit();
  __syncthreads();
  out[ME] = cells[127 - T];  // before the copy has landed
}

KERNEL(stores_nothing) {
  if (in[ME] < 0) out[ME] = 1;
}

int main() {}
