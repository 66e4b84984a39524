__global__ void gather(float *cells, int stride) {
  int far = threadIdx.x * stride;
  cells[far] = 1;  // stores far away
}

int main() {
  float *cells;
  cudaMalloc(&cells, 256);
  gather<<<1, 2>>>(cells, 1 << 24);
  return cudaDeviceSynchronize();
}
