// Bugs that do not crash, and correct kernels that look like them. Each takes `in` and `out`, and
// runs in blocks of 128 threads.
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <math.h>
#include <string.h>

#define KERNEL(name) __global__ void name(const float *in, float *out)
#define T ((int)threadIdx.x)
#define ME ((int)(blockIdx.x * blockDim.x + threadIdx.x))

KERNEL(late_barrier) {
  __shared__ float part[128];
  part[T] = in[ME];
  __syncthreads();
  for (int w = 64; w > 0; w /= 2) {
    if (T < w) part[T] += part[T + w]; // racy sum
    if (w < 64) __syncthreads();
  }
  if (T == 0) out[blockIdx.x] = part[0];
}

KERNEL(lockstep) {
  __shared__ float cell[128];
  cell[T] = in[ME]; // lane's write
  out[ME] = cell[T ^ 1]; // neighbour's read
}

KERNEL(lost_update) {
  if (T == 0) out[0] += in[ME]; // across blocks
}

__device__ unsigned ticket;

template <bool has_fence> __device__ void last_block_sums(const float *in, float *out) {
  __shared__ bool is_last;
  if (T == 5) out[1 + blockIdx.x] = in[ME]; // partial result
  if (has_fence) __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicInc(&ticket, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (is_last && T < gridDim.x) atomicAdd(out, out[1 + T]); // gathered
}
KERNEL(unfenced) { last_block_sums<false>(in, out); }
KERNEL(fenced) { last_block_sums<true>(in, out); }

KERNEL(late_zero) {
  if (ME == 0) out[0] = 0; // zeroed
  __syncthreads();
  atomicAdd(out, 1); // added
}

KERNEL(early_reset) {
  if (T == 0) atomicAdd(out, 1); // counted
  if (ME == 384) out[0] = 0; // reset
}

KERNEL(half_filled) {
  __shared__ float cell[128];
  if (T < 96) cell[T] = in[ME];
  __syncthreads();
  out[ME] = cell[T]; // unfilled
}

KERNEL(dirty_counts) {
  int counts[8];
  for (int i = 0; i < (int)in[7]; ++i) counts[i] = i;
  out[ME] = 2 * counts[T % 8]; // uncounted
}

KERNEL(one_past) {
  out[ME] = in[ME + 1]; // one past
}

KERNEL(into_neighbour) {
  __shared__ float left[128], right[128];
  left[T] = in[ME], right[T] = 1;
  __syncthreads();
  out[ME] = left[T + 1] + right[T]; // into right
}

KERNEL(one_byte) {
  if (ME == 200) ((char *)out)[(int)in[128] * 16] = 1; // one byte
}

KERNEL(skewed) {
  if (ME == 3) out[0] = *(const float *)((const char *)in + 2 * (int)in[1]); // skewed
}

KERNEL(partial_barrier) {
  __shared__ float cell[128];
  cell[T] = in[ME];
  if (T < 64) __syncthreads(); // only half
  out[ME] = ((volatile float *)cell)[T];
}

KERNEL(idle_lanes) {
  __shared__ float cell[128];
  cell[T] = in[ME];
  if (T % 2 == 0) __syncthreads(); // even lanes
  if (T == 0) out[ME] = cell[2];
}

KERNEL(two_barriers) {
  if (T < 32) {
    out[ME] = 1;
    __syncthreads(); // first warp's
    out[ME] += in[0];
  } else {
    __syncthreads(); // the others'
  }
}

KERNEL(roots) {
  float shifted = ME == 300 ? -in[4] : in[ME];
  float root = sqrtf(shifted); // bad root
  out[ME] = root * 2 + 1; // root stored
}

KERNEL(overflow) {
  float top = ME == 77 ? in[100] : 1;
  float grown = expf(top); // too large
  out[ME] = grown / (grown + 1); // ratio
}

KERNEL(log_of_zero) { out[ME] = logf(in[ME]); }

KERNEL(narrowed) { ((__half *)out)[ME] = __float2half(in[ME] * 200); }

KERNEL(atomic_overflow) {
  if (T == 0) atomicAdd(out, 0x1p127f);
}

KERNEL(pole) { out[ME] = powf(in[ME], -0.5f); }

KERNEL(steep) { ((double *)out)[ME / 2] = cosh((double)in[ME / 2] * 3); }

KERNEL(high_half) {
  __half2 pair = __floats2half2_rn(1, ME == 9 ? in[260] : 2);
  ((__half2 *)out)[ME] = __hmul2(pair, pair);
}

KERNEL(doubled) {
  __shared__ float cell[128];
  cell[T] = in[ME]; // given
  __syncthreads();
  out[ME] = 2 * __shfl_xor_sync(~0u, cell[127 - T], 1);
}

KERNEL(unknown_to_us) {
  __shared__ float cell[128];
  asm volatile("pmevent 1;");
  cell[T] = in[ME]; // before the race
  out[ME] = cell[127 - T]; // in the race
}

// The rest are correct.

KERNEL(histogram) {
  __shared__ int bins[16];
  if (T < 16) bins[T] = 0;
  __syncthreads();
  atomicAdd(&bins[(int)in[ME] % 16], 1);
  __syncthreads();
  if (T < 16) atomicAdd(&out[T], bins[T]);
}

KERNEL(swap_loop) {
  int *cell = (int *)out, seen = *cell, expected;
  do {
    expected = seen;
    seen = atomicCAS(cell, expected, __float_as_int(fmaxf(__int_as_float(expected), in[ME])));
  } while (seen != expected);
}

KERNEL(warp_sum) {
  __shared__ float part[128];
  part[T] = in[ME];
  for (int w = 16; w > 0; w /= 2) {
    __syncwarp();
    float other = T % 32 < w ? part[T + w] : 0;
    __syncwarp();
    part[T] += other;
  }
  if (T % 32 == 0) out[ME / 32] = part[T];
}

struct Padded { char tag; double value; };

KERNEL(padding) {
  __shared__ Padded cell[128];
  __shared__ float tile[4][33];
  cell[T].tag = T, cell[T].value = in[ME];
  tile[T / 32][T % 32] = T;
  __syncthreads();
  if (blockIdx.x == 0 && T < 64) ((Padded *)out)[T] = cell[127 - T];
  for (int i = T; blockIdx.x == 0 && i < 4 * 33; i += 128) out[256 + i] = ((float *)tile)[i];
}

KERNEL(masked_softmax) {
  float score = T % 32 <= T / 4 ? in[ME] : -INFINITY, top = score;
  for (int w = 16; w > 0; w /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, w));
  float weight = expf(score - top), squashed = 1 / (1 + expf(in[ME]));
  out[ME] = T % 2 ? score * 0.5f : weight + squashed + (in[ME] > 9 ? logf(in[ME] - 9) : 0);
}

