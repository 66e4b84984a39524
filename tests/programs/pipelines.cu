// Pipelines of asynchronous copies and products, each right and with one mistake at a time. The
// argument names the kernel and the mistake. The program prints how many outputs are wrong.
#include <cooperative_groups.h>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <cuda_bf16.h>
#include <vector>

namespace cg = cooperative_groups;
using bf16 = __nv_bfloat16;

enum Mistake {
  none, no_wait, late_wait, other_stage, other_parity, early_refill, early_sum, loose_group, no_fence, no_barrier,
  other_swizzle, unwrapped_stage, long_stride, extra_bytes, no_commit, reused_source, source_only, early_exit,
  unordered_setup, unwritten_row, overflow, no_inval, far_factor, fresh_source,
};
const char *const MISTAKES[] = {
  "none", "no_wait", "late_wait", "other_stage", "other_parity", "early_refill", "early_sum", "loose_group", "no_fence",
  "no_barrier", "other_swizzle", "unwrapped_stage", "long_stride", "extra_bytes", "no_commit", "reused_source",
  "source_only", "early_exit", "unordered_setup", "unwritten_row", "overflow", "no_inval", "far_factor", "fresh_source",
};

#define SHARED(pointer) (uint32_t)__cvta_generic_to_shared(pointer)
#define PTX(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define INIT(barrier, count) PTX("mbarrier.init.shared.b64 [%0], %1;", "r"(SHARED(barrier)), "r"(count))
#define ARRIVE(barrier) PTX("mbarrier.arrive.shared.b64 _, [%0];", "r"(SHARED(barrier)))
#define EXPECT(barrier, bytes) PTX("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(SHARED(barrier)), "r"(bytes))
#define WAIT(barrier, parity) \
  PTX("{ .reg .pred p; W: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra W; }", "r"(SHARED(barrier)), "r"(parity))
#define LOAD_TILE(tile, map, x, y, barrier) \
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];", \
      "r"(SHARED(tile)), "l"(map), "r"(x), "r"(y), "r"(SHARED(barrier)))
#define MULTIPLY(d, a, b, adds) \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %10, 0; wgmma.mma_async.sync.aligned.m64n16k16.f32.bf16.bf16 " \
               "{%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, p, 1, 1, 0, 0; }" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]) \
               : "l"(a), "l"(b), "r"(adds) : "memory")
#define PIN(d) \
  asm volatile("" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7]))

constexpr int M = 64, N = 16, K = 256, SLICE = 64, STAGES = 2;

struct Stage {
  bf16 a[M][SLICE], b[N][SLICE];
};

// Describes rows of 128 bytes. The swizzle is 1 for 128 bytes, and 2 for 64.
__device__ uint64_t descriptor(const void *tile, uint64_t swizzle) {
  return SHARED(tile) >> 4 | 1ull << 16 | 64ull << 32 | swizzle << 62;
}

__device__ int output_index(int element) {
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  return (16 * warp + lane / 4 + element / 2 % 2 * 8) * N + element / 4 * 8 + lane % 4 * 2 + element % 2;
}

// One thread of a fifth warp fills the stages, and a warpgroup multiplies them.
__global__ void product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, bf16 *c, Mistake mistake) {
  __shared__ uint64_t full[STAGES], empty[STAGES];
  extern __shared__ __align__(1024) Stage stages[];
  for (int s = 0; s < STAGES && threadIdx.x == 128; s++) {
    INIT(&full[s], 1);  // sets up
    INIT(&empty[s], 1);
    PTX("fence.proxy.async;");
  }
  if (mistake != unordered_setup) __syncthreads();
  for (int slice = 0; slice < K / SLICE && threadIdx.x == 128; slice++) {
    int s = slice % STAGES;
    WAIT(&empty[s], slice / STAGES % 2 ^ 1);
    EXPECT(&full[s], int(sizeof(Stage)) + (mistake == extra_bytes ? 16 : 0));
    LOAD_TILE(stages[mistake == unwrapped_stage ? slice : s].a, &a, slice * SLICE, 0, &full[s]);  // loads a
    LOAD_TILE(stages[s].b, &b, slice * SLICE, 0, &full[s]);  // loads b
  }
  if (threadIdx.x >= 128) return;
  float sums[8];
  for (int slice = 0; slice < K / SLICE; slice++) {
    int s = slice % STAGES, parity = slice / STAGES % 2;
    bool is_last = slice == K / SLICE - 1;
    if (mistake == other_stage && is_last) WAIT(&full[1 - s], parity);  // waits for the other stage
    else WAIT(&full[s], parity);  // waits for the stage
    PTX("wgmma.fence.sync.aligned;");
    for (int k = 0; k < SLICE; k += 16) {
      uint64_t left = descriptor(&stages[s].a[0][k], mistake == other_swizzle ? 2 : 1);
      uint64_t right = descriptor(&stages[mistake == far_factor ? 9 : s].b[0][k], 1);
      MULTIPLY(sums, left, right, slice + k);  // multiplies
    }
    PTX("wgmma.commit_group.sync.aligned;");
    if (mistake == early_refill && threadIdx.x == 0) ARRIVE(&empty[s]);
    if (mistake == early_sum && is_last) c[output_index(0)] = sums[0];  // uses a sum early
    if (mistake == loose_group && !is_last) PTX("wgmma.wait_group.sync.aligned 1;");  // leaves one product
    else PTX("wgmma.wait_group.sync.aligned 0;");  // waits for the product
    PIN(sums);
    if (mistake != early_refill && threadIdx.x == 0) ARRIVE(&empty[s]);
    if (mistake == other_stage) WAIT(&full[s], parity);
  }
  for (int i = 0; i < 8; i++) c[output_index(i)] = sums[i];  // stores the product
}

