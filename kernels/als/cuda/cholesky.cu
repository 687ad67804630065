// Solves each row's normal equations exactly, in float64. The Gram matrix and the loss are computed here too.
// A row's matrix is formed in register tiles, and factorised as L D L^T: Cholesky's method without square roots.
// A matrix holds its upper triangle, row by row, with the right-hand side as one more column.
// The equations, and the names G, y, w and t, are in ../__init__.py.
//
// In capitals, from the host: THREADS; MAX_WIDTH, a multiple of 4 above the number of columns; STAGE, the entries in
// shared memory at once; IN_SHARED, whether the matrix is there too; and the kinds EXPLICIT, IMPLICIT and GRAM.

constexpr double MIN_PIVOT_SHARE = 1e-13;  // a pivot below this share of its diagonal entry is rounding, and its unknown is 0
constexpr double UNREACHABLE = 1e308;       // a pivot or a size that no other exceeds

// One side's ratings, and what turns them into equations.
struct Entries {
    const i64* offsets;
    const u32* columns;
    const float* values;
    const double* ridges;  // the ridge of each column, and then its ridge for each entry
    const float* other;    // the fixed side's factors, y
    double shift;
    double scale;
    u32 n;      // the columns of a row of factors
    u32 width;  // the same, with its padding
    u32 kind;   // for GRAM, entry i is row i of other, with a weight of 1
    u32 pinned;
};

// The position of element (i, j) of a matrix, for i <= j <= n. Column n is the right-hand side.
__device__ __forceinline__ u32 at(u32 n, u32 i, u32 j) { return i * (2 * n + 1 - i) / 2 + j; }
__device__ __forceinline__ u32 matrix_size(u32 n) { return n * (n + 3) / 2; }

// Writes the sums of w y y^T and of t y over some entries to `matrix`. A round forms THREADS tiles of 4 x 4 sums, and
// this call takes every `stride`-th round from `first_round`.
// Threads: each holds one tile in a round. A staged y is stored by column modulo 4, so that reads meet no bank conflict.
// Bound by: shared memory, with 8 loads for 16 multiply-adds.
__device__ __forceinline__ void form(const Entries& e, u64 begin, u64 end, u32 first_round, u32 stride, double* matrix) {
    __shared__ double plain[STAGE][4][MAX_WIDTH / 4];
    __shared__ double weighted[STAGE][4][MAX_WIDTH / 4];
    const u32 quads = e.n / 4 + 1;
    const u32 tiles = quads * (quads + 1) / 2;
    for (u32 round = first_round; round * THREADS < tiles; round += stride) {
        const bool has_tile = round * THREADS + threadIdx.x < tiles;
        // Turn the tile's number into its row and column in the upper triangle.
        u32 top = 0, left = has_tile ? round * THREADS + threadIdx.x : 0;
        while (left >= quads) left -= quads - ++top;
        double sums[4][4] = {};
        for (u64 entry = begin; entry < end; entry += STAGE) {
            const u32 size = (u32)min(end - entry, (u64)STAGE);
            __syncthreads();
            for (u32 index = threadIdx.x; index < size * quads; index += THREADS) {
                const u32 k = index / quads, quad = index % quads;
                const float* y = e.other + (e.kind == GRAM ? entry + k : (u64)e.columns[entry + k]) * e.width;
                const float4 read = 4 * quad < e.width ? __ldg((const float4*)y + quad) : float4{0, 0, 0, 0};
                const float values[4] = {read.x, read.y, read.z, read.w};
                const double c = e.kind == GRAM ? 0.0 : (e.values[entry + k] - e.shift) * e.scale;
                const double weight = e.kind == IMPLICIT ? fabs(c) - 1 : 1.0;
                const double target = e.kind == IMPLICIT ? fmax(c, 0.0) : e.pinned < e.n ? c - y[e.pinned] : c;
#pragma unroll
                for (u32 i = 0; i < 4; ++i) {
                    const double value = 4 * quad + i == e.pinned ? 0.0 : values[i];
                    plain[k][i][quad] = value;
                    weighted[k][i][quad] = 4 * quad + i == e.n ? target : weight * value;
                }
            }
            __syncthreads();
            for (u32 k = 0; has_tile && k < size; ++k) {
#pragma unroll
                for (u32 i = 0; i < 16; ++i) sums[i / 4][i % 4] += plain[k][i / 4][top] * weighted[k][i % 4][left];
            }
        }
#pragma unroll
        for (u32 i = 0; i < 16; ++i) {
            const u32 row = 4 * top + i / 4, column = 4 * left + i % 4;
            if (has_tile && row < e.n && row <= column && column <= e.n) matrix[at(e.n, row, column)] = sums[i / 4][i % 4];
        }
    }
}

