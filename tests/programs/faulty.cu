// Each mode makes one mistake that lies between launches, or between the host and the device.
// A mode that ends in `_fixed` is the same program without it.
#include <cstdio>
#include <cstring>
#include <string>

constexpr int N = 2048, BYTES = N * sizeof(int);
static bool is_fixed;

__global__ void produce(int *out, int first) {
  out[blockIdx.x * blockDim.x + threadIdx.x] = first + threadIdx.x;  // the store
}
__global__ void consume(const int *in, int *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] & 1;  // the load
}
__global__ void count(int *total, bool is_system) { is_system ? atomicAdd_system(total, 1) : atomicAdd(total, 1); }
__global__ void spin(volatile int *flag) { while (*flag == 0) {} }

template <class Body> __global__ void each(Body body) { body(threadIdx.x); }
struct Field {
  int *cells;
  void fill() { each<<<1, 32>>>([=] __device__(int i) { cells[i] = 1; }); }
};
struct Law { __host__ __device__ virtual int apply(int x) const { return x + 1; } };
__global__ void respond(const Law *law, int *out) { out[0] = law->apply(3); }

int main(int, char **argv) {
  std::string mode = argv[1];
  is_fixed = mode.size() > 6 && mode.substr(mode.size() - 6) == "_fixed";
  if (is_fixed) mode.resize(mode.size() - 6);
  int *keys, *odd, *pinned, *managed, host[N] = {};
  cudaStream_t side, other;
  cudaEvent_t ready;
  cudaMalloc(&keys, BYTES);  // the allocation
  cudaMalloc(&odd, BYTES), cudaMallocHost(&pinned, BYTES), cudaMallocManaged(&managed, BYTES);
  cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), cudaStreamCreate(&other), cudaEventCreate(&ready);

  if (mode == "streams" || mode == "copy") {
    produce<<<8, 256>>>(keys, 1);  // the first launch
    if (is_fixed) cudaEventRecord(ready), cudaStreamWaitEvent(side, ready);
    if (mode == "streams") consume<<<8, 256, 0, side>>>(keys, odd);  // the second launch
    else cudaMemcpyAsync(pinned, keys, BYTES, cudaMemcpyDeviceToHost, side);  // the copy
  } else if (mode == "halves") {
    produce<<<4, 256, 0, side>>>(keys, 1);
    produce<<<4, 256, 0, other>>>(keys + N / 2 - !is_fixed, 1);
  } else if (mode == "graph") {
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal);
    if (is_fixed) produce<<<8, 256, 0, side>>>(keys, 1);
    cudaEventRecord(ready, side), cudaStreamWaitEvent(other, ready);
    if (!is_fixed) produce<<<8, 256, 0, side>>>(keys, 1);
    consume<<<8, 256, 0, other>>>(keys, odd);
    cudaEventRecord(ready, other), cudaStreamWaitEvent(side, ready);
    cudaStreamEndCapture(side, &graph), cudaGraphInstantiate(&runnable, graph, 0);
    cudaGraphLaunch(runnable, side), cudaGraphLaunch(runnable, side);
  } else if (mode == "managed") {
    produce<<<1, 256>>>(managed, 1);
    host[0] = managed[300];  // beside what the kernel writes
    produce<<<1, 256>>>(managed, 2);
    if (is_fixed) cudaDeviceSynchronize();
    printf("%d\n", managed[7]);  // the early read
  } else if (mode == "pinned") {
    memset(pinned, 1, BYTES);
    cudaMemcpyAsync(keys, pinned, BYTES, cudaMemcpyHostToDevice, side);
    host[0] = pinned[5];
    if (is_fixed) cudaStreamSynchronize(side);
    pinned[5] = 0;  // the early write
    consume<<<8, 256, 0, side>>>(keys, odd);
  } else if (mode == "counter") {
    count<<<1, 32>>>(managed, is_fixed);
    __sync_fetch_and_add(managed, 1);  // the early count
  } else if (mode == "unset") {
    cudaMemcpy(keys, host, is_fixed ? BYTES : N, cudaMemcpyHostToDevice);
    for (int i = 0; i < 40; ++i) consume<<<8, 256>>>(keys, odd);
  } else if (mode == "unset_result") {
    produce<<<8, 256>>>(is_fixed ? odd : keys, 1);
    cudaMemcpy(host, odd, BYTES, cudaMemcpyDeviceToHost);  // the useless copy
  } else if (mode == "late_overrun") {
    for (int i = 0; i < 50; ++i) produce<<<8, 256>>>(keys + (i == 44 && !is_fixed), 1);
  } else if (mode == "ignored") {
    cudaMemcpy(is_fixed ? keys : host, is_fixed ? host : keys, BYTES, cudaMemcpyHostToDevice);  // the swapped copy
    produce<<<8, 256>>>(keys, 1);
  } else if (mode == "refused") {
    produce<<<1, 2048>>>(keys, 1);
  } else if (mode == "device_pointer") {
    printf("%d\n", keys[3]);  // the host's read
  } else if (mode == "host_pointer") {
    produce<<<1, 32>>>(host, 1);
  } else if (mode == "freed") {
    cudaFree(keys);  // the release
    produce<<<1, 32>>>(keys, 1);
  } else if (mode == "this") {
    Field{keys}.fill();
  } else if (mode == "vtable") {
    Law law;
    cudaMemcpy(keys, &law, sizeof law, cudaMemcpyHostToDevice);
    respond<<<1, 1>>>((Law *)keys, odd);
  } else if (mode == "unsupported") {
    cudaIpcMemHandle_t handle;
    printf("%s\n", cudaGetErrorName(cudaIpcGetMemHandle(&handle, keys)));  // the call that needs a GPU
  } else if (mode == "hang") {
    spin<<<1, 1>>>(keys);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
