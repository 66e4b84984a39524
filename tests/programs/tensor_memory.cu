// Allocates the tensor memory of sm_100, which the interpreter lacks.

__device__ unsigned starts;

__global__ void allocates() {
  __shared__ unsigned columns;
  atomicAdd(&starts, 1);
  unsigned at = __cvta_generic_to_shared(&columns);
  asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" ::"r"(at));
}

int main() {
  allocates<<<1, 32>>>();
  return cudaDeviceSynchronize();
}
