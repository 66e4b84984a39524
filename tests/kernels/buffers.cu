// Device memory, as host code sees it.
struct Particle { float mass; int id; const float *cell; };

template <unsigned Size, bool Halve> __global__ void fill(float *cells, Particle *particles) {
  int i = threadIdx.x;
  cells[i] = i == 7 ? nanf("") : i * (Halve ? 0.5f : 1.f) + 1;
  __syncthreads();
  particles[i] = {2.f * i, 100 + i, cells + i}; // filling
}

int main() {
  const int n = 300;
  float *cells, *gone;
  char *name;
  Particle *particles;
  cudaMalloc(&cells, n * sizeof(float));
  cudaMalloc(&particles, n * sizeof(Particle));
  cudaMalloc(&name, 8);
  cudaMemcpy(name, "kernel", 7, cudaMemcpyHostToDevice);
  cudaMalloc(&gone, 64 << 20);
  cudaFree(gone);
  fill<300, true><<<1, n>>>(cells, particles);
  cudaDeviceSynchronize();
  return 0; // filled
}
