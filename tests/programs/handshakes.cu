// Kernels and callbacks that wait for the host or for later work. The argument chooses one case.
// Each prints a number that follows from its source.
#include <atomic>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>

constexpr int ROUNDS = 20, ADDITIONS = 20000;

__global__ void await(volatile int *flag, int *result) {
  while (*flag == 0) {}  // the wait
  *result = *flag + 1;   // after the wait
}
__global__ void await_atomically(int *flag, int *result) {
  while (atomicAdd(flag, 0) == 0) {}
  *result = atomicAdd(flag, 0) + 1;
}
// Every block reports that it has started, and then polls two flags in a loop with a barrier.
__global__ void await_together(volatile int *flags, int *result) {
  __shared__ int seen;
  if (threadIdx.x == 0) flags[2 + blockIdx.x] = 1;
  do {
    __syncthreads();
    if (threadIdx.x == 0) seen = flags[0] + flags[1];
    __syncthreads();
  } while (seen == 0);
  atomicAdd(result, seen);
}
__global__ void raise_flag(volatile int *flag) { *flag = 41; }
__global__ void answer_early(volatile int *flag, int *result) {
  *result = 42, __threadfence_system(), *flag = 1;
}
__global__ void copy_one(int *to, const int *from) { *to = *from; }  // the copy
__global__ void await_and_overrun(volatile int *flag, int *result) {
  while (*flag == 0) {}
  int index = *flag;
  result[index] = 1;  // the overrun
}
// Squares each question, until that is negative. The data is plain memory, which the flags guard.
struct Mailbox { volatile int asked, answered; };
__global__ void serve(Mailbox *box, int *data) {
  for (int round = 1;; ++round) {
    while (box->asked != round) {}
    __threadfence_system();
    if (*data < 0) return;
    *data *= *data;
    __threadfence_system();
    box->answered = round;
  }
}
__global__ void bounce(volatile int *ball, int side) {
  for (int count = side; count < 2 * ROUNDS; count += 2) {
    while (*ball != count) {}
    *ball = count + 1;
  }
}
__global__ void add_beside_host(int *counter, volatile int *flags) {
  flags[0] = 1;
  while (flags[1] == 0) atomicAdd_system(counter, 1), atomicAdd_system(counter + 1, 1);
}

