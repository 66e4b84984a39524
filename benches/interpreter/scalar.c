// The matrix product as plain C: one call for each thread.
#include <stdio.h>
#include <stdlib.h>

static int place[2];
#define KERNEL static
#define GLOBAL
#define BLOCK(axis) (place[axis] / 16)
#define THREAD(axis) (place[axis] % 16)
#include "kernels.cu"

int main(int count, char **words) {
  int n = atoi(words[1]);
  float *a = malloc(4 * n * n), *b = malloc(4 * n * n), *out = malloc(4 * n * n);
  for (int i = 0; i < n * n; ++i) a[i] = b[i] = i % 7;
  for (place[1] = 0; place[1] < n; ++place[1])
    for (place[0] = 0; place[0] < n; ++place[0]) product(a, b, out, n);
  fwrite(out, 4, n * n, stdout);
}
