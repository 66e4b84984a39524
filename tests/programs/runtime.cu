// Uses each part of the runtime correctly, and prints what comes of it.
// runtime.expected is what an H200 prints, with CUDA 13.0.
#include <cstdio>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#define MUST(call) must(#call, call)
static void must(const char *call, cudaError_t result) {
  if (result != cudaSuccess) printf("%s: %s\n", call, cudaGetErrorName(result));
}

constexpr int N = 1500;
__constant__ int weights[4] = {1, 2, 3, 4};
__device__ int total = 100;
__device__ int *shared_block;
__managed__ int managed_count = 5;
struct Node { int value; Node *next; };
struct Affine { char tag; double scale; short shift; };

__global__ void add(int *data, int amount) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < N) data[i] += amount;
}
__global__ void combine(const int *left, const int *right, int *out) {
  for (int i = threadIdx.x; i < N; i += blockDim.x) out[i] = left[i] * 3 + right[i];
}
__global__ void weigh() { atomicAdd(&total, weights[threadIdx.x]), atomicAdd(&managed_count, 1); }
__global__ void walk(Node *node) { for (; node; node = node->next) node->value *= 2; }
__global__ void apply(Affine map, double *value) { *value = *value * map.scale + map.shift + map.tag; }
__global__ void allocate() { shared_block = new int(41); }
__global__ void release() { printf("the heap held %d\n", *shared_block + 1), delete shared_block; }
__global__ void greet(int number) { printf("kernel %d says %.2f and %s\n", number, 2.5, "hello"); }
__global__ void __launch_bounds__(256) tiled(int *out) {
  __shared__ int tile[3000];
  tile[threadIdx.x] = threadIdx.x, __syncthreads(), out[threadIdx.x] = tile[255 - threadIdx.x];
}
__device__ int twice(int x) { return 2 * x; }
__device__ int (*chosen)(int) = twice;
__global__ void call(int (*function)(int), int *value) { *value = function(*value); }

static int *filled(int first) {
  std::vector<int> host(N);
  int *device;
  std::iota(host.begin(), host.end(), first);
  MUST(cudaMalloc(&device, N * sizeof(int)));
  MUST(cudaMemcpy(device, host.data(), N * sizeof(int), cudaMemcpyHostToDevice));
  return device;
}

static void print(const char *name, const void *memory, size_t size = N * sizeof(int)) {
  std::vector<unsigned char> host(size);
  unsigned hash = 0;
  MUST(cudaDeviceSynchronize());
  MUST(cudaMemcpy(host.data(), memory, size, cudaMemcpyDefault));
  for (unsigned char byte : host) hash = hash * 31 + byte;
  printf("%s: %08x\n", name, hash);
}

static void copies() {
  int *first = filled(0), *second = filled(7000);
  MUST(cudaMemcpy(first + 3, second, 1100 * sizeof(int), cudaMemcpyDeviceToDevice));
  MUST(cudaMemset((char *)first + 5, 0x1ab, 4100));
  print("copy and set", first);

  size_t pitch;
  char *pitched, rows[7][50] = {};
  MUST(cudaMallocPitch(&pitched, &pitch, 50, 7));
  MUST(cudaMemset2D(pitched, pitch, 9, 50, 7));
  MUST(cudaMemcpy2D(pitched + pitch + 2, pitch, second, 44, 40, 5, cudaMemcpyDeviceToDevice));
  MUST(cudaMemcpy2D(rows, 50, pitched, pitch, 50, 7, cudaMemcpyDeviceToHost));
  printf("pitch %zu\n", pitch), print("2D", rows, sizeof rows);

  cudaPitchedPtr volume;
  char box[3][4][20];
  MUST(cudaMalloc3D(&volume, make_cudaExtent(20, 4, 3)));
  MUST(cudaMemset3D(volume, 3, make_cudaExtent(20, 4, 3)));
  cudaMemcpy3DParms in = {}, out = {};
  in.srcPtr = make_cudaPitchedPtr(rows, 25, 25, 3), in.srcPos = make_cudaPos(1, 1, 1);
  in.dstPtr = volume, in.dstPos = make_cudaPos(4, 2, 1);
  in.extent = make_cudaExtent(12, 2, 2), in.kind = cudaMemcpyHostToDevice;
  out.srcPtr = volume, out.dstPtr = make_cudaPitchedPtr(box, 20, 20, 4);
  out.extent = make_cudaExtent(20, 4, 3), out.kind = cudaMemcpyDeviceToHost;
  MUST(cudaMemcpy3D(&in)), MUST(cudaMemcpy3D(&out));
  printf("volume %zu %zu %zu\n", volume.pitch, volume.xsize, volume.ysize), print("3D", box, sizeof box);
}

