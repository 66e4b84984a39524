// One variable of each kind of type, with values that follow from the thread's index.
#include <cstdio>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

enum class Phase : short { Cold = -2, Hot = 7 };
struct Flags { unsigned ready : 1; int level : 5; unsigned long long id : 40; };
union Word { float real; unsigned bits; };
struct Named { int id; };
struct Sized { long long size; };
struct Node : Named, Sized { Node *next; };
struct Settings { int steps; float rates[3]; };

template <class T> struct Cell {
  T held;
  __device__ T plus(T more) const {
    return held + more; // in-method
  }
};

namespace tables { __constant__ int primes[4] = {2, 3, 5, 7}; }
__device__ double counter = 2.5;
__device__ int big[300];

// Its static shared memory differs, and so does the start of its dynamic shared memory.
__global__ void other(int *out) {
  __shared__ int padding[100];
  extern __shared__ int dynamic[];
  padding[threadIdx.x] = dynamic[threadIdx.x] = 1;
  out[0] = padding[0] + dynamic[0];
}

__global__ void types(Settings settings, int *out) {
  __shared__ short tile[2][3];
  extern __shared__ int dynamic[];
  int me = threadIdx.x;
  if (me < 6) tile[me / 3][me % 3] = 10 * me;
  dynamic[me] = 1000 + me;
  for (int i = me; i < 300; i += blockDim.x) big[i] = i * i;
  __syncthreads();
  __half small = __float2half(me + 0.5f);
  __half2 pair = __floats2half2_rn(me, -0.25f);
  __nv_bfloat16 brain = __float2bfloat16(-2.f * me);
  __nv_fp8_e4m3 tiny(1.5f);
  __nv_fp8_e5m2 coarse(-24.f);
  float4 vector = make_float4(me, 1.f, 2.f, 3.f);
  uchar2 bytes = make_uchar2(200, me);
  bool odd = me & 1;
  char letter = 'a' + me % 26;
  Phase phase = odd ? Phase::Cold : Phase::Hot;
  Flags flags = {1, -3, 0x123456789aull};
  Word word;
  word.real = 1.f;
  Node ring;
  ring.id = me;
  ring.size = -1ll << 40;
  ring.next = &ring;
  int &alias = ring.id;
  short *in_shared = tile[1];
  int *in_local = &ring.id;
  const int *in_constant = tables::primes;
  float ratio = me == 3 ? nanf("") : me == 4 ? INFINITY : me == 9 ? 1e9f : me;
  auto scale = [=](int by) { return me * by; };
  Cell<double> cell = {0.5};
  double sum = cell.plus(me);
  out[me] = sum + scale(2) + alias + *in_shared + *in_local + *in_constant + settings.steps + counter +
            (float)small + (float)pair.x + (float)brain + (float)tiny + (float)coarse + vector.x +
            bytes.y + letter + (int)phase + flags.level + word.bits + ratio + dynamic[0];
}

int main() {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  types<<<1, 32, 32 * sizeof(int)>>>(Settings{9, {0.5f, 1.5f, 2.5f}}, out);
  other<<<1, 32, 32 * sizeof(int)>>>(out);
  printf("status %s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
