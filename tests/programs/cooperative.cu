// Rotates an array by one block in each of five rounds, with grid-wide barriers between the reads
// and the writes. With the argument `race` one barrier is left out, and with `plain` the launch is
// not cooperative.
#include <cooperative_groups.h>
#include <stdio.h>
#include <string.h>

const int BLOCKS = 6, THREADS = 64, COUNT = BLOCKS * THREADS, ROUNDS = 5;

__global__ void rotate(int *data, bool races) {
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int i = grid.thread_rank();
    data[i] = i;
    for (int round = 0; round < ROUNDS; round++) {
        grid.sync();
        int next = data[(i + THREADS) % COUNT]; // read
        if (!races) grid.sync();
        data[i] = next; // write
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    bool races = !strcmp(mode, "race");
    int *data, result[COUNT], right = 0;
    cudaMalloc(&data, sizeof result);
    void *arguments[] = {&data, &races};
    if (!strcmp(mode, "plain")) rotate<<<BLOCKS, THREADS>>>(data, races);
    else cudaLaunchCooperativeKernel((void *)rotate, BLOCKS, THREADS, arguments);
    cudaError_t error = cudaMemcpy(result, data, sizeof result, cudaMemcpyDeviceToHost);
    for (int i = 0; i < COUNT && !error; i++) right += result[i] == (i + ROUNDS * THREADS) % COUNT;
    printf("status %d, %d of %d right\n", (int)error, right, COUNT);
    cudaFree(data);
}
