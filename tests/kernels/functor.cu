// A device function whose next host code is main.
template <class Function> __global__ void apply(Function function) { function(threadIdx.x); }

struct Scale {
  float factor;
  __device__ float operator()(int x) const {
    float product = factor * x;
    return product;
  }
};

__device__ float doubled(float number) { return number * 2; }

int main(int argc, char **) {
  if (argc > 0) {
    apply<<<1, 32>>>(Scale{2.f});
    // no code
  }
  cudaDeviceSynchronize();
}
