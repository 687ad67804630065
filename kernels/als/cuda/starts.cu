// Random starting factors, with the bits of NumPy's Generator.random(dtype=float32) on PCG64 (O'Neill, 2014).
// In capitals, from the host: THREADS.

// A number of 128 bits. Sums and products wrap around.
struct Wide {
    u64 high;
    u64 low;
};

__device__ __forceinline__ Wide operator+(Wide a, Wide b) {
    const u64 low = a.low + b.low;
    return {a.high + b.high + (low < a.low), low};
}

__device__ __forceinline__ Wide operator*(Wide a, Wide b) {
    return {__umul64hi(a.low, b.low) + a.high * b.low + a.low * b.high, a.low * b.low};
}

// Returns the generator's state after so many steps, by repeated squaring of the step.
__device__ __forceinline__ Wide advanced(Wide state, Wide increment, u64 steps) {
    Wide multiplier = {0x2360ed051fc65da4ull, 0x4385df649fccf645ull};
    for (; steps; steps /= 2) {
        if (steps % 2) state = state * multiplier + increment;
        increment = increment * multiplier + increment;
        multiplier = multiplier * multiplier;
    }
    return state;
}

// Returns a number from 0 up to 1. A state gives two: from the low half of its output, and then from the high one.
__device__ __forceinline__ float uniform(Wide state, u32 half) {
    const u64 folded = state.high ^ state.low;
    const u32 rotation = (u32)(state.high >> 58);
    const u64 output = folded >> rotation | folded << (64 - rotation) % 64;
    return (float)((u32)(output >> 32 * half) >> 8) * (1.0f / (1 << 24));
}

// Fills `n` rows with `columns` draws times `scale`, and pads them with zeros to `width`.
// Threads: one for each row, which jumps to its first draw.
// Bound by: writing the factors.
extern "C" __global__ void __launch_bounds__(THREADS)
draw_factors(Wide first_state, Wide increment, u64 skipped, float scale, u64 n, u32 columns, u32 width, float* out) {
    const u64 row = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (row >= n) return;
    u64 draw = skipped + row * columns;
    Wide state = advanced(first_state, increment, draw / 2 + 1);
    for (u32 column = 0; column < columns; ++column, ++draw) {
        out[row * width + column] = uniform(state, draw % 2) * scale;
        if (draw % 2) state = advanced(state, increment, 1);
    }
    for (u32 column = columns; column < width; ++column) out[row * width + column] = 0;
}
