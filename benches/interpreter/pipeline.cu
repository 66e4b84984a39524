// One block multiplies a 128 x 128 tile of bf16 over K = 4096, with tensor maps, four stages and wgmma.
// The program fails if a sampled output is wrong.
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cuda.h>
#include <cuda_bf16.h>
#include <vector>

constexpr int SIDE = 128, K = 4096, SLICE = 64, STAGES = 4;

struct Stage {
  __nv_bfloat16 a[SIDE][SLICE], b[SIDE][SLICE];
};

#define SHARED(pointer) (uint32_t)__cvta_generic_to_shared(pointer)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define FOUR(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define SIXTEEN(at) FOUR(at), FOUR(at + 4), FOUR(at + 8), FOUR(at + 12)
#define SUMS SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"

__device__ void await(uint64_t *barrier, int parity) {
  PTX("{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra W; }", "r"(SHARED(barrier)), "r"(parity));
}

__device__ void load(void *tile, const CUtensorMap *map, int k, uint64_t *barrier) {
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, 0}], [%3];",
      "r"(SHARED(tile)), "l"(map), "r"(k), "r"(SHARED(barrier)));
}

__device__ uint64_t descriptor(void *tile) { return SHARED(tile) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62; }

__global__ void product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float *c) {
  __shared__ uint64_t full[STAGES], empty[STAGES];
  extern __shared__ __align__(1024) Stage stages[];
  for (int s = 0; s < STAGES && threadIdx.x == 0; s++)
    PTX("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 2; fence.proxy.async;", "r"(SHARED(&full[s])), "r"(SHARED(&empty[s])));
  __syncthreads();
  for (int slice = 0; slice < K / SLICE && threadIdx.x == 256; slice++) {
    int s = slice % STAGES;
    await(&empty[s], slice / STAGES % 2 ^ 1);
    PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(SHARED(&full[s])), "n"(int(sizeof(Stage))));
    load(stages[s].a, &a, slice * SLICE, &full[s]);
    load(stages[s].b, &b, slice * SLICE, &full[s]);
  }
  if (threadIdx.x >= 256) return;
  float sums[64] = {};
  for (int slice = 0; slice < K / SLICE; slice++) {
    int s = slice % STAGES;
    await(&full[s], slice / STAGES % 2);
    asm volatile("wgmma.fence.sync.aligned;" : SUMS::"memory");
    for (int k = 0; k < SLICE; k += 16)
      asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5)
                   "%60,%61,%62,%63}, %64, %65, 1, 1, 1, 0, 0;"
                   : SUMS : "l"(descriptor(&stages[s].a[threadIdx.x / 128 * 64][k])), "l"(descriptor(&stages[s].b[0][k])));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : SUMS::"memory");
    if (threadIdx.x % 128 == 0) PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(SHARED(&empty[s])));
  }
  int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
  for (int i = 0; i < 64; i++) c[(row + i / 2 % 2 * 8) * SIDE + column + i / 4 * 8 + i % 2] = sums[i];
}

int main() {
  std::vector<__nv_bfloat16> factors[2];
  CUtensorMap maps[2];
  void *encode, *copy;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  for (int side = 0; side < 2; side++) {
    for (int i = 0; i < SIDE * K; i++) factors[side].push_back(float(drand48() - 0.5));
    cudaMalloc(&copy, 2 * SIDE * K);
    cudaMemcpy(copy, factors[side].data(), 2 * SIDE * K, cudaMemcpyDefault);
    cuuint64_t sizes[] = {K, SIDE}, stride = 2 * K;
    cuuint32_t tile[] = {SLICE, SIDE}, steps[] = {1, 1};
    ((decltype(&cuTensorMapEncodeTiled))encode)(&maps[side], CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, copy, sizes, &stride, tile, steps,
        CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  }
  std::vector<float> c(SIDE * SIDE);
  cudaMalloc(&copy, 4 * c.size());
  cudaFuncSetAttribute(product, cudaFuncAttributeMaxDynamicSharedMemorySize, STAGES * sizeof(Stage));
  product<<<1, 288, STAGES * sizeof(Stage)>>>(maps[0], maps[1], (float *)copy);
  cudaMemcpy(c.data(), copy, 4 * c.size(), cudaMemcpyDefault);
  for (int i = 0; i < SIDE * SIDE; i += 1021) {
    double sum = 0;
    for (int k = 0; k < K; k++) sum += float(factors[0][i / SIDE * K + k]) * float(factors[1][i % SIDE * K + k]);
    if (std::fabs(sum - c[i]) > 1e-3) abort();
  }
}
