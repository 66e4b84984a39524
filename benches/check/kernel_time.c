// Adds up how long the GPU runs a program's kernels. The driver loads this through
// CUDA_INJECTION64_PATH, and the sum is printed when the program ends.
#include <cupti_activity.h>
#include <stdio.h>
#include <stdlib.h>

static _Atomic uint64_t nanoseconds;

static void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
  *size = 1 << 20;
  *buffer = malloc(*size);
  *max_records = 0;
}

static void take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
  CUpti_Activity *record = NULL;
  while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    const CUpti_ActivityKernel10 *kernel = (const CUpti_ActivityKernel10 *)record;
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) nanoseconds += kernel->end - kernel->start;
  }
  free(buffer);
}

static void print_sum(void) {
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  fprintf(stderr, "\nSeconds on the GPU: %.6f\n", nanoseconds * 1e-9);
}

int InitializeInjection(void) {
  return cuptiActivityRegisterCallbacks(give_buffer, take_buffer) == CUPTI_SUCCESS &&
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
         atexit(print_sum) == 0;
}
