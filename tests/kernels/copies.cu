// Copies and stores in which one thread has a bad address. The argument says which.
#include <cstring>

template <int Kind> struct Tag {};

template <class T, int Kind> __global__ void stage(const T *in, T *out, Tag<Kind>) {
  __shared__ __align__(16) T tile[256];
  const T *from = in + 4 * threadIdx.x;
  unsigned to = __cvta_generic_to_shared(tile + 4 * threadIdx.x);
  if (Kind == 'g' && threadIdx.x == 37) from += 1ll << 32;
  if (Kind == 's' && threadIdx.x == 38) to += 1 << 16;
  if (Kind == 'm' && threadIdx.x == 39) from += 1;
  if (Kind == 'a' && threadIdx.x == 40) to += 4;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from)); // copy
  asm volatile("cp.async.wait_all;");
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x] + (from - in) + to;
}

// The top byte of a shared address names a block of the cluster.
__global__ void scatter(float *out, int far) {
  __shared__ float cells[64];
  cells[threadIdx.x == 41 ? far : threadIdx.x] = 1; // store
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x];
}

template <char Kind> void launch(float *cells) {
  stage<<<1, 64>>>(cells, cells + 512, Tag<Kind>{}); // launch
}

int main(int, char **argv) {
  float *cells;
  cudaMalloc(&cells, 4096);
  if (!strcmp(argv[1], "global")) launch<'g'>(cells);
  if (!strcmp(argv[1], "shared")) launch<'s'>(cells);
  if (!strcmp(argv[1], "misaligned")) launch<'m'>(cells);
  if (!strcmp(argv[1], "askew")) launch<'a'>(cells);
  if (!strcmp(argv[1], "distant")) scatter<<<1, 64>>>(cells, 1 << 22);
  return cudaDeviceSynchronize() != cudaSuccess;
}
