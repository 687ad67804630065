// Normal numbers for Gibbs sampling. `Noise` in ../__init__.py defines them.
// In capitals, from the host: THREADS.

// Writes the first `columns` of `n` rows, which are numbered from `first_row`.
// Threads: one for each number.
// Bound by: one division of 64 bits and one logarithm for each number.
extern "C" __global__ void __launch_bounds__(THREADS)
fill_noise(u64 stream, u64 first_row, u32 columns, double deviation, u64 n, u32 width, float* out) {
    const u64 index = (u64)blockIdx.x * THREADS + threadIdx.x;
    const u64 row = index / columns;
    if (row < n) out[row * width + index % columns] = (float)(deviation * normal(stream, first_row * columns + index));
}
