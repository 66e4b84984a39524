// Layer norms of 8,192 rows of 768. In the last launch, the variance of row 6001 rounds to below 0.
// The argument is the number of launches.
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int ROWS = 8192, WIDTH = 768, THREADS = 256;

template <int width> __global__ void norm(const float *in, float *out) {
  __shared__ float sums[THREADS / 32], squares[THREADS / 32];
  const float *row = in + blockIdx.x * width;
  float sum = 0, square = 0;
  for (int i = threadIdx.x; i < width; i += THREADS) sum += row[i], square += __fmul_rn(row[i], row[i]);
  for (int w = 16; w > 0; w /= 2) sum += __shfl_xor_sync(~0u, sum, w), square += __shfl_xor_sync(~0u, square, w);
  if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum, squares[threadIdx.x / 32] = square;
  __syncthreads();
  sum = square = 0;
  for (int i = 0; i < THREADS / 32; ++i) sum += sums[i], square += squares[i];
  float mean = sum / width, variance = square / width - __fmul_rn(mean, mean);
  float scale = rsqrtf(variance + 1e-5f); // negative
  for (int i = threadIdx.x; i < width; i += THREADS) out[blockIdx.x * width + i] = (row[i] - mean) * scale;
}

int main(int, char **argv) {
  std::vector<float> host(ROWS * WIDTH);
  for (int i = 0; i < ROWS * WIDTH; ++i) host[i] = i % 13;
  float *in, *out, *large;
  cudaMalloc(&in, 4 * ROWS * WIDTH), cudaMalloc(&out, 4 * ROWS * WIDTH), cudaMalloc(&large, 256 << 20);
  cudaMemset(large, 0, 256 << 20);
  cudaMemcpy(in, host.data(), 4 * ROWS * WIDTH, cudaMemcpyHostToDevice);
  for (int left = atoi(argv[1]); left > 0; --left) {
    std::vector<float> flat(WIDTH, 1234.6f);
    if (left == 1) cudaMemcpy(in + 6001 * WIDTH, flat.data(), 4 * WIDTH, cudaMemcpyHostToDevice);
    norm<WIDTH><<<ROWS, THREADS>>>(in, out);
  }
  cudaError_t error = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorString(error)); // done
}
