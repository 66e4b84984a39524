// Bugs at full size, planted by a model: `./planted NAME`. Each lies in one thread or one block
// far into its grid, or in one late launch. A comment "NAME: WHAT" marks the line that `check` must name.
// `./planted none` runs every kernel without its bug.
#include <cstdio>
#include <string>
#include <vector>

const int N = 1 << 22, THREADS = 256, BLOCKS = N / THREADS, BAD_BLOCK = 11111;
#define INDEX int t = threadIdx.x, i = blockIdx.x * blockDim.x + t
#define IS_BAD (bug && blockIdx.x == BAD_BLOCK)

struct Span { float *cells; int count; };
__device__ float table[N];
__constant__ float weights[8] = {1, 2, 3, 4, 5, 6, 7, 8};

__global__ void write_past(const float *in, float *out, bool bug) {
  INDEX;
  out[i + bug] = in[i];  // write_past: out-of-bounds
}
__global__ void read_before(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[i - bug];  // read_before: out-of-bounds
}
__global__ void into_neighbour(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[IS_BAD && t == 7 ? i + N : i];  // into_neighbour: out-of-bounds
}
__global__ void far_away(const float *in, float *out, bool bug) {
  INDEX;
  out[IS_BAD && t == 7 ? 1LL << 40 : i] = in[i];  // far_away: out-of-bounds
}
__global__ void late_launch(const float *in, float *out, bool bug) {
  INDEX;
  out[i + bug] = in[i] + 1;  // late_launch: out-of-bounds
}
__global__ void in_graph(const float *in, float *out, bool bug) {
  INDEX;
  out[i + bug] = in[i] + 2;  // in_graph: out-of-bounds
}
__global__ void through_struct(Span span, bool bug) {
  INDEX;
  if (i < span.count) span.cells[i + bug] = 1;  // through_struct: out-of-bounds
}
__global__ void loaded_pointer(const Span *spans, bool bug) {
  INDEX;
  spans[0].cells[i + bug] = 1;  // loaded_pointer: out-of-bounds
}
__global__ void variable(const float *in, float *out, bool bug) {
  INDEX;
  table[i + bug] = in[i];  // variable: out-of-bounds
}
__global__ void constant(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[i] * weights[t % 8 + IS_BAD];  // constant: out-of-bounds
}
__global__ void atomic_past(const float *in, float *out, bool bug) {
  INDEX;
  atomicAdd(&out[i + bug], 1.f);  // atomic_past: out-of-bounds
}
__global__ void shared_past(const float *in, float *out, bool bug) {
  INDEX;
  __shared__ float first[THREADS], second[THREADS];
  first[t] = 1, second[t] = in[i];
  __syncthreads();
  float next = first[THREADS - 1 - t + IS_BAD];  // shared_past: out-of-bounds
  out[i] = next + second[THREADS - 1 - t];
}
__global__ void dynamic_shared(const float *in, float *out, bool bug) {
  INDEX;
  extern __shared__ float tile[];
  tile[t + (IS_BAD && t == 3) * 20000] = in[i];  // dynamic_shared: out-of-bounds
  __syncthreads();
  out[i] = tile[t & ~3];
}
__global__ void local_past(const float *in, float *out, bool bug) {
  INDEX;
  volatile float window[8];
  for (int k = 0; k < 8; ++k) window[k] = in[i] + k;
  out[i] = window[t % 8 + (IS_BAD && t == 7) * 4000];  // local_past: out-of-bounds
}
__global__ void misaligned(const float *in, float *out, bool bug) {
  INDEX;
  float2 pair = *(const float2 *)(in + (i & ~1) + (IS_BAD && t == 7));  // misaligned: misaligned
  out[i] = pair.x + pair.y;
}
__global__ void null_pointer(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[i];  // null_pointer: out-of-bounds
}
__global__ void host_pointer(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[i];  // host_pointer: out-of-bounds
}
__global__ void freed(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[i];  // freed: use-after-free
}
__global__ void short_upload(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = 2 * in[i];  // short_upload: uninitialised
}
__global__ void never_zeroed(const float *in, float *out, bool bug) {
  INDEX;
  out[i] += in[i];  // never_zeroed: uninitialised
}
__global__ void leave_hole(const float *in, float *out, bool bug) {
  INDEX;
  if (!(IS_BAD && t == 7)) out[i] = in[i];
}
__global__ void hole(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = 3 * in[i];  // hole: uninitialised
}
__global__ void unset_shared(const float *in, float *out, bool bug) {
  INDEX;
  __shared__ float tile[THREADS];
  if (!(IS_BAD && t >= 128)) tile[t] = in[i];
  __syncthreads();
  out[i] = 2 * tile[THREADS - 1 - t];  // unset_shared: uninitialised
}
__global__ void no_barrier(const float *in, float *out, bool bug) {
  INDEX;
  __shared__ float tile[THREADS];
  tile[t] = in[i];
  if (!IS_BAD) __syncthreads();
  out[i] = tile[THREADS - 1 - t];  // no_barrier: race
}
__global__ void shared_collision(const float *in, float *out, bool bug) {
  INDEX;
  __shared__ float tile[THREADS];
  tile[t] = 0;
  __syncthreads();
  tile[IS_BAD && t == 100 ? 0 : t] = in[i] + t;  // shared_collision: race
  __syncthreads();
  out[i] = tile[THREADS - 1 - t];
}
__global__ void wrong_mask(const float *in, float *out, bool bug) {
  INDEX;
  __syncwarp(IS_BAD ? 0x7fffffff : 0xffffffff);  // wrong_mask: divergent-barrier
  out[i] = in[i];
}
__global__ void blocks_collide(const float *in, float *out, bool bug) {
  INDEX;
  out[IS_BAD && t == 7 ? 5 : i] = i;  // blocks_collide: race
}
__global__ void in_place(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = out[IS_BAD && t == 0 ? i - 1 : i] + 1;  // in_place: race
}
__global__ void negative_root(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = sqrtf(out[i] - (IS_BAD && t == 7) * 5);  // negative_root: nan
}
__global__ void overflow(const float *in, float *out, bool bug) {
  INDEX;
  float scale = IS_BAD && t == 7 ? 3e38f : 1;
  out[i] = (in[i] + 1) * scale;  // overflow: inf
}
__global__ void produce(const float *in, float *out, bool bug) { out[blockIdx.x * blockDim.x + threadIdx.x] = 4; }
__global__ void streams(const float *in, float *out, bool bug) {
  INDEX;
  out[i] = in[i];  // streams: stream-race
}
__global__ void failed_assert(const float *in, float *out, bool bug) {
  INDEX;
  if (IS_BAD && t == 7) __trap();  // failed_assert: fault
  out[i] = in[i];
}

