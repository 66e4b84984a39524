// Shared variables of every alignment and kind, and packed floats, in one block of 32 threads.
#include <cuda_fp8.h>

struct Pair { short low, high; };
__shared__ int outer[5];
extern __shared__ float dynamic[];

__device__ int *helper() {
  __shared__ int inner[3];
  return inner;
}

__global__ void layout(float *out) {
  __shared__ char letters[3];
  __shared__ double wide[7];
  __shared__ int one;
  __shared__ alignas(64) float tile[4][8];
  __shared__ Pair pair[2];
  int me = threadIdx.x;
  __nv_fp8x4_e4m3 four(make_float4(me, -2.f, 0.5f, 448.f));
  tile[me / 8][me % 8] = me + 0.5f, dynamic[me] = -me;
  helper()[me % 3] = 300 + me % 3, outer[me % 5] = 500 + me % 5;
  letters[me % 3] = 'a' + me % 3, wide[me % 7] = me % 7 * 0.25, one = 77 + out[0];
  pair[me % 2].low = 1, pair[me % 2].high = 2;
  __syncthreads();
  int next = out[me];
  float sum = tile[next][me % 8] + dynamic[next] + helper()[next] + outer[next] + letters[next] +
              wide[next] + one + pair[next].low + pair[next].high;
  if (sum != 0) out[me] = four.__x + __shfl_xor_sync(~0u, sum, 1);
  __threadfence(); // last
}

int main() {
  float *out;
  cudaMalloc(&out, 128), cudaMemset(out, 0, 128);
  layout<<<1, 32, 128>>>(out);
  return cudaDeviceSynchronize();
}