static void symbols() {
  int tens[] = {20, 30}, sum, (*function)(int), *address;
  size_t size;
  MUST(cudaMemcpyToSymbol(weights, tens, sizeof tens, sizeof(int)));
  managed_count += 10;
  weigh<<<1, 4>>>();
  MUST(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
  MUST(cudaGetSymbolSize(&size, weights)), MUST(cudaGetSymbolAddress((void **)&address, total));
  printf("total %d, managed %d, size %zu\n", sum, managed_count, size);
  MUST(cudaMemcpyFromSymbol(&function, chosen, sizeof function));
  call<<<1, 1>>>(function, address);
  print("through a function pointer", address, sizeof(int));
}

static void describe(const char *name, const void *pointer) {
  cudaPointerAttributes found;
  MUST(cudaPointerGetAttributes(&found, pointer));
  printf("%s: type %d, device %d, on the device %d, on the host %d\n", name, found.type, found.device,
         found.devicePointer != nullptr, found.hostPointer != nullptr);
}

static void host_memory() {
  Node *nodes[3];
  for (auto &node : nodes) MUST(cudaMallocManaged(&node, sizeof(Node)));
  for (int i = 0; i < 3; ++i) *nodes[i] = {i + 1, i < 2 ? nodes[i + 1] : nullptr};
  walk<<<1, 1>>>(nodes[0]);
  MUST(cudaDeviceSynchronize());
  printf("list %d %d %d\n", nodes[0]->value, nodes[1]->value, nodes[2]->value);

  double *pinned;
  MUST(cudaHostAlloc(&pinned, sizeof *pinned, cudaHostAllocMapped));
  *pinned = 1.5;
  apply<<<1, 1>>>({2, 4.0, 30}, pinned);
  MUST(cudaStreamSynchronize(0));
  printf("pinned %g\n", *pinned);

  std::vector<int> registered(N, 2);
  int *mapped;
  MUST(cudaHostRegister(registered.data(), N * sizeof(int), cudaHostRegisterMapped));
  MUST(cudaHostGetDevicePointer(&mapped, registered.data(), 0));
  add<<<6, 256>>>(mapped, 40);
  print("registered", registered.data());
  describe("managed", nodes[1]), describe("pinned", pinned), describe("registered", registered.data());
  MUST(cudaHostUnregister(registered.data()));
  describe("device", filled(0) + 9), describe("plain", registered.data());
  MUST(cudaFreeHost(pinned)), MUST(cudaFree(nodes[0]));
}

static void streams() {
  cudaStream_t first, second;
  cudaEvent_t start, ready;
  int *data = filled(1), *scratch, *pinned;
  float time;
  MUST(cudaStreamCreate(&first)), MUST(cudaStreamCreateWithPriority(&second, cudaStreamNonBlocking, -1));
  MUST(cudaEventCreate(&start)), MUST(cudaEventCreate(&ready)), MUST(cudaMallocHost(&pinned, N * sizeof(int)));
  MUST(cudaEventRecord(start, first)), MUST(cudaMallocAsync(&scratch, N * sizeof(int), first));
  MUST(cudaMemsetAsync(scratch, 1, N * sizeof(int), first));
  combine<<<1, 64, 0, first>>>(data, scratch, data);
  MUST(cudaFreeAsync(scratch, first)), MUST(cudaEventRecord(ready, first)), MUST(cudaStreamWaitEvent(second, ready));
  MUST(cudaMemcpyAsync(pinned, data, N * sizeof(int), cudaMemcpyDeviceToHost, second));
  MUST(cudaLaunchHostFunc(second, [](void *values) { printf("a host function sees %d\n", ((int *)values)[9]); }, pinned));
  auto callback = [](cudaStream_t, cudaError_t status, void *) { printf("a callback sees %d\n", status); };
  MUST(cudaStreamAddCallback(second, callback, nullptr, 0));
  MUST(cudaStreamSynchronize(second)), MUST(cudaEventSynchronize(ready)), MUST(cudaEventElapsedTime(&time, start, ready));
  printf("time passes: %d\n", time > 0);

  int *parts[] = {filled(10), filled(20)};
  auto work = [](int *part) {
    for (int i = 0; i < 20; ++i) add<<<6, 256, 0, cudaStreamPerThread>>>(part, i);
    MUST(cudaStreamSynchronize(cudaStreamPerThread));
  };
  std::thread left(work, parts[0]), right(work, parts[1]);
  left.join(), right.join();
  print("one thread", parts[0]), print("another", parts[1]);
}

static void graphs() {
  cudaStream_t main, side;
  cudaEvent_t fork, join;
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  size_t count;
  int *left = filled(0), *right = filled(5), *out = filled(0), amount = 1000;
  MUST(cudaStreamCreate(&main)), MUST(cudaStreamCreate(&side)), MUST(cudaEventCreate(&fork)), MUST(cudaEventCreate(&join));
  MUST(cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal));
  MUST(cudaEventRecord(fork, main)), MUST(cudaStreamWaitEvent(side, fork));
  add<<<6, 256, 0, main>>>(left, 1), add<<<6, 256, 0, side>>>(right, 2);
  MUST(cudaEventRecord(join, side)), MUST(cudaStreamWaitEvent(main, join));
  combine<<<1, 64, 0, main>>>(left, right, out);
  MUST(cudaMemcpyAsync(left, out, 400, cudaMemcpyDeviceToDevice, main));
  MUST(cudaStreamEndCapture(main, &graph)), MUST(cudaGraphGetNodes(graph, nullptr, &count));
  printf("%zu nodes\n", count), print("before its launch", out);
  MUST(cudaGraphInstantiate(&runnable, graph));
  for (int i = 0; i < 3; ++i) MUST(cudaGraphLaunch(runnable, main));
  print("a captured graph", out);

  cudaGraphNode_t set, kernel;
  void *arguments[] = {&out, &amount};
  cudaMemsetParams ones = {out, 0, 0x01020304, 4, 700, 1};
  cudaKernelNodeParams launch = {(void *)add, 6, 256, 0, arguments};
  MUST(cudaGraphCreate(&graph, 0));
  MUST(cudaGraphAddMemsetNode(&set, graph, nullptr, 0, &ones));
  MUST(cudaGraphAddKernelNode(&kernel, graph, &set, 1, &launch));
  MUST(cudaGraphInstantiate(&runnable, graph)), MUST(cudaGraphDestroy(graph));
  MUST(cudaGraphLaunch(runnable, 0)), print("a built graph", out);
}