float *allocate(bool is_set, int missing = 0) {
  static std::vector<float> ones(N, 1);
  float *cells;
  cudaMalloc(&cells, N * sizeof(float));
  if (is_set) cudaMemcpy(cells, ones.data(), (N - missing) * sizeof(float), cudaMemcpyHostToDevice);
  return cells;
}

int main(int, char **argv) {
  std::string name = argv[1];
  bool bug = name != "none";
  float *in = allocate(true), *out = allocate(true);
#define CASE(kernel) if (!bug || name == #kernel)
#define LAUNCH(kernel, ...) kernel<<<BLOCKS, THREADS, THREADS * sizeof(float)>>>(__VA_ARGS__)
#define PLAIN(kernel) CASE(kernel) LAUNCH(kernel, in, out, bug)
  PLAIN(write_past); PLAIN(read_before); PLAIN(into_neighbour); PLAIN(far_away); PLAIN(variable);
  PLAIN(constant); PLAIN(atomic_past); PLAIN(shared_past); PLAIN(dynamic_shared); PLAIN(local_past);
  PLAIN(misaligned); PLAIN(unset_shared); PLAIN(no_barrier); PLAIN(shared_collision); PLAIN(wrong_mask);
  PLAIN(blocks_collide); PLAIN(in_place); PLAIN(overflow); PLAIN(failed_assert);
  CASE(late_launch) for (int n = 1; n <= 100; ++n) LAUNCH(late_launch, in, out, bug && n == 77);
  CASE(negative_root) for (int n = 1; n <= 100; ++n) LAUNCH(negative_root, in, out, bug && n == 77);
  CASE(through_struct) LAUNCH(through_struct, Span{out, N}, bug);
  CASE(loaded_pointer) {
    Span span = {out, N}, *spans;
    cudaMalloc(&spans, sizeof span), cudaMemcpy(spans, &span, sizeof span, cudaMemcpyHostToDevice);
    LAUNCH(loaded_pointer, spans, bug);
  }
  CASE(null_pointer) LAUNCH(null_pointer, bug ? nullptr : in, out, bug);
  std::vector<float> on_host(N);
  CASE(host_pointer) LAUNCH(host_pointer, bug ? on_host.data() : in, out, bug);
  CASE(freed) {
    float *gone = allocate(true);
    if (bug) cudaFree(gone);
    LAUNCH(freed, gone, out, bug);
  }
  CASE(short_upload) LAUNCH(short_upload, allocate(true, bug), out, bug);
  CASE(never_zeroed) LAUNCH(never_zeroed, in, allocate(!bug), bug);
  CASE(hole) {
    float *between = allocate(false);
    LAUNCH(leave_hole, in, between, bug), LAUNCH(hole, between, out, bug);
  }
  cudaStream_t side;
  CASE(in_graph) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&side), cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal);
    cudaMemsetAsync(out, 0, 64, side), in_graph<<<BLOCKS, THREADS, 0, side>>>(in, out, bug);
    cudaStreamEndCapture(side, &graph), cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, side);
  }
  CASE(streams) {
    cudaStreamCreateWithFlags(&side, bug ? cudaStreamNonBlocking : cudaStreamDefault);
    LAUNCH(produce, in, in, bug), streams<<<BLOCKS, THREADS, 0, side>>>(in, out, bug);
  }
  cudaError_t error = cudaDeviceSynchronize();
  cudaMemcpy(on_host.data(), out, N * sizeof(float), cudaMemcpyDeviceToHost);
  printf("%s, out[9] = %g\n", cudaGetErrorString(error), on_host[9]);
}
