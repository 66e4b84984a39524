// More values alive at once than 24 registers hold.
#include "../harness.h"

__device__ __noinline__ float blend(float a, float b, float c) {
  float mean = (a + b + c) / 4.f; //@
  return mean; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  float a = real[me], b = real[me + 1], c = real[me + 2], d = real[me + 3];
  float e = a * b, f = b * c, g = c * d, h = d * a; //@
  int i0 = in[me], i1 = in[me + 1], i2 = in[me + 2], i3 = in[me + 3];
  long long w0 = i0 * 100000007ll, w1 = i1 * -100000007ll; //@
  double x = e * 0.25, y = f * 0.125, z = g + 1e10; //@
  int j0 = i0 ^ i1, j1 = i1 ^ i2, j2 = i2 ^ i3, j3 = i3 ^ i0; //@
  for (int round = 0; round < 2; ++round) {
    a = blend(b, c, d); //@
    w0 += w1 >> round; //@
    if ((me + round) % 3 == 0) { //@
      x += y; //@
      j0 = j1 + j2; //@
    } else {
      z -= x; //@
      h = e + f; //@
    }
    i3 += j3; //@
  }
  float floats = a + b + c + d + e + f + g + h; //@
  long long ints = w0 + w1 + i0 + i1 + i2 + i3 + j0 + j1 + j2 + j3; //@
  out[me] = (int)floats + (int)(ints % 1000) + (x + y + z > 0); //@
}
