// The filter's FP16 copy of some rows. The header of metrics.cuh says what it must hold, and why.

constexpr int TOP_BIT = 15;                               // a row's largest number is scaled to just below 2^15
constexpr int MIN_EXPONENT = -100, MAX_EXPONENT = 128;    // of that number, so that the scale is a normal float32
constexpr u32 DROPPED_BITS = 52 - 10;                     // of a double's significand
constexpr i64 BIAS_GAP = (1023 - 15) << 10;               // between the exponents of a double and of FP16

__device__ __forceinline__ double power_of_two(int exponent) { return __longlong_as_double((i64)(exponent + 1023) << 52); }

// Returns the bits of the nearest FP16 number, and adds the squares of that number and of its error to two sums.
// It is never subnormal, and at most 2^TOP_BIT in size.
__device__ __forceinline__ u32 rounded(double value, double& squares, double& errors) {
    const i64 bits = (__double_as_longlong(fmin(fabs(value), power_of_two(TOP_BIT))) + (1ll << (DROPPED_BITS - 1))) >> DROPPED_BITS;
    const bool is_normal = bits - BIAS_GAP >= 1 << 10;
    const double size = is_normal ? __longlong_as_double(bits << DROPPED_BITS) : 0.0, error = fabs(value) - size;
    squares += size * size;
    errors += error * error;
    return is_normal ? (u32)(bits - BIAS_GAP) | (value < 0) << 15 : 0;
}

// Centres, scales and rounds rows into panels of `width` columns, a multiple of 16.
// Threads: a warp takes two rows, and a lane four columns of each at a time.
// Bound by: reading the rows. The second pass over a row finds it in cache.
extern "C" __global__ void __launch_bounds__(THREADS) pack_fp16(Points points, const i64* indices, u64 count, const double* centre, double unit, u32 width, void* values, float* norms) {
    const u64 first = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP * 2, panel = first / TILE;
    u64 rows[2] = {};
    double row_scales[2] = {}, factors[2], squares[2] = {}, errors[2] = {};
    auto centred = [&](u32 i, u32 column) {
        if (first + i >= count || column >= points.width) return 0.0;
        return (number_at(points, rows[i] * points.width + column) * row_scales[i] - centre[column]) * unit;
    };
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        rows[i] = indices[min(first + i, count - 1)];
        row_scales[i] = points.scale[rows[i]];
        double largest = 0;
        for (u32 column = lane_id(); column < points.width; column += WARP) largest = fmax(largest, fabs(centred(i, column)));
        const int exponent = (int)(__double_as_longlong(warp_max(largest)) >> 52) - 1022;
        factors[i] = power_of_two(TOP_BIT - min(max(exponent, MIN_EXPONENT), MAX_EXPONENT));
    }
    for (u32 column = 4 * lane_id(); column < width; column += 4 * WARP) {
        auto word = [&](u32 i, u32 offset) {
            const u32 low = rounded(centred(i, column + offset) * factors[i], squares[i], errors[i]);
            return low | rounded(centred(i, column + offset + 1) * factors[i], squares[i], errors[i]) << 16;
        };
        const u64 slice = panel * (width / 16) + column / 16;
        ((uint4*)values)[slice * SLICE + index_in_slice(first % TILE / 2, column % 16 / 4)] = uint4{word(0, 0), word(1, 0), word(0, 2), word(1, 2)};
    }
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        const double scale = 1 / factors[i];
        const double norm = 0.5 * warp_sum(squares[i]) * (1 - (4.0 * width + 16) * ROUNDING) - warp_sum(errors[i]) / THETA * (1 + MARGIN);
        float* to = norms + panel * 2 * TILE + first % TILE + i;
        if (lane_id() == 0) to[0] = (float)(norm * scale * scale), to[TILE] = (float)scale;
    }
}
