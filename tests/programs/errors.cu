// Makes the mistakes that programs make with the runtime, and prints the error of each.
// errors.expected is what an H200 prints, with CUDA 13.0.
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) show(#call, call)
#define LAUNCH(...) (__VA_ARGS__), show(#__VA_ARGS__, cudaPeekAtLastError())

__device__ int table[4];
__global__ void store(int *out) { if (out) out[threadIdx.x] = 1; }
__global__ void __launch_bounds__(128) bounded() {}
__global__ void wild(char *at) { *(int *)at = 1; }
__global__ void fails() { assert(threadIdx.x == 7); }
__global__ void traps() { __trap(); }

static void show(const char *call, cudaError_t result) {
  printf("%s: %s, then %d\n", call, cudaGetErrorName(result), cudaGetLastError());
}

// A fault spoils its process for good, so each has a child of its own.
static void fault(const char *name, void (*launch)(char *)) {
  fflush(stdout);
  if (fork() == 0) {
    char *memory;
    int count;
    freopen("/dev/null", "w", stderr);
    printf("-- %s\n", name);
    cudaMalloc(&memory, 64);
    launch(memory);
    SHOW(cudaDeviceSynchronize());
    SHOW(cudaMalloc(&memory, 64));
    SHOW(cudaGetDeviceCount(&count));
    SHOW(cudaGetDevice(&count));
    SHOW(cudaStreamQuery(0));
    exit(0);
  }
  wait(nullptr);
}

static void launches() {
  int *none = nullptr;
  void *arguments[] = {&none};
  LAUNCH(store<<<1, 1025>>>(none));
  LAUNCH(store<<<0, 1>>>(none));
  LAUNCH(store<<<dim3(1, 65536), 1>>>(none));
  LAUNCH(store<<<1, dim3(1, 1, 65)>>>(none));
  LAUNCH(bounded<<<1, 129>>>());
  LAUNCH(store<<<1, 1, 49152>>>(none));
  LAUNCH(store<<<1, 1, 49153>>>(none));
  SHOW(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 232449));
  SHOW(cudaFuncSetAttribute(store, cudaFuncAttributeMaxDynamicSharedMemorySize, 100000));
  LAUNCH(store<<<1, 1, 100000>>>(none));
  SHOW(cudaLaunchKernel((void *)show, 1, 1, arguments, 0, 0));
  SHOW(cudaLaunchCooperativeKernel((void *)store, 100000, 256, arguments));
  cudaFuncAttributes attributes;
  SHOW(cudaFuncGetAttributes(&attributes, (void *)show));
  SHOW(cudaDeviceSynchronize());
}

