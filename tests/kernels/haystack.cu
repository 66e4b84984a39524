// 1,048,576 threads, of which only thread 28 of block 16382 meets a NaN. With an argument, it does so
// in a device function, on the last of 100 turns.
#include <vector>

__device__ __noinline__ float root(float x) {
  float r = sqrtf(x);
  return r; // called
}

__global__ void once(float *cells) {
  int me = blockIdx.x * blockDim.x + threadIdx.x;
  float w = sqrtf(cells[me]); // plain
  cells[me] = w; // stored
}

__global__ void often(float *cells) {
  int me = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int turn = 0; turn < 100; ++turn) sum += root(cells[me] + 99 - turn);
  cells[me] = sum;
}

int main(int count, char **) {
  std::vector<float> host(16384 * 64, 4.f);
  host[16382 * 64 + 28] = -0.5f;
  float *cells;
  cudaMalloc(&cells, 4 * host.size());
  cudaMemcpy(cells, host.data(), 4 * host.size(), cudaMemcpyHostToDevice);
  (count > 1 ? often : once)<<<16384, 64>>>(cells);
  return cudaDeviceSynchronize();
}
