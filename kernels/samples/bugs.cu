// One bug of each kind that `warpdbg explain` knows. Usage: bugs KIND
// crash.cu has three more: a wild load, a failed assertion and a hang.
#include <cstdio>
#include <cstring>

// Only thread 5 reads from an odd address.
__global__ void misaligned(const char *bytes, int *out) {
  int skew = threadIdx.x == 5;
  out[threadIdx.x] = *(const int *)(bytes + 4 * threadIdx.x + skew); // bug-misaligned
}

// Only thread 9 leaves the block's shared memory.
__global__ void shared(int *out, int far) {
  __shared__ int tile[32];
  tile[threadIdx.x == 9 ? far : threadIdx.x] = threadIdx.x; // bug-shared
  __syncthreads();
  out[threadIdx.x] = tile[31 - threadIdx.x];
}

// Only thread 11 leaves its stack.
__global__ void local(int *out, int far) {
  int slots[200];
  for (int i = 0; i < out[0] + 8; ++i) slots[i] = i;
  slots[threadIdx.x == 11 ? far : threadIdx.x % 8] = 1; // bug-local
  out[threadIdx.x] = slots[out[0] % 8];
}

__device__ __noinline__ int descend(int depth) {
  volatile int frame[16];
  frame[depth % 16] = depth;
  return depth == 0 ? 0 : descend(depth - 1) + frame[depth % 16];
}

// Only thread 2 recurses too deeply.
__global__ void overflow(int *out) { out[threadIdx.x] = descend(threadIdx.x == 2 ? 100000 : 1); }

// Thread 31 writes one element past the end, which is too little to fault.
__global__ void overrun(int *out) {
  out[threadIdx.x + 1] = 1; // bug-overrun
}

// Thread 7 follows a null pointer.
__global__ void null(int *out, int *spare) {
  int *from = threadIdx.x == 7 ? spare : out;
  out[threadIdx.x] = from[threadIdx.x] + 1; // bug-null
}

__constant__ float table[4];

int main(int, char **argv) {
  auto is = [&](const char *kind) { return argv[1] && !strcmp(argv[1], kind); };
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  cudaMemset(out, 0, 32 * sizeof(int));
  if (is("misaligned")) misaligned<<<1, 16>>>((char *)out, out);
  if (is("shared")) shared<<<1, 32>>>(out, 1 << 18);
  if (is("local")) local<<<1, 32>>>(out, -(1 << 18));
  if (is("overflow")) overflow<<<1, 32>>>(out);
  if (is("overrun")) overrun<<<1, 32>>>(out);
  if (is("null")) null<<<1, 32>>>(out, nullptr);
  if (is("launch")) overrun<<<1, 2048>>>(out); // bug-launch
  if (is("symbol")) {
    float values[4] = {};
    cudaMemcpyToSymbol(table, values, sizeof values, 8); // bug-symbol
  }
  if (is("memory")) {
    void *block;
    for (int i = 0; i < 3; ++i) cudaMalloc(&block, 256 << 20); // leak
    cudaMalloc(&block, 1ull << 40); // bug-memory
  }
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
