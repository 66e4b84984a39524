// Names that could mean several things, and constants that are in no register.
namespace left { __device__ int side = 1; enum Turn { Back = 10 }; }
namespace right { __device__ int side = 2; enum Turn { Back = 20 }; }
__device__ int depth = 3;
__device__ int count = 4;
__device__ const int LIMIT = 48;

struct Counter {
  int count;
  __device__ int get() const {
    return count + ::count;
  }
};

namespace inner {
__device__ int depth = 5;

template <int TILE, unsigned SHIFT, bool FAST> __global__ void names(int *out) {
  constexpr int HALF = TILE / 2;
  constexpr float RATE = 1.5f;
  constexpr double LOW = -2.25;
  left::Turn one = left::Back;
  right::Turn other = right::Back;
  Counter counter{6};
  out[0] = counter.get();
  out[1] = HALF * RATE * LOW + one + other + left::side + right::side + depth + ::depth + LIMIT;
}
}

int main() {
  int *out;
  cudaMalloc(&out, 8);
  inner::names<64, 7, true><<<1, 1>>>(out);
  return cudaDeviceSynchronize();
}
