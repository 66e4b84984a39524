// Host code with vectors, and with pointers to arrays, structs and pointers in device memory.
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <vector>

struct Row {
    int length;
    int cells[3];
};

struct Model {
    std::vector<std::vector<int>> layers;
};

template <class T> T *on_device(const T *values, size_t count) {
    T *copy;
    cudaMalloc(&copy, count * sizeof(T));
    cudaMemcpy(copy, values, count * sizeof(T), cudaMemcpyHostToDevice);
    return copy;
}

// The counter is unsigned, so it wraps where the loop should end.
__global__ void count_down(int *cells, int first) {
    for (unsigned i = first; i >= 0; i--) cells[i] = 1;
}

int main(int argc, char **) {
    std::vector<int> squares, none;
    for (int i = 0; i < 300; i++) squares.push_back(i * i);
    std::vector<bool> flags{true, false};
    Model model{{{1, 2}, {3}}};
    thrust::host_vector<int> near(squares.begin(), squares.begin() + 5);
    thrust::device_vector<int> far = near;
    const Row host_rows[] = {{1, {2, 3, 4}}, {5, {6, 7, 8}}};
    int *numbers = on_device(squares.data(), 300);
    Row *rows = on_device(host_rows, 2);
    int *const host_table[] = {numbers, numbers + 10};
    int **table = on_device(host_table, 2);
    if (argc > 1) count_down<<<1, 1>>>(numbers, 3);  // filled
    return cudaDeviceSynchronize();
}
