// A table of device functions, variables, a struct, pointers inside a buffer and aliased arguments.
#include <cstdio>

__device__ int bias;
__constant__ int scale[2];
__device__ __noinline__ int twice(int x) { return 2 * x + bias; }
__device__ __noinline__ int square(int x) { return x * x * scale[1]; }
__device__ int (*table[2])(int) = {twice, square};

struct Job {
    int count;
    int **rows;
};

__global__ void number(int *data) { data[threadIdx.x] = threadIdx.x; }

__global__ void apply(Job job, int *out, const int *alias, float extra) {
    int i = threadIdx.x;
    if (i < job.count) out[i] = table[i & 1](job.rows[i & 1][i / 2]) + alias[i] + (int)extra;
}

// Writes the final contents of `out` to the file that the first argument names.
int main(int, char **arguments) {
    int *data, *out, **rows, five = 5, scales[2] = {0, 3}, result[128];
    cudaMalloc(&data, 256);
    cudaMalloc(&out, sizeof result);
    int *starts[2] = {data, data + 16};
    cudaMalloc(&rows, sizeof starts);
    cudaMemcpy(rows, starts, sizeof starts, cudaMemcpyHostToDevice);
    cudaMemset(out, 1, sizeof result);
    cudaMemcpyToSymbol(bias, &five, sizeof five);
    cudaMemcpyToSymbol(scale, scales, sizeof scales);
    number<<<1, 64>>>(data);
    for (int round = 0; round < 2; round++) apply<<<1, 32>>>(Job{30 + round, rows}, out, out + 64, 2.0f + round);
    cudaMemcpy(result, out, sizeof result, cudaMemcpyDeviceToHost);
    return fwrite(result, sizeof result, 1, fopen(arguments[1], "wb")) != 1;
}