// Writes one matrix for each range of entries: the segments of long rows, or the blocks of rows of a Gram matrix.
// Threads: a block takes one round (blockIdx.y) of one range (blockIdx.x).
// Bound by: shared memory, as `form` is.
extern "C" __global__ void __launch_bounds__(THREADS) form_segments(Entries e, const i64* begins, const i64* ends, double* out) {
    form(e, begins[blockIdx.x], ends[blockIdx.x], blockIdx.y, gridDim.y, out + (u64)blockIdx.x * matrix_size(e.n));
}

// One level of a sum in pairs: adds matrix (2i + 1) x step to matrix 2i x step.
// Threads: one for each element; blockIdx.y is the pair i.
// Bound by: two loads and one store for each element.
extern "C" __global__ void __launch_bounds__(THREADS) add_pairs(double* matrices, u32 size, u32 step) {
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    double* own = matrices + (u64)blockIdx.y * 2 * step * size;
    if (index < size) own[index] += own[(u64)step * size + index];
}

// Writes a packed upper triangle as a symmetric n x n matrix, without the right-hand side.
// Threads: one for each element.
// Bound by: one load and one store for each element.
extern "C" __global__ void __launch_bounds__(THREADS) unpack_symmetric(const double* packed, u32 n, double* out) {
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    const u32 row = index / n, column = index % n;
    if (row < n) out[index] = packed[row <= column ? at(n, row, column) : at(n, column, row)];
}

// What a solve does beside the plain equations.
struct Variant {
    const double* gram;  // G, which implicit and sampled equations have
    const float* noise;  // for sampled equations, a row for each row
    u32 sampled;
    u32 zeros;  // the factors that hard thresholding holds at 0
    u32 bias;   // the column that it spares, beside the pinned one
};

// Makes the pivots of the least factors of the solution `x` impossible to exceed, so that those unknowns are 0 from now
// on. The least pivots are a fixed share of the diagonal entries, and so rank the factors as those would. The sizes
// overwrite the right-hand side.
// Threads: each counts the factors that are smaller than its own.
__device__ __forceinline__ void threshold(const Entries& e, const Variant& variant, const float* x, double* m, double* min_pivots) {
    const u32 n = e.n;
    __syncthreads();
    for (u32 i = threadIdx.x; i < n; i += THREADS)
        m[at(n, i, n)] = i == e.pinned || i == variant.bias ? UNREACHABLE : widened(x[i]) * widened(x[i]) * min_pivots[i];
    __syncthreads();
    for (u32 i = threadIdx.x; i < n; i += THREADS) {
        const double own = m[at(n, i, n)];
        u32 smaller = 0;
        for (u32 j = 0; j < n; ++j) smaller += m[at(n, j, n)] < own || (m[at(n, j, n)] == own && j < i);
        if (smaller < variant.zeros) min_pivots[i] = UNREACHABLE;
    }
}