// The threads store the first slice themselves, swizzled, and multiply it.
__global__ void stored_product(const bf16 *a, const bf16 *b, bf16 *c, Mistake mistake) {
  __shared__ __align__(1024) Stage stage;
  for (int i = threadIdx.x; i < (M + N) * SLICE; i += 128) {
    int row = i / SLICE, k = i % SLICE;
    bf16 value = row < M ? a[row * K + k] : b[(row - M) * K + k];
    if (mistake == overflow) value = 3e38f;
    if (mistake != unwritten_row || row != 37) (&stage.a[0][0])[row * SLICE + (k ^ row % 8 * 8)] = value;  // stores a factor
  }
  if (mistake != no_fence) PTX("fence.proxy.async;");
  if (mistake != no_barrier) __syncthreads();
  float sums[8];
  PTX("wgmma.fence.sync.aligned;");
  for (int k = 0; k < SLICE; k += 16) {
    uint64_t left = descriptor(&stage.a[0][k], 1), right = descriptor(&stage.b[0][k], 1);
    MULTIPLY(sums, left, right, k);  // multiplies what was stored
  }
  PTX("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
  PIN(sums);
  for (int i = 0; i < 8; i++) c[output_index(i)] = sums[i];  // stores that product
}

// Reverses each run of 128 words, through two stages of cp.async.
__global__ void reverse(const int *in, int *out, Mistake mistake) {
  __shared__ int runs[2][128];
  for (int run = 0; run <= 4; run++) {
    if (run < 4) PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(SHARED(&runs[run % 2][threadIdx.x])), "l"(in + 128 * run + threadIdx.x));  // copies a word
    if (mistake != no_commit) PTX("cp.async.commit_group;");
    if (run == 0) continue;
    if (mistake == loose_group) PTX("cp.async.wait_group 2;");  // leaves two copies
    else if (mistake != no_wait && mistake != late_wait) PTX("cp.async.wait_group 1;");  // waits for the word
    if (mistake != no_barrier) __syncthreads();
    out[128 * (run - 1) + threadIdx.x] = runs[(run - 1) % 2][127 - threadIdx.x];  // reads a word
    if (mistake == late_wait) PTX("cp.async.wait_group 1;");  // waits too late
    __syncthreads();
  }
}

