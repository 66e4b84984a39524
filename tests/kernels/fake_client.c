// Uses fake_driver.c in the way that its argument names.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef int Launch(const char *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *,
                   void **, void **);
Launch cuLaunchKernel;
int cuInit(unsigned), cuCtxSynchronize(void), cuMemAlloc_v2(size_t *, size_t), cuMemFree_v2(size_t);
int cuGetProcAddress_v2(const char *, Launch **, int, size_t, int *);
extern long fake_launches, fake_sum;
extern int fake_fault;
static size_t cells;

#define LAUNCH(by, threads, pointer, value) \
  by("_Z4fillPfi", 2, 1, 1, threads, 1, 1, 0, NULL, (void *[]){&(pointer), &(int){value}}, NULL)

static void *repeat(void *count) {
  for (long i = 1; i <= (long)count; ++i) {
    size_t scratch;
    cuMemAlloc_v2(&scratch, 64);
    LAUNCH(cuLaunchKernel, 32, cells, i); // repeated
    cuMemFree_v2(scratch);
  }
  return NULL;
}

static void note(int signal) { fake_sum = signal; }

int main(int count, char **arguments) {
  const char *way = arguments[1];
  cuInit(0);
  cuMemAlloc_v2(&cells, 4096); // cells
  if (!strcmp(way, "hooks")) {
    Launch *handed, *found = (Launch *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel");
    cuGetProcAddress_v2("cuLaunchKernel", &handed, 12000, 0, NULL);
    LAUNCH(cuLaunchKernel, 32, cells, 1);
    LAUNCH(found, 32, cells, 20);
    LAUNCH(handed, 32, cells, 300);
    if (dlsym(RTLD_NEXT, "puts") != puts || dlsym(RTLD_DEFAULT, "cuGraphLaunch")) return 9;
  } else if (!strcmp(way, "repeat")) {
    repeat((void *)atol(arguments[2]));
  } else if (!strcmp(way, "threads")) {
    pthread_t threads[4];
    for (int i = 0; i < 4; ++i) pthread_create(threads + i, NULL, repeat, (void *)5000);
    // Each child is born while some thread is likely to be inside the agent.
    for (int i = 0; i < 8; ++i)
      if (!fork()) alarm(20), repeat((void *)3), _exit(0);
    while (wait(NULL) > 0) {}
    for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
  } else if (!strcmp(way, "freed")) {
    cuMemFree_v2(cells);                  // gone
    LAUNCH(cuLaunchKernel, 32, cells, 1); // too late
  } else if (!strcmp(way, "registers") || !strcmp(way, "tuned")) {
    LAUNCH(cuLaunchKernel, 1024, cells, 1); // too wide
    if (*way == 't') LAUNCH(cuLaunchKernel, 512, cells, 1);
  } else if (!strcmp(way, "memory")) {
    for (int i = 0; i < 1000; ++i) cuMemAlloc_v2(&cells, 1 << 20); // leak
    cuMemAlloc_v2(&cells, 1ul << 40);
  } else if (!strcmp(way, "fault")) {
    LAUNCH(cuLaunchKernel, 32, cells, 1); // faulty
    fake_fault = 1;
  } else if (!strcmp(way, "starting") || !strcmp(way, "queued")) {
    if (*way == 'q') LAUNCH(cuLaunchKernel, 32, cells, 1); // queued
    pause();
  } else if (!strcmp(way, "signals")) {
    signal(SIGUSR1, note), signal(SIGPIPE, SIG_IGN);
    raise(SIGUSR1), raise(SIGPIPE);
  }
  cuCtxSynchronize();
  printf("%ld launches, sum %ld\n", fake_launches, fake_sum); // done
}