static void memory() {
  int host[64] = {}, *device, *pinned, *none;
  size_t size;
  SHOW(cudaMalloc(&none, size_t(1) << 46));
  SHOW(cudaMalloc((void **)nullptr, 4));
  SHOW(cudaMalloc(&none, 0));
  printf("no bytes are at %p\n", none);
  SHOW(cudaMallocManaged(&none, 0));
  SHOW(cudaMallocHost(&none, 0));
  cudaMalloc(&device, sizeof host), cudaMallocHost(&pinned, sizeof host);
  SHOW(cudaMemcpy(device, host, 0, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device + 1, host, sizeof host, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(host, device + 1, sizeof host, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpy(host, device, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpy(device, host, 4, cudaMemcpyDeviceToDevice));
  SHOW(cudaMemcpy(host, device, 4, cudaMemcpyDeviceToDevice));
  SHOW(cudaMemcpy(device, device + 1, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device, device + 1, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpy(pinned, device, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device, pinned, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpy(device, host, 4, cudaMemcpyHostToHost));
  SHOW(cudaMemcpy(host, host + 1, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(host, host + 1, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpy(device, pinned + 1, sizeof host, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(nullptr, host, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device, nullptr, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy(device, host, 4, (cudaMemcpyKind)7));
  SHOW(cudaMemcpy2D(device, 8, host, 16, 16, 2, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2D(device, 128, host, 16, 16, 3, cudaMemcpyHostToDevice));
  SHOW(cudaMemset(device, 0, sizeof host + 1));
  SHOW(cudaMemset(host, 0, 4));
  SHOW(cudaMemset(pinned, 0, 4));
  SHOW(cudaMemset(nullptr, 0, 0));
  SHOW(cudaMemcpyToSymbol(table, host, 20));
  SHOW(cudaMemcpyToSymbol(table, host, 4, 0, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpyToSymbol(host, host, 4));
  SHOW(cudaGetSymbolSize(&size, host));
  SHOW(cudaHostGetDevicePointer(&none, host, 0));
  SHOW(cudaHostRegister(host, sizeof host, 0));
  SHOW(cudaHostRegister(host, sizeof host, 0));
  SHOW(cudaHostUnregister(host));
  SHOW(cudaHostUnregister(host));
  SHOW(cudaMemPrefetchAsync(device, 4, {cudaMemLocationTypeDevice, 0}, 0));
  SHOW(cudaFree(host));
  SHOW(cudaFree(device + 1));
  SHOW(cudaFree(pinned));
  SHOW(cudaFreeHost(device));
  SHOW(cudaFree(device));
  SHOW(cudaFree(device));
  SHOW(cudaMemcpy(device, host, 4, cudaMemcpyHostToDevice));
  SHOW(cudaFree(nullptr));
  SHOW(cudaFreeHost(nullptr));
}

static void streams() {
  cudaStream_t stream, other;
  cudaEvent_t recorded, fresh, untimed;
  cudaGraph_t graph;
  float time;
  int *device, value;
  cudaMalloc(&device, 4), cudaStreamCreate(&stream), cudaStreamCreate(&other);
  cudaEventCreate(&recorded), cudaEventCreate(&fresh);
  cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming);
  cudaEventRecord(recorded), cudaEventRecord(untimed), cudaDeviceSynchronize();
  SHOW(cudaEventElapsedTime(&time, recorded, fresh));
  SHOW(cudaEventElapsedTime(&time, recorded, untimed));
  SHOW(cudaEventQuery(fresh));
  SHOW(cudaEventSynchronize(fresh));
  SHOW(cudaStreamWaitEvent(stream, fresh));
  SHOW(cudaEventRecord(nullptr));
  SHOW(cudaStreamDestroy(0));
  SHOW(cudaSetDevice(99));
  SHOW(cudaDeviceGetAttribute(&value, (cudaDeviceAttr)9999, 0));
  SHOW(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal));
  SHOW(cudaStreamEndCapture(stream, &graph));

  SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  SHOW(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  SHOW(cudaStreamSynchronize(stream));
  LAUNCH(store<<<1, 1, 0, stream>>>(device));
  SHOW(cudaStreamEndCapture(stream, &graph));

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  SHOW(cudaMemcpy(&value, device, 4, cudaMemcpyDeviceToHost));
  SHOW(cudaStreamEndCapture(stream, &graph));

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  SHOW(cudaMalloc(&device, 4));
  SHOW(cudaStreamEndCapture(stream, &graph));

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  SHOW(cudaMalloc(&device, 4));
  SHOW(cudaDeviceSynchronize());
  SHOW(cudaStreamEndCapture(stream, &graph));

  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaEventRecord(fresh, stream), cudaStreamWaitEvent(other, fresh);
  store<<<1, 1, 0, other>>>(device);
  SHOW(cudaStreamEndCapture(stream, &graph));
}

int main() {
  fault("a wild store", [](char *) { wild<<<1, 1>>>((char *)8); });
  fault("a misaligned store", [](char *memory) { wild<<<1, 1>>>(memory + 1); });
  fault("an assert", [](char *) { fails<<<1, 1>>>(); });
  fault("a trap", [](char *) { traps<<<1, 1>>>(); });
  printf("-- the rest\n");
  launches();
  memory();
  streams();
  fault("a child of a process that has used CUDA", [](char *) {});
}
