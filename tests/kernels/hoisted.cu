// The compiler starts the second load before the arithmetic that precedes it.
__global__ void hoisted(const float *__restrict__ in, float *out) {
  float x = in[threadIdx.x]; // first
  float y = x * x + 3.f; // passed
  float z = y * in[threadIdx.x + 32]; // hoisted
  out[threadIdx.x] = z;
}

int main() {
  float *cells;
  cudaMalloc(&cells, 512);
  hoisted<<<1, 32>>>(cells, cells + 64);
  return cudaDeviceSynchronize();
}
