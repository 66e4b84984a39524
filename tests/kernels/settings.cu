// Kernels that need what a host would have set up, or that leave part of their result without a value.

__constant__ float taps[2];
__constant__ float offset = 0.5f;
__constant__ int unused[4];
namespace tuning { __device__ int repeats; }
__device__ int calls, last;

extern "C" __global__ void filter(float *values) {
  atomicAdd(&calls, 1);
  last = 1;
  values[threadIdx.x] = values[threadIdx.x] * (taps[0] + taps[1]) * tuning::repeats + offset;
}

extern "C" __global__ void unwritten(float *out) {
  __shared__ float tile[32];
  if (threadIdx.x != 7) tile[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x ^ 1] + 1;
}

// Its copy takes along three bytes of padding, which nothing has set.
struct alignas(8) Tagged { char tag; int value; };
extern "C" __global__ void padded(Tagged *out) {
  __shared__ Tagged cells[32];
  cells[threadIdx.x].tag = 'a';
  cells[threadIdx.x].value = threadIdx.x;
  __syncthreads();
  ((long long *)out)[threadIdx.x] = ((long long *)cells)[threadIdx.x];
}

extern "C" __global__ void doubled(void *cells) { ((float *)cells)[threadIdx.x] *= 2; }
