// Bugs that one order of threads hides, bytes that are only partly written, and correct kernels that
// look like them. They are launched as those of silent.cu.
#include <cuda/atomic>
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL(name) __global__ void name(const float *in, float *out)
#define T ((int)threadIdx.x)
#define ME ((int)(blockIdx.x * blockDim.x + threadIdx.x))

__device__ int count;

KERNEL(early_total) {
  if (T != 0 || blockIdx.x < 2) return;
  out[atomicAdd(&count, 1)] = 1; // slot taken
  if (blockIdx.x == 3) out[9] = count; // total
}

KERNEL(unheeded) {
  if (T != 0) return;
  out[blockIdx.x] = in[ME]; // part
  __threadfence();
  atomicAdd(&count, 1);
  if (blockIdx.x == 3) out[9] = out[0]; // unheeded
}

KERNEL(volatile_sum) {
  if (T == 0 && blockIdx.x < 2) *(volatile float *)out += in[ME]; // volatile sum
}

KERNEL(reset_flag) {
  __shared__ int found;
  if (T % 64 == 63) found = 0; // lowered
  __syncwarp();
  if (in[ME] == 127) found = 1; // raised
  __syncthreads();
  out[ME] = found;
}

KERNEL(odd_tail) {
  __shared__ __align__(4) __half cells[128];
  if (T < 127) cells[T] = __float2half(in[ME]);
  __syncthreads();
  float2 pair = __half22float2(((__half2 *)cells)[T / 2]); // odd tail
  if (T % 2) out[ME] = pair.x + pair.y; // tail used
}

KERNEL(short_word) {
  __shared__ __align__(4) char cells[128];
  if (T < 125) cells[T] = 1;
  __syncthreads();
  if (T < 32) out[ME] = __dp4a(((int *)cells)[T], 0x01010101, 0); // short word
}

KERNEL(unset_sum) {
  float sum;
  for (int i = 0; i < 8; i++) sum += in[i]; // summed
  out[ME] = sum; // sum stored
}

KERNEL(shuffled_pointer) {
  __shared__ float left[128], right[128];
  left[T] = in[ME], right[T] = 1;
  __syncthreads();
  float *row = (float *)__shfl_sync(~0u, (unsigned long long)left, 0);
  out[ME] = row[T + 1] + right[127 - T]; // shuffled
}

KERNEL(ragged_rows) {
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, float> tile;
  fill_fragment(tile, 1);
  if (ME < 32) store_matrix_sync(out, tile, 17, mem_row_major); // ragged
}

KERNEL(unmade_barrier) {
  __shared__ unsigned long long barrier;
  unsigned at = __cvta_generic_to_shared(&barrier);
  if (T == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at)); // unmade
}

// For the names of places.

struct Point { float x, y; int id; };

KERNEL(unset_member) {
  __shared__ Point points[128];
  points[T].x = in[ME];
  if (T != 50) points[T].id = T;
  __syncthreads();
  out[ME] = points[T].id + points[T ^ 1].x;
}

KERNEL(next_row) {
  __shared__ float tile[8][16];
  tile[T / 16][T % 16] = in[ME];
  __syncthreads();
  out[ME] = tile[T / 16 + 1][T % 16];
}

KERNEL(rivals) {
  int *cells = (int *)out;
  if (blockIdx.x != 0) return;
  atomicAdd(cells, T + 1); // all add
  atomicCAS(cells + 1, 0, T + 100);
  atomicMax(cells + 2, T == 40 ? 9 : 1);
}

KERNEL(tallies) {
  __shared__ int total;
  if (T == 0) total = 0;
  __syncthreads();
  int slot = atomicAdd(&total, 3); // tallied
  __syncthreads();
  out[ME] = slot + 1000;
  if (T == 9) out[ME] = total * 2;
}

// The rest are correct.

KERNEL(shared_ticket) {
  __shared__ int ticket;
  if (T == 0) {
    out[1 + blockIdx.x] = in[ME];
    __threadfence();
    ticket = atomicAdd(&count, 1);
  }
  __syncthreads();
  if (T == 40 && ticket + 1 >= gridDim.x) out[0] = out[1] + out[2] + out[3] + out[4], count = 0;
}

KERNEL(half_of_a_word) {
  short *cells = (short *)out;
  if (ME == 0) cuda::atomic_ref<short, cuda::thread_scope_device>(cells[0]).fetch_add(1);
  if (ME == 40) cells[1] = 4;
}

KERNEL(guarded_tail) {
  __shared__ __align__(4) __half cells[128];
  if (T < 127) cells[T] = __float2half(in[ME]);
  __syncthreads();
  __half2 pair = ((__half2 *)cells)[T / 2];
  float2 twice = __half22float2(__hadd2(pair, pair));
  out[ME] = T < 126 ? twice.x + twice.y : twice.x;
}

KERNEL(set_when_needed) {
  float chosen;
  bool has_one = false;
  for (int i = 0; i < 8; i++)
    if (in[i] > T) chosen = in[i], has_one = true;
  if (has_one) out[ME] = chosen;
}

int main() {}
