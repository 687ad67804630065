// Whole matrices of exact distances, and the filter's packed copy of some rows.

// Computes the exact distances from the rows of a from `first` up to `last` to the rows `indices` of b.
// Threads: a team takes one pair.
// Bound by: reading each row of b once; the rows of a stay in cache.
extern "C" __global__ void __launch_bounds__(THREADS) pairs(Points a, u64 first, u64 last, Points b, const i64* indices, u64 count, double* out) {
    const u64 pair = ((u64)blockIdx.x * THREADS + threadIdx.x) / a.team, index = min(pair, count - 1);
    for (u64 i = first + blockIdx.y; i < last; i += gridDim.y) {
        const double distance = exact_distance(a, i, b, indices[index]);
        if (pair < count && threadIdx.x % a.team == 0) out[i * count + index] = distance;
    }
}

// Centres, scales and transposes rows into panels.
// Threads: a block takes one panel, WARP columns at a time: warps read rows, then thread r writes row r.
extern "C" __global__ void __launch_bounds__(TILE) pack(Points points, const i64* indices, u64 count, const double* centre, double unit, float* values, float* norms) {
    __shared__ float staged[TILE][WARP + 1];
    const u64 first = (u64)blockIdx.x * TILE;
    double norm = 0;
    for (u64 left = 0; left < points.width; left += WARP) {
        const u64 column = left + lane_id();
#pragma unroll 8
        for (u32 r = threadIdx.x / WARP; r < TILE; r += TILE / WARP) {
            float value = 0;
            if (first + r < count && column < points.width) {
                const u64 row = indices[first + r], index = row * points.width + column;
                value = ON_BITS ? __uint_as_float(((const u32*)points.rows)[index])
                                : (float)((number_at(points, index) * points.scale[row] - centre[column]) * unit);
            }
            staged[r][lane_id()] = value;
        }
        __syncthreads();
        for (u32 i = 0; i < min(points.width - left, (u64)WARP); ++i) {
            const float value = staged[threadIdx.x][i];
            values[first * points.width + (left + i) * TILE + index_in_column(threadIdx.x)] = value;
            if (ON_BITS) norm += __popc(__float_as_uint(value));
            else if (METRIC != MISMATCH) norm += ON_SQUARES ? 0.5 * value * value : fabs((double)value);
        }
        __syncthreads();
    }
    norms[first + threadIdx.x] = (float)norm;
}
