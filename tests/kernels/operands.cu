// One variable of each type that a guard can read, for random conditions. It is never run.
struct Pair { short low, high; float weight; };

__global__ void operands(const char *in, double *out, int count, Pair pair) {
  __shared__ int tile[8];
  int i = ((int *)in)[0];
  unsigned u = ((unsigned *)in)[1];
  long long l = ((long long *)in)[1];
  unsigned long long ul = ((unsigned long long *)in)[2];
  float f = ((float *)in)[6];
  double d = ((double *)in)[4];
  short s = ((short *)in)[20];
  unsigned char c = in[50];
  bool b = in[51];
  int stack[4] = {i, 1, 2, 3};
  tile[threadIdx.x] = stack[count];
  out[1] = d * out[2] + out[3] * (out[4] + out[5] * (out[6] + out[7] * (out[8] + out[9] * out[10]))); // here
  out[0] = i + u + l + ul + f + d + s + c + b + tile[count] + stack[i] + pair.low + pair.high + pair.weight;
}

// It never returns, so it saves none of its caller's registers.
__device__ __noinline__ void leave(int *out, int code) {
  code += 1; // leaving
  *out = code;
  asm volatile("exit;");
  __builtin_unreachable();
}

__global__ void leaves(int *out) { leave(out + threadIdx.x, out[1]); }
