// Kernels that use the device's heap, wrongly and rightly. They are launched as those of silent.cu.
#include <stdio.h>

#define KERNEL(name) __global__ void name(const float *in, float *out)
#define T ((int)threadIdx.x)
#define ME ((int)(blockIdx.x * blockDim.x + threadIdx.x))

// So that the compiler cannot do without the memory.
typedef volatile float *Floats;
__device__ Floats floats(int count) { return (float *)malloc(count * sizeof(float)); }
__device__ void release(Floats block) { free((void *)block); } // freed

KERNEL(next_block) {
  Floats own = floats(3);
  own[ME == 200 ? 4 : 0] = in[ME]; // into the next
}

KERNEL(never_set) {
  Floats own = floats(64);
  own[0] = in[ME];
  out[ME] = own[T == 9 ? 40 : 0]; // never set
  release(own);
}

KERNEL(set_before_free) {
  if (T != 0) return;
  Floats old = floats(1);
  old[0] = in[ME];
  release(old);
  Floats own = floats(1);
  out[ME] = own[0]; // left over
  release(own);
}

KERNEL(never_zeroed) {
  int *count = (int *)malloc(sizeof(int));
  if (T != 3) *count = 0;
  atomicAdd(count, 1); // never zeroed
}

KERNEL(dangling) {
  Floats own = floats(1);
  own[0] = in[ME];
  if (T == 7) release(own);
  out[ME] = own[0]; // dangling
}

KERNEL(place_taken) {
  if (T != 0) return;
  Floats old = floats(1);
  release(old);
  Floats own = floats(1);
  own[0] = in[ME];
  old[0] = 1; // another's now
}

KERNEL(hasty_free) {
  __shared__ Floats all;
  if (T == 0) all = floats(128);
  __syncthreads();
  if (T < 96) all[T] = in[ME]; // still in use
  if (T == 96) release(all);
}

KERNEL(printed) {
  __shared__ float cells[128];
  if (T < 64) cells[T] = in[ME];
  if (ME == 100) printf("%f\n", cells[T]); // printed
}

KERNEL(recycled) {
  for (int turn = 1; turn <= 3; turn++) {
    Floats own = floats(turn);
    own[turn - 1] = in[ME];
    out[ME] = own[turn - 1];
    release(own);
  }
}

KERNEL(for_the_block) {
  __shared__ Floats all;
  if (T == 0) all = floats(128);
  __syncthreads();
  all[T] = in[ME];
  __syncthreads();
  out[ME] = all[127 - T];
  __syncthreads();
  if (T == 0) release(all);
}

struct Node {
  char kind;
  Node *next;
  float value;
};

__device__ __noinline__ float first(const float *values) { return values[0]; }

KERNEL(linked) {
  Node *head = nullptr;
  for (int turn = 0; turn <= T % 3; turn++) {
    float value = first(in + ME);
    Node *node = new Node;
    node->kind = 'a', node->next = head, node->value = value;
    head = node;
  }
  while (head) {
    Node copy = *head;
    delete head;
    out[ME] += copy.value, head = copy.next;
  }
}

int main() {}
