// A host program for the tests. Usage: host [spin | crash | read | ARGUMENTS...]
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

struct Pair { int left, right; };
volatile int spinning = 1;

static int square(int side) {
  int area = side * side;  // in square
  return area;
}

int main(int argc, char **argv) {
  struct Pair pair = {3, 4}, *pointer = &pair;  // first line
  int total = 0;
  for (int i = 0; i < 5; ++i) {
    total += square(i);  // in loop
  }
  const char *mode = argc > 1 ? argv[1] : "";  // after loop
  if (!strcmp(mode, "spin")) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    printf("spinning as %d\n", getpid());
    fflush(stdout);
    while (spinning) {
      usleep(1000);  // spinning
    }
  }
  if (!strcmp(mode, "crash")) *(volatile int *)0 = 1;  // crashes
  if (!strcmp(mode, "read") && scanf("%d", &total) != 1) return 1;
  for (int i = 1; i < argc; ++i) printf("[%s]", argv[i]);
  printf(" in %s with %s and %s\n", getcwd(NULL, 0), getenv("FIRST"), getenv("SECOND"));
  return total + pointer->left;
}
