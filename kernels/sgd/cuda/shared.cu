// The step of AdaGrad that ends a round of SGD (Duchi, Hazan and Singer, JMLR 2011).
// Threads: one for each weight.
// Invariant: all sums are 0 afterwards.
// Bound by: a read and a write of each weight, its squares and its sums.

extern "C" __global__ void __launch_bounds__(THREADS)
    step(float* values, float* squares, const float* counts, const float* ridge, u32* sums, u64 size, u32 width,
         u32 n_copies, float unit, float rate, float share) {
    const u64 index = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (index >= size) return;
    const u32 column = index % width;
    u32 sum = 0;
    for (u32 copy = 0; copy < n_copies; ++copy) {
        sum += sums[copy * size + index];
        sums[copy * size + index] = 0;
    }
    const float gradient = (float)(int)sum * unit;
    const float squared = squares[index] + gradient * gradient;
    const float length = ridge[2 * width + column] * rate / sqrtf(squared + 1);
    const float penalty = share * (ridge[column] + ridge[width + column] * counts[index / width]);
    squares[index] = squared;
    values[index] += length * (gradient - penalty * values[index]) / (length * penalty + 1);
}
