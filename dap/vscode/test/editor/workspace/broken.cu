__global__ void fill(float *cells) {
  cells[0] = missing;  // lacks a name
}

int main() {}
