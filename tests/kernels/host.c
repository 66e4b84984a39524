// A program with no GPU code, for the tests of how warpdbg treats its child processes.
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv) {
  int squares[300];
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  for (int i = 0; i < 300; ++i) squares[i] = i * i;
  for (int i = 1; i < argc; ++i) printf("[%s]\n", argv[i]); // filled
  if (argc > 1 && !strcmp(argv[1], "wait")) sleep(600);
  return squares[argc % 300];
}