// Solves the rows in `order`. If `is_long`, row i's matrix is the sum of the partials from bounds[i] up to bounds[i + 1].
// Threads: a block, which is one warp for few columns, takes one row at a time. In the elimination a warp takes a row of
// the matrix, and a lane one of its elements.
// Invariant: unless IN_SHARED, `workspace` has a matrix for each block.
// Bound by: `form`, and then a barrier for each unknown in each of the two passes. Thresholding does all that twice.
extern "C" __global__ void __launch_bounds__(THREADS) cholesky(Entries e, const i64* order, u64 count, u32 is_long, const i64* bounds, const double* partials, Variant variant, double* workspace, float* out) {
    __shared__ double shared_matrix[IN_SHARED ? MAX_WIDTH * (MAX_WIDTH + 1) / 2 : 1];
    __shared__ double min_pivots[MAX_WIDTH];
    const u32 n = e.n;
    const u32 size = matrix_size(n);
    double* m = IN_SHARED ? shared_matrix : workspace + (u64)blockIdx.x * size;
    auto inverse_pivot = [&](u32 k) { return m[at(n, k, k)] > min_pivots[k] ? 1 / m[at(n, k, k)] : 0.0; };
    for (u64 index = blockIdx.x; index < count; index += gridDim.x) {
        const u64 row = order[index];
        const u64 begin = e.offsets[row], end = e.offsets[row + 1];
        float* x = out + row * e.width;
        for (u32 k = threadIdx.x; k < e.width; k += THREADS)
            if (begin == end || k >= n) x[k] = k == e.pinned;
        if (begin == end) continue;
        for (u32 thresholded = 0; thresholded <= (variant.zeros > 0); ++thresholded) {
            if (thresholded) threshold(e, variant, x, m, min_pivots);
            __syncthreads();
            // Form the matrix, and add G and the ridge.
            if (is_long) {
                for (u32 k = threadIdx.x; k < size; k += THREADS) {
                    double sum = 0;
                    for (i64 segment = bounds[index]; segment < bounds[index + 1]; ++segment) sum += partials[segment * size + k];
                    m[k] = sum;
                }
            } else {
                form(e, begin, end, 0, 1, m);
            }
            __syncthreads();
            for (u32 i = threadIdx.x / WARP; (e.kind == IMPLICIT || variant.sampled) && i < n; i += THREADS / WARP)
                for (u32 j = i + lane_id(); j < n; j += WARP) m[at(n, i, j)] += i == e.pinned || j == e.pinned ? 0.0 : variant.gram[i * n + j];
            __syncthreads();
            for (u32 i = threadIdx.x; i < n; i += THREADS) {
                m[at(n, i, i)] += e.ridges[i] + (double)(end - begin) * e.ridges[e.width + i];
                if (variant.sampled && i != e.pinned) m[at(n, i, n)] -= variant.gram[e.pinned * n + i];
                if (!thresholded) min_pivots[i] = m[at(n, i, i)] * MIN_PIVOT_SHARE;
            }
            // Eliminate.
            for (u32 k = 0; k < n; ++k) {
                __syncthreads();
                const double inverse = inverse_pivot(k);
                for (u32 i = k + 1 + threadIdx.x / WARP; i < n; i += THREADS / WARP) {
                    const double multiplier = m[at(n, k, i)] * inverse;
                    for (u32 j = i + lane_id(); j <= n; j += WARP) m[at(n, i, j)] -= multiplier * m[at(n, k, j)];
                }
            }
            // Add the noise. The last step of the elimination wrote nothing, so no barrier is needed.
            for (u32 k = threadIdx.x; variant.sampled && k < n; k += THREADS)
                m[at(n, k, n)] += variant.noise[row * e.width + k] * sqrt(fmax(m[at(n, k, k)], 0.0));
            // Substitute back.
            for (u32 k = n; k--;) {
                __syncthreads();
                const double unknown = m[at(n, k, n)] * inverse_pivot(k);
                for (u32 i = threadIdx.x; i < k; i += THREADS) m[at(n, i, n)] -= m[at(n, i, k)] * unknown;
                if (threadIdx.x == 0) x[k] = k == e.pinned ? 1.0f : (float)unknown;
            }
        }
    }
}

// Writes each row's penalty plus, if `with_entries`, its entries' squared error.
// G's share of the implicit loss counts the squared score of every pair, so a rated pair takes that back.
// Threads: a block takes one row, and a thread one entry at a time.
// Bound by: one gather and one float64 inner product for each entry.
extern "C" __global__ void __launch_bounds__(THREADS) losses(u64 first_row, Entries e, const float* own, u32 with_entries, double* out) {
    __shared__ double sums[THREADS / WARP];
    const u64 row = first_row + blockIdx.x;
    const u64 begin = e.offsets[row], end = e.offsets[row + 1];
    const float* x = own + row * e.width;
    double sum = 0;
    for (u32 k = threadIdx.x; k < e.n; k += THREADS) sum += (e.ridges[k] + (double)(end - begin) * e.ridges[e.width + k]) * x[k] * x[k];
    for (u64 entry = begin + threadIdx.x; with_entries && entry < end; entry += THREADS) {
        const float4* y = (const float4*)(e.other + (u64)e.columns[entry] * e.width);
        double score = 0;
        for (u32 quad = 0; 4 * quad < e.n; ++quad) {
            const float4 a = ((const float4*)x)[quad], b = __ldg(y + quad);
            score += (double)a.x * b.x + (double)a.y * b.y + (double)a.z * b.z + (double)a.w * b.w;
        }
        const double c = (e.values[entry] - e.shift) * e.scale;
        const double error = (e.kind == IMPLICIT ? c > 0 : c) - score;
        sum += e.kind == IMPLICIT ? fabs(c) * error * error - score * score : error * error;
    }
    sum = warp_sum(sum);
    if (lane_id() == 0) sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (u32 w = 1; w < THREADS / WARP; ++w) sum += sums[w];
    out[row] = sum;
}