void copy_and_wait(const int *zero, std::atomic<int> *sum) {
  int *pinned;
  cudaStream_t stream;
  cudaMallocHost(&pinned, 4), cudaStreamCreate(&stream);
  for (int round = 0; round < 10 * ROUNDS; ++round) {
    cudaLaunchHostFunc(stream, [](void *) {}, nullptr);
    cudaMemcpyAsync(pinned, zero, 4, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    *sum += *pinned + 1;
  }
}

int main(int, char **argv) {
  std::string mode = argv[1];
  volatile int *flags;
  int *result, *on_device, answer = 0;
  cudaStream_t first, second;
  cudaHostAlloc(&flags, 64, cudaHostAllocMapped), cudaMallocManaged(&result, 8);
  cudaMalloc(&on_device, 8), cudaMemset(on_device, 0, 8), cudaDeviceSynchronize();
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  for (int i = 0; i < 16; ++i) flags[i] = 0;
  result[0] = result[1] = 0;
  // Loading a kernel later could wait for the running ones.
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, raise_flag), cudaFuncGetAttributes(&attributes, copy_one);
  if (mode == "host") {
    await<<<1, 1>>>(flags, result);  // the launch
    flags[0] = 41;                   // the signal
  } else if (mode == "query") {
    cudaEvent_t done;
    cudaEventCreate(&done);
    await<<<1, 1, 0, first>>>(flags, result), cudaEventRecord(done, first);
    if (cudaStreamQuery(first) != cudaErrorNotReady || cudaEventQuery(done) != cudaErrorNotReady) return 1;
    if (cudaStreamQuery(second) != cudaSuccess || cudaGetLastError() != cudaSuccess) return 2;
    flags[0] = 41;
    while (cudaEventQuery(done) == cudaErrorNotReady) {}
  } else if (mode == "blocks") {
    await_together<<<3, 64>>>(flags, result);
    while (flags[2] + flags[3] + flags[4] < 3) {}
    flags[1] = 2;
  } else if (mode == "server") {
    Mailbox *box = (Mailbox *)flags;
    serve<<<1, 1>>>(box, result);
    for (int round = 1; round <= ROUNDS; ++round) {
      *result = round, std::atomic_thread_fence(std::memory_order_seq_cst), box->asked = round;
      while (box->answered != round) {}
      std::atomic_thread_fence(std::memory_order_seq_cst), answer += *result;
    }
    *result = -1, std::atomic_thread_fence(std::memory_order_seq_cst), box->asked = ROUNDS + 1;
    cudaDeviceSynchronize(), *result = answer;
  } else if (mode == "kernel") {
    await<<<1, 1, 0, first>>>(on_device, result), raise_flag<<<1, 1, 0, second>>>(on_device);
  } else if (mode == "set") {
    await_atomically<<<1, 1, 0, first>>>(on_device, result), cudaMemsetAsync(on_device, 41, 1, second);
  } else if (mode == "copy") {
    answer = 41;
    await<<<1, 1, 0, first>>>(on_device, result);
    cudaMemcpyAsync(on_device, &answer, 4, cudaMemcpyHostToDevice, second);
  } else if (mode == "bounce") {
    bounce<<<1, 1, 0, first>>>(on_device, 1), bounce<<<1, 1, 0, second>>>(on_device, 0);
    cudaDeviceSynchronize(), cudaMemcpy(result, on_device, 4, cudaMemcpyDefault);
  } else if (mode == "behind") {
    // All of this waits behind the first kernel, and the copy takes its bytes at once.
    cudaEvent_t copied;
    cudaEventCreate(&copied);
    await<<<1, 1, 0, first>>>(flags, result);
    answer = 7, cudaMemcpyAsync(on_device, &answer, 4, cudaMemcpyHostToDevice, first), answer = 8;
    cudaEventRecord(copied, first);
    cudaStreamWaitEvent(second, copied);
    copy_one<<<1, 1, 0, second>>>(result + 1, on_device);
    cudaLaunchHostFunc(second, [](void *both) { ((int *)both)[0] += ((int *)both)[1]; }, result);
    flags[0] = 41;
  } else if (mode == "callback") {
    static std::mutex lock;
    std::lock_guard<std::mutex> held(lock);
    cudaLaunchHostFunc(first, [](void *value) {
      std::lock_guard<std::mutex> held(lock);
      *(int *)value = 42;
    }, (void *)flags);
    copy_one<<<1, 1, 0, first>>>(result, (int *)flags);
    if (cudaStreamQuery(first) != cudaErrorNotReady) return 1;
  } else if (mode == "late_race") {
    // The first stream's work runs only after the host has waited for the second's.
    static std::atomic<bool> may_go;
    cudaLaunchHostFunc(first, [](void *) { while (!may_go) {} }, nullptr);
    cudaMemsetAsync(on_device, 1, 4, first);  // the late set
    copy_one<<<1, 1, 0, second>>>(result, on_device), cudaStreamSynchronize(second);
    may_go = true;
  } else if (mode == "early") {
    // The kernel has ended by the time that the host looks.
    answer_early<<<1, 1>>>(flags, result);
    while (flags[0] == 0) {}
    result[1] = result[0];
  } else if (mode == "atomics") {
    add_beside_host<<<1, 1>>>(result, flags);
    while (flags[0] == 0) {}
    for (int i = 0; i < ADDITIONS; ++i) {
      __atomic_fetch_add(result, 1, __ATOMIC_RELAXED);
      for (volatile int pause = 0; pause < 2000; pause = pause + 1) {}
    }
    flags[1] = 1, cudaDeviceSynchronize(), result[0] -= result[1];
  } else if (mode == "crowd") {
    // Each thread waits for its callback while the others copy into pinned memory.
    std::atomic<int> sum{0};
    std::thread threads[4];
    for (auto &thread : threads) thread = std::thread(copy_and_wait, on_device, &sum);
    for (auto &thread : threads) thread.join();
    *result = sum;
  } else if (mode == "overrun") {
    await_and_overrun<<<1, 1>>>(flags, result);
    flags[0] = 41;
  } else if (mode == "never") {
    await<<<1, 1>>>(flags, result);
  } else if (mode == "never_callback") {
    cudaLaunchHostFunc(first, [](void *flag) { while (*(volatile int *)flag == 0) {} }, (void *)flags);  // the stuck callback
  } else if (mode == "exit") {
    await<<<1, 1>>>(flags, result);
    return puts("0") < 0;
  }
  if (cudaDeviceSynchronize() != cudaSuccess) return 3;  // the last wait
  printf("%d\n", *result);
}
