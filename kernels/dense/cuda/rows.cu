// Kernels that make or read the rows of a dense matrix. Every sum is added in the order of its left side's entries.
// In capitals, from the host: THREADS; and EACH, the numbers that a thread loads before it uses any.

// A sparse matrix or, if `dense`, one whose rows have an entry for every column, and list none.
struct Rows {
    const i64* offsets;
    const u32* columns;
    const float* values;
    u32 dense;
};

// Calls `visit(column, value)` for each entry of a row that is not 0, in order. All threads of the block must call it.
template <class Visit> __device__ __forceinline__ void for_entries(const Rows& rows, u64 row, Visit visit) {
    const i64 begin = rows.offsets[row], end = rows.offsets[row + 1];
    for (i64 start = begin; start < end; start += WARP) {
        const i64 entry = start + lane_id();
        const float value = entry < end ? rows.values[entry] : 0.0f;
        const u32 column = rows.dense || entry >= end ? (u32)(entry - begin) : rows.columns[entry];
        for (u32 lanes = __ballot_sync(ALL_LANES, value != 0); lanes; lanes &= lanes - 1) {
            const u32 lane = __ffs(lanes) - 1;
            const u32 its_column = __shfl_sync(ALL_LANES, column, lane);
            visit(its_column, __shfl_sync(ALL_LANES, value, lane));
        }
    }
}

// Adds left @ right to the rows of `out` from `first` on.
// Threads: a block takes one row. For each of its entries in turn, the threads stride over that row of `right`.
// Invariant: a row of `right` repeats no column, so between two barriers no two threads touch one sum.
// Bound by: the latency of a sum's load, for each entry. Other blocks hide it.
extern "C" __global__ void __launch_bounds__(THREADS) add_sparse_product(Rows left, u64 first, Rows right, float* out, u64 width) {
    const u64 row = first + blockIdx.x;
    float* sums = out + row * width;
    for_entries(left, row, [&](u32 inner, float value) {
        const i64 end = right.offsets[inner + 1];
        for (i64 term = right.offsets[inner] + threadIdx.x; term < end; term += THREADS) {
            const u32 column = right.columns[term];
            sums[column] = fmaf(value, right.values[term], sums[column]);
        }
        __syncthreads();
    });
}

// Writes left @ right to `n_rows` rows of `out`, from `first` on.
// Threads: a block takes THREADS * EACH columns of one row. Neighbouring blocks take the same columns, and share them in L2.
// Bound by: four bytes from L2 for each term.
extern "C" __global__ void __launch_bounds__(THREADS) dense_product(Rows left, u64 first, u32 n_rows, const float* right, float* out, u64 width) {
    const u64 row = first + blockIdx.x % n_rows;
    const u64 column = (u64)(blockIdx.x / n_rows) * THREADS * EACH + threadIdx.x;
    float sums[EACH] = {};
    for_entries(left, row, [&](u32 inner, float value) {
#pragma unroll
        for (u32 i = 0; i < EACH; ++i) {
            if (column + i * THREADS < width) sums[i] = fmaf(value, right[inner * width + column + i * THREADS], sums[i]);
        }
    });
#pragma unroll
    for (u32 i = 0; i < EACH; ++i) {
        if (column + i * THREADS < width) out[row * width + column + i * THREADS] = sums[i];
    }
}

// Offers each row's scores to its heap of `size` keys. `floors` is -inf for an allowed column, and NaN for any other.
// Threads: a warp takes one row. It overwrites the excluded scores, and then its lanes stride over all.
// Bound by: one read of the scores.
extern "C" __global__ void __launch_bounds__(THREADS) best_in_rows(float* scores, u64 n_rows, u64 width, const float* floors, Rows excluded, i64* heaps, u32 size) {
    const u64 row = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (row >= n_rows) return;
    float* own = scores + row * width;
    i64* heap = heaps + row * size;
    i64 worst = heap[0];
    const i64 empty = worst;
    for (i64 entry = excluded.offsets[row] + lane_id(); entry < excluded.offsets[row + 1]; entry += WARP) {
        own[excluded.columns[entry]] = __uint_as_float(0xff800000u);
    }
    __syncwarp();
    for (u64 start = 0; start < width; start += WARP * EACH) {
        i64 keys[EACH];
#pragma unroll
        for (u32 i = 0; i < EACH; ++i) {
            const u64 column = start + i * WARP + lane_id();
            const float score = own[min(column, width - 1)], floor = floors[min(column, width - 1)];
            keys[i] = column < width && score > floor ? key_of(score, (u32)column) : empty;
        }
#pragma unroll
        for (u32 i = 0; i < EACH; ++i) worst = warp_offer(heap, size, keys[i], worst);
    }
}