// The same, with copies that arrive at an mbarrier.
__global__ void reverse_signalled(const int *in, int *out, Mistake mistake) {
  __shared__ int words[128];
  __shared__ uint64_t landed;
  if (threadIdx.x == 0) INIT(&landed, 128);  // makes the mbarrier
  for (int run = 0; run < 4; run++) {
    __syncthreads();
    PTX("cp.async.ca.shared.global [%0], [%1], 4;", "r"(SHARED(&words[threadIdx.x])), "l"(in + 128 * run + threadIdx.x));  // copies and signals
    PTX("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(SHARED(&landed)));
    __syncthreads();
    if (mistake != other_parity || run != 3) WAIT(&landed, run % 2);  // waits for the phase
    out[128 * run + threadIdx.x] = words[127 - threadIdx.x];  // reads what was signalled
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (mistake != no_inval) PTX("mbarrier.inval.shared.b64 [%0];", "r"(SHARED(&landed)));
  *(volatile uint64_t *)&landed = 0;  // reuses the mbarrier
}

// The same, with each run stored in bulk.
__global__ void reverse_in_bulk(const int *in, int *out, Mistake mistake) {
  __shared__ __align__(16) int words[128];
  for (int run = 0; run < 4; run++) {
    if (mistake != unwritten_row || threadIdx.x / 16 != 1) words[127 - threadIdx.x] = in[128 * run + threadIdx.x];  // fills the source
    if (mistake != no_fence) PTX("fence.proxy.async;");
    __syncthreads();
    if (threadIdx.x == 0) {
      PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;", "l"(out + 128 * run), "r"(SHARED(words)));  // stores in bulk
      PTX("cp.async.bulk.commit_group;");
      bool skips = run == 3 ? mistake == early_exit : mistake == reused_source;
      if (!skips) PTX("cp.async.bulk.wait_group.read 0;");  // waits for the source
      if (mistake == source_only) out[512] = out[128 * run];  // reads the target
    }
    __syncthreads();
  }
}

// The same, in a cluster of four blocks. The first block loads all runs into all blocks, and each
// block reads its run from the next block.
__global__ void __cluster_dims__(4, 1, 1) reverse_in_cluster(const int *in, int *out, Mistake mistake) {
  __shared__ __align__(16) int words[512];
  __shared__ uint64_t landed;
  cg::cluster_group cluster = cg::this_cluster();
  if (threadIdx.x == 0) {
    INIT(&landed, 1);
    EXPECT(&landed, 2048);
    PTX("fence.proxy.async;");
  }
  if (mistake == fresh_source && threadIdx.x == 0 && blockIdx.x == 0) const_cast<int *>(in)[300] = 300;
  cluster.sync();
  if (threadIdx.x == 0 && blockIdx.x == 0)
    PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 2048, [%2], %3;", "r"(SHARED(words)), "l"(in), "r"(SHARED(&landed)), "h"((short)15));  // multicasts
  WAIT(&landed, 0);  // waits for its own block
  if (mistake != no_barrier) cluster.sync();
  int *theirs = cluster.map_shared_rank(words, (blockIdx.x + 1) % 4);
  out[128 * blockIdx.x + threadIdx.x] = theirs[128 * blockIdx.x + 127 - threadIdx.x];  // reads the next block
  if (mistake != early_exit) cluster.sync();
}

template <class T> static T *to_device(const std::vector<T> &values) {
  T *copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyDefault);
  return copy;
}

static CUtensorMap tensor_map(bf16 *matrix, unsigned rows, cuuint64_t stride) {
  void *encode;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault);
  CUtensorMap map;
  cuuint64_t sizes[] = {K, rows};
  cuuint32_t tile[] = {SLICE, rows}, steps[] = {1, 1};
  ((decltype(&cuTensorMapEncodeTiled))encode)(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix, sizes, &stride, tile, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

static int multiply(bool is_stored, Mistake mistake) {
  std::vector<bf16> a(M * K), b(N * K), c(M * N);
  for (int i = 0; i < M * K; i++) a[i] = float(i * 7 % 5 - 2);
  for (int i = 0; i < N * K; i++) b[i] = float(i * 5 % 3 - 1);
  bf16 *left = to_device(a), *right = to_device(b), *out = to_device(c);
  CUtensorMap left_map = tensor_map(left, M, mistake == long_stride ? 4 * K : 2 * K), right_map = tensor_map(right, N, 2 * K);
  if (is_stored) stored_product<<<1, 128>>>(left, right, out, mistake);
  else product<<<1, 160, STAGES * sizeof(Stage)>>>(left_map, right_map, out, mistake);  // launches the product
  if (cudaMemcpy(c.data(), out, M * N * sizeof(bf16), cudaMemcpyDefault)) return -1;
  int wrong = 0;
  for (int i = 0; i < M * N; i++) {
    float sum = 0;
    for (int k = 0; k < (is_stored ? SLICE : K); k++) sum += float(a[i / N * K + k]) * float(b[i % N * K + k]);
    wrong += float(bf16(sum)) != float(c[i]);
  }
  return wrong;
}

static int turn_round(void (*kernel)(const int *, int *, Mistake), Mistake mistake) {
  std::vector<int> words(513);
  for (int i = 0; i < 512; i++) words[i] = i;
  int *in = to_device(words), *out = to_device(words), wrong = 0;
  kernel<<<kernel == reverse_in_cluster ? 4 : 1, 128>>>(in, out, mistake);
  if (cudaMemcpy(words.data(), out, 512 * sizeof(int), cudaMemcpyDefault)) return -1;
  for (int i = 0; i < 512; i++) wrong += words[i] != (i ^ 127);
  return wrong;
}

int main(int, char **words) {
  int mistake = 0;
  while (strcmp(MISTAKES[mistake], words[2])) mistake++;
  auto is = [&](const char *name) { return !strcmp(words[1], name); };
  auto kernel = is("reverse") ? reverse : is("reverse_signalled") ? reverse_signalled : is("reverse_in_bulk") ? reverse_in_bulk : reverse_in_cluster;
  bool is_product = is("product") || is("stored_product");
  printf("%d wrong\n", is_product ? multiply(is("stored_product"), Mistake(mistake)) : turn_round(kernel, Mistake(mistake)));
}
