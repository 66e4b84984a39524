// Each thread scores a few samples. It is built with -G -maxrregcount=24, so that registers
// run short, as they do in a large kernel.

struct Range { float low, high; };

__device__ __noinline__ float clamp(float value, Range range) {
  float raised = value < range.low ? range.low : value;
  float result = raised > range.high ? range.high : raised;
  return result;
}

__global__ void score(const float *samples, float *scores) {
  int me = blockIdx.x * blockDim.x + threadIdx.x;
  double peak = samples[me], mid = samples[me + 1], low = samples[me + 2];  // The demo starts here.
  double spread = peak * peak + mid * mid + low * low;
  long long ticket = me * 1000003ll + 7;
  int bucket = ticket % 16;
  Range range = {0.f, 40.f};
  float total = peak;
  peak -= low;
  for (int i = 0; i < 2 + me % 2; ++i) {
    float sample = samples[me + i];
    total += clamp(sample, range);
  }
  if (me % 4 == 0)
    total = -total;
  scores[me] = total + bucket + (float)(spread - mid * low);
}
