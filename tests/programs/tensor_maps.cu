// Encodes tensor maps, well and badly, and prints their bytes or the error. Then it misuses some on the device.
// tensor_maps.expected is what an H200 prints, with CUDA 13.0.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

struct Tensor {
  unsigned type = CU_TENSOR_MAP_DATA_TYPE_FLOAT32, rank = 2;
  size_t address = 0x7f1234567800;
  cuuint64_t sizes[5] = {64, 48, 3, 4, 5}, strides[4] = {256, 1 << 14, 1 << 16, 1 << 18};
  cuuint32_t tile[5] = {16, 8, 2, 3, 4}, steps[5] = {1, 1, 1, 1, 1};
  unsigned interleave = 0, swizzle = 0, promotion = 0, fill = 0;
};

static CUresult encode(CUtensorMap *map, const Tensor &t) {
  void *function = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
  return ((decltype(&cuTensorMapEncodeTiled))function)(
      map, (CUtensorMapDataType)t.type, t.rank, (void *)t.address, t.sizes, t.strides, t.tile, t.steps,
      (CUtensorMapInterleave)t.interleave, (CUtensorMapSwizzle)t.swizzle, (CUtensorMapL2promotion)t.promotion,
      (CUtensorMapFloatOOBfill)t.fill);
}

static void show(const char *change, unsigned i, const Tensor &tensor) {
  CUtensorMap map;
  CUresult result = encode(&map, tensor);
  printf("%s (%u): %d", change, i, result);
  for (int word = 0; word < 15 && result == CUDA_SUCCESS; word++) printf(" %x", ((unsigned *)&map)[word]);
  puts("");
}

#define SHOW(count, ...) for (unsigned i = 0; i < count; i++) { Tensor t; __VA_ARGS__; show(#__VA_ARGS__, i, t); }

__global__ void copies(const __grid_constant__ CUtensorMap map, int x, int y, int offset, bool stores) {
  __shared__ __align__(1024) float tile[256];
  __shared__ unsigned long long full;
  unsigned at = __cvta_generic_to_shared(tile) + offset, barrier = __cvta_generic_to_shared(&full);
  if (stores) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(&map), "r"(x), "r"(y), "r"(at));
    return;
  }
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;"
               "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2, {%3, %4}], [%0];"
               "{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra W; }"
               ::"r"(barrier), "r"(at), "l"(&map), "r"(x), "r"(y));
}

// A fault spoils its process for good, so each copy has a child of its own.
static void copy(const char *name, int x, int y, int offset, bool stores, size_t stride = 256, unsigned rank = 2) {
  fflush(stdout);
  if (fork() == 0) {
    Tensor tensor;
    CUtensorMap map;
    alarm(20);
    cudaMalloc((void **)&tensor.address, 64 * 48 * 4);
    tensor.strides[0] = stride, tensor.rank = rank;
    encode(&map, tensor);
    copies<<<1, 1>>>(map, x, y, offset, stores);
    printf("%s: %s\n", name, cudaGetErrorName(cudaDeviceSynchronize()));
    exit(0);
  }
  wait(nullptr);
}

int main() {
  copy("a load", -4, -1, 128, false);
  copy("a load from within 16 bytes", 1, 0, 0, false);
  copy("a load to a misaligned tile", 0, 0, 16, false);
  copy("a load to beyond shared memory", 0, 0, 1 << 16, false);
  copy("a load with a wild stride", 0, 0, 0, false, 1ull << 36);
  copy("a load of another rank", 0, 0, 0, false, 256, 3);
  copy("a store", 60, 44, 0, true);
  copy("a store to within 16 bytes", 2, 0, 0, true);
  copy("a store to a negative row", 0, -1, 0, true);
  cudaFree(nullptr);
  SHOW(15, t.type = i)
  SHOW(13, t.type = i, t.fill = 1)
  SHOW(7, t.rank = i)
  SHOW(8, t.swizzle = i)
  SHOW(4, t.swizzle = i, t.tile[0] = 32)
  SHOW(5, t.promotion = i)
  SHOW(3, t.interleave = i)
  SHOW(6, t.interleave = 1 + i / 3, t.rank = 3, t.swizzle = i % 3, t.tile[0] = 8)
  SHOW(3, t.address += 8 * i)
  SHOW(4, t.tile[0] = i * 130)
  SHOW(2, t.tile[1] = 256 + i)
  SHOW(4, t.tile[0] = 256, t.tile[1] = 226 + i)
  SHOW(10, t.steps[1] = i)
  SHOW(3, t.steps[0] = i)
  SHOW(3, t.strides[0] = 8 * i)
  SHOW(2, t.strides[0] = (1ull << 40) - 16 + 16 * i)
  SHOW(2, t.sizes[0] = i)
  SHOW(2, t.sizes[1] = (1ull << 32) + i)
  SHOW(3, t.sizes[1] = 511 + i)
  SHOW(2, t.sizes[1] = 2, t.strides[0] = 1 << (16 + 4 * i))
}