KERNEL(early_return) {
  __shared__ float cell[128];
  if (ME >= 400) return;
  cell[T] = in[ME];
  __syncthreads();
  out[ME] = cell[T ^ 1];
}

KERNEL(same_flag) {
  __shared__ int any;
  if (T == 0) any = 0;
  __syncthreads();
  if (in[ME] > 3) any = 1;
  __syncthreads();
  out[ME] = any;
}

__device__ unsigned turn;

KERNEL(aggregated) {
  auto group = cooperative_groups::coalesced_threads();
  unsigned first = group.thread_rank() == 0 ? atomicAdd(&turn, group.size()) : 0;
  out[group.shfl(first, 0) + group.thread_rank()] = 1;
}

KERNEL(last_resets) {
  if (T == 0 && atomicAdd(&turn, 1) == gridDim.x - 1) turn = 0;
}

__device__ int lock;

KERNEL(locked) {
  if (T % 32) return;
  while (atomicCAS(&lock, 0, 1)) {}
  __threadfence();
  out[0] += in[ME];
  __threadfence();
  atomicExch(&lock, 0);
}

// For watchpoints and origins.

KERNEL(handed_on) {
  __shared__ float cell[128];
  int turns = 0;
  cell[T] = in[ME]; // filled
  __syncthreads();
  for (int i = 0; i < 3; ++i) turns += 10; // turned
  out[ME] = cell[127 - T] + turns; // handed on
}

KERNEL(transposed) {
  int row = blockIdx.y * 8 + T / 16, column = blockIdx.x * 16 + T % 16;
  out[column * 8 * gridDim.y + row] = in[row * 16 * gridDim.x + column] * 3; // turned over
}

// The argument names a kernel, which is launched between two correct ones.
int main(int, char **argv) {
  float host[512], *in, *out;
  for (int i = 0; i < 512; ++i) host[i] = i;
  cudaMalloc(&in, sizeof host), cudaMalloc(&out, sizeof host);
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice), cudaMemset(out, 0, sizeof host);
  warp_sum<<<4, 128>>>(in, out);
#define MAYBE(name) if (!strcmp(argv[1], #name)) name<<<4, 128>>>(in, out);
  MAYBE(late_barrier) MAYBE(one_past) MAYBE(roots) MAYBE(fenced) MAYBE(handed_on) MAYBE(unknown_to_us)
  warp_sum<<<4, 128>>>(in, out);
  return cudaDeviceSynchronize();
}
