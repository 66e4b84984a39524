// Faults for a rerun to explain, and some that it must not. The argument names the kernel.
#include <cstdio>
#include <cstring>
#include <vector>

__constant__ int scale = 1;
__device__ int shifts[64];

__device__ __noinline__ int widen(int slot, int width) {
  return slot * width; // widen
}

// The slot comes from another thread, through shared memory and a shuffle.
__global__ void relay(const int *slots, const float *table, float *out, int width) {
  __shared__ int tile[64];
  int me = blockIdx.x * blockDim.x + threadIdx.x;
  int own = slots[me] + 1; // loaded
  float gain = me * 0.5f;
  tile[threadIdx.x] = own; // shared
  __syncthreads();
  int mirrored = tile[63 - threadIdx.x]; // mirrored
  int slot = __shfl_xor_sync(~0u, mirrored, 1); // shuffled
  int at = widen(slot, width); // called
  out[me] = table[at] * gain; // relay
}

__global__ void wrap(const float *table, float *out, int pitch) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  int start = row == 100 ? row * pitch : row; // product
  out[row] = table[start]; // wrap
}

__global__ void symbols(const float *table, float *out) {
  int at = shifts[threadIdx.x] * scale; // scaled
  out[threadIdx.x] = table[at]; // symbols
}

// Afterwards, the input leads to an address that is just as bad, but another.
__global__ void overwritten(int *slots, const float *table, float *out) {
  int slot = slots[threadIdx.x];
  slots[threadIdx.x] = slot + 1;
  __syncthreads();
  out[threadIdx.x] = table[slot * 4096]; // overwritten
}

__global__ void ticket(int *counter, const float *table, float *out) {
  int turn = atomicAdd(counter, 1);
  out[threadIdx.x] = table[turn == 77 ? 1 << 30 : turn]; // ticket
}

// The address is known. What the kernel has changed in place is not.
__global__ void in_place(float *cells, int *counter, const int *slots) {
  float before = cells[threadIdx.x];
  int turn = atomicAdd(counter, 1);
  cells[threadIdx.x] = before + turn + 1;
  __syncthreads();
  int slot = slots[threadIdx.x];
  float far = cells[slot * 4096]; // in_place
  cells[threadIdx.x + 64] = far + before + turn;
}

__global__ void strided(float *out, const int *slots, int turns) {
  float *at = out + threadIdx.x;
  int step = slots[threadIdx.x];
  for (int turn = 0; turn < turns; ++turn) {
    *at = turn; // strided
    at += step * 64; // advanced
  }
}

template <class T> T *filled(std::vector<T> values) {
  T *copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}

int main(int, char **argv) {
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  std::vector<int> numbers(256);
  for (int i = 0; i < 256; ++i) numbers[i] = i % 7;
  if (!is("sound")) numbers[is("relay") ? 133 : 37] = 99999;
  int *slots = filled(numbers), *counter = filled(std::vector<int>(1)), factor = 8192;
  float *table = filled(std::vector<float>(32768, 1.5f)), *out = filled(std::vector<float>(32768));
  cudaMemcpyToSymbol(scale, &factor, sizeof factor);
  cudaMemcpyToSymbol(shifts, &numbers[0], 64 * sizeof(int));
  if (is("relay") || is("sound")) relay<<<4, 64>>>(slots, table, out, 4096);
  if (is("wrap")) wrap<<<2, 64>>>(table, out, 30000000);
  if (is("symbols")) symbols<<<1, 64>>>(table, out);
  if (is("overwritten")) overwritten<<<1, 64>>>(slots, table, out);
  if (is("ticket")) ticket<<<1, 128>>>(counter, table, out);
  if (is("in_place")) in_place<<<1, 64>>>(table, counter, slots);
  if (is("strided")) strided<<<1, 64>>>(out, slots, 50);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