static void device() {
  cudaDeviceProp properties;
  cudaFuncAttributes attributes;
  int value, blocks[3];
  MUST(cudaGetDeviceProperties(&properties, 0));
  printf("sm_%d%d, warps of %d, %d threads, %zu and %zu bytes shared, %zu constant\n", properties.major, properties.minor,
         properties.warpSize, properties.maxThreadsPerBlock, properties.sharedMemPerBlock,
         properties.sharedMemPerBlockOptin, properties.totalConstMem);
  printf("grids of %d by %d, %d threads and %d blocks an SM, managed %d, pools %d\n", properties.maxGridSize[0],
         properties.maxGridSize[2], properties.maxThreadsPerMultiProcessor, properties.maxBlocksPerMultiProcessor,
         properties.managedMemory, properties.memoryPoolsSupported);
  MUST(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0));
  printf("the attribute agrees: %d\n", value == properties.multiProcessorCount);
  MUST(cudaFuncGetAttributes(&attributes, tiled));
  printf("a kernel has %zu bytes shared, %d threads and %d dynamic\n", attributes.sharedSizeBytes,
         attributes.maxThreadsPerBlock, attributes.maxDynamicSharedSizeBytes);
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks[0], add, 256, 0));
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks[1], add, 33, 0));
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks[2], tiled, 64, 20000));
  printf("occupancy %d %d %d\n", blocks[0], blocks[1], blocks[2]);
}

int main() {
  copies(), symbols(), host_memory(), streams(), graphs(), device();
  allocate<<<1, 1>>>(), release<<<1, 1>>>(), greet<<<1, 1>>>(1);
  printf("the host speaks first\n");
  MUST(cudaDeviceSynchronize());
  MUST(cudaDeviceReset());
  int sum;
  MUST(cudaMemcpyFromSymbol(&sum, total, sizeof sum));
  printf("after a reset, total is %d\n", sum);
}
