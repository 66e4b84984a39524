// A tiled product of square matrices, whose size is the argument. It is launched three times.
#include <cstdio>
#include <cstdlib>
#include <vector>

struct Pair { const float *left, *right; };

__global__ void tiled(const Pair *pair, float *out, int n, int round) {
  __shared__ float a[32][32], b[32][32];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * 32 + y, column = blockIdx.x * 32 + x;
  float sum = round;
  for (int start = 0; start < n; start += 32) {
    a[y][x] = pair->left[row * n + start + x];
    b[y][x] = pair->right[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 32; ++k) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  out[row * n + column] += sum; // summed
}

int main(int, char **argv) {
  int n = atoi(argv[1]);
  std::vector<float> host(n * n);
  for (int i = 0; i < n * n; ++i) host[i] = i % 5;
  float *left, *right, *out;
  for (float **own : {&left, &right, &out}) {
    cudaMalloc(own, 4 * n * n);
    cudaMemcpy(*own, host.data(), 4 * n * n, cudaMemcpyHostToDevice);
  }
  Pair both{left, right}, *pair;
  cudaMalloc(&pair, sizeof both);
  cudaMemcpy(pair, &both, sizeof both, cudaMemcpyHostToDevice);
  for (int round = 1; round <= 3; ++round) tiled<<<dim3(n / 32, n / 32), dim3(32, 32)>>>(pair, out, n, round);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
