// Inlined calls inside inlined calls, templates and a lambda.
#include "../harness.h"

template <class T> __device__ __forceinline__ T limit(T value, T low, T high) {
  T raised = value < low ? low : value; //@
  T result = raised > high ? high : raised; //@
  return result; //@
}

__device__ __forceinline__ int bucket(float sample, int count) {
  float scaled = limit(sample, 0.f, 4.f) * count;
  int index = (int)scaled / 4; //@
  int safe = limit(index, 0, count - 1);
  return safe; //@
}

__device__ __noinline__ int outlined(int x) {
  int shifted = limit(x - 20, 1, 60);
  return shifted * 2; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int score = 0; //@
  for (int i = 0; i < 2; ++i) {
    float sample = real[me * 3 + i]; //@
    int slot = bucket(sample, n);
    score += slot; //@
  }
  int offset = outlined(in[me]); //@
  auto shift = [=](int by) {
    int moved = offset + by;
    return moved;
  };
  int moved_score = shift(score); //@
  out[me] = moved_score; //@
}
