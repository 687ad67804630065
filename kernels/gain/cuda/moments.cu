// The two passes over lifted rows that host/moments.py needs, as float64 matrix products. No lifted row is stored.
//
// A block is SIDE by SIDE threads. It stages a square of each factor in shared memory, and a thread sums one entry of their product.
// In capitals, from the host: SIDE.

// The rows `indices` of some points, each lifted to (y, |y|^2, 1), where y is the row centred and scaled.
struct Lift {
    const i64* indices;
    const double* centre;
    double* squares;  // |y|^2 for each of the indices
    double unit;
};

__device__ __forceinline__ double centred(const Points& points, const Lift& lift, u64 i, u64 column) {
    const u64 row = lift.indices[i];
    return (__dmul_rn(number_at(points, row * points.width + column), points.scale[row]) - lift.centre[column]) * lift.unit;
}

// One number of lifted row i. The rows from `last` on, and the columns past the end, are zeros.
__device__ __forceinline__ double lifted(const Points& points, const Lift& lift, u64 i, u64 last, u64 column) {
    if (i >= last || column > points.width + 1) return 0;
    if (column < points.width) return centred(points, lift, i, column);
    return column == points.width ? lift.squares[i] : 1.0;
}

// Fills `lift.squares`.
// Threads: a warp takes one row.
// Bound by: reading the rows.
extern "C" __global__ void __launch_bounds__(THREADS) lift_rows(Points points, Lift lift, u64 count) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= count) return;
    double sum = 0;
    for (u64 column = lane_id(); column < points.width; column += WARP) {
        const double value = centred(points, lift, i, column);
        sum += value * value;
    }
    sum = warp_sum(sum);
    if (lane_id() == 0) lift.squares[i] = sum;
}

// Adds the weighted outer products of the rows from `first` up to `last` to `grams`, which are gridDim.y matrices.
// Threads: a block takes one square of one matrix, and every gridDim.y-th run of SIDE rows. So no sum needs an atomic.
// Bound by: two loads from shared memory for each multiply-add.
extern "C" __global__ void __launch_bounds__(THREADS) lifted_gram(Points points, Lift lift, const double* weights, double total_weight, u64 first, u64 last, double* grams) {
    __shared__ double a[SIDE][SIDE];
    __shared__ double b[SIDE][SIDE];
    const u64 size = points.width + 2, squares_across = (size + SIDE - 1) / SIDE;
    const u64 top = blockIdx.x / squares_across * SIDE, left = blockIdx.x % squares_across * SIDE;
    const u32 i = threadIdx.x / SIDE, j = threadIdx.x % SIDE;
    double sum = 0;
    for (u64 run = first + (u64)blockIdx.y * SIDE; run < last; run += (u64)gridDim.y * SIDE) {
        const double share = run + i < last ? weights[run + i] / total_weight : 0.0;
        a[i][j] = lifted(points, lift, run + i, last, top + j) * share;
        b[i][j] = lifted(points, lift, run + i, last, left + j);
        __syncthreads();
#pragma unroll
        for (u32 row = 0; row < SIDE; ++row) sum += a[row][i] * b[row][j];
        __syncthreads();
    }
    if (top + i < size && left + j < size) grams[(blockIdx.y * size + top + i) * size + left + j] += sum;
}

// For each lifted row u from `first` up to `last`, writes u . vector to `linear`, and u . (matrix u) to `quadratic`.
// Threads: a block takes SIDE rows, and SIDE neighbouring lanes share one.
// Bound by: two loads from shared memory for each multiply-add.
extern "C" __global__ void __launch_bounds__(THREADS) lifted_forms(Points points, Lift lift, const double* vector, const double* matrix, u64 first, u64 last, double* linear, double* quadratic) {
    __shared__ double a[SIDE][SIDE];
    __shared__ double b[SIDE][SIDE];
    const u64 size = points.width + 2;
    const u32 i = threadIdx.x / SIDE, j = threadIdx.x % SIDE;
    const u64 row = first + (u64)blockIdx.x * SIDE + i;
    double along = 0, form = 0;
    for (u64 left = 0; left < size; left += SIDE) {
        const bool is_column = left + j < size;
        double product = 0;
        for (u64 top = 0; top < size; top += SIDE) {
            a[i][j] = lifted(points, lift, row, last, top + j);
            b[i][j] = is_column && top + i < size ? matrix[(top + i) * size + left + j] : 0.0;
            __syncthreads();
#pragma unroll
            for (u32 k = 0; k < SIDE; ++k) product += a[i][k] * b[k][j];
            __syncthreads();
        }
        const double own = lifted(points, lift, row, last, left + j);
        form += product * own;
        if (is_column) along += vector[left + j] * own;
    }
    for (u32 step = SIDE / 2; step; step /= 2) {
        along += __shfl_xor_sync(ALL_LANES, along, step);
        form += __shfl_xor_sync(ALL_LANES, form, step);
    }
    if (j == 0 && row < last) {
        linear[row] = along;
        quadratic[row] = form;
    }
}
