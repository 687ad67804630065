// Distances between sparse rows, and a step of k-means on them. The types and constants are those of sparse_rows.py.
// In capitals, from the host: METRIC and the names of the metrics, THREADS and LOW_BITS.

constexpr double CANCELLED = 1.0 / (1 << 7), SAME_DIRECTION = 1e-28, ON_CENTRE = 1.0 / (1ull << 46);
constexpr u32 NO_LABEL = 0xffffffffu;

struct Rows {
    const i64* offsets;
    const u32* columns;
    const double* values;
    const double* squares;
};

struct Postings {
    const u32* used;
    const i64* offsets;
    const u32* rows;
    const double* values;
    u64 n_used;
};

__device__ __forceinline__ double by_differences(const Rows& a, u64 i, const Rows& b, u64 j) {
    double total = 0;
    for (i64 p = a.offsets[i], q = b.offsets[j]; p < a.offsets[i + 1] || q < b.offsets[j + 1];) {
        const u64 left = p < a.offsets[i + 1] ? a.columns[p] : 1ull << 32, right = q < b.offsets[j + 1] ? b.columns[q] : 1ull << 32;
        const double gap = (left <= right ? a.values[p] : 0.0) - (right <= left ? b.values[q] : 0.0);
        total += __dmul_rn(gap, gap);
        p += left <= right, q += right <= left;
    }
    return total;
}

// Writes the distances from some rows of a to all n rows of b.
// Threads: a block takes one row of a, and its columns in turn; a thread takes one posting, and then one row of b.
// Invariant: a column lists a row once, so no two threads add to one sum, and sums have the CPU's order and roundings.
// Bound by: a scattered update for each posting, and two passes over the output.
extern "C" __global__ void __launch_bounds__(THREADS) sparse_pairs(Rows a, const i64* rows, Rows b, Postings postings, u64 n, double* out) {
    const u64 i = rows[blockIdx.x];
    out += blockIdx.x * n;
    for (u64 j = threadIdx.x; j < n; j += THREADS) out[j] = 0;
    __syncthreads();
    u64 low = 0;
    for (i64 entry = a.offsets[i]; entry < a.offsets[i + 1]; ++entry) {
        const u32 column = a.columns[entry];
        for (u64 high = postings.n_used; low < high;) {
            const u64 middle = (low + high) / 2;
            if (postings.used[middle] < column) low = middle + 1;
            else high = middle;
        }
        if (low == postings.n_used || postings.used[low] != column) continue;
        for (i64 posting = postings.offsets[low] + threadIdx.x; posting < postings.offsets[low + 1]; posting += THREADS)
            out[postings.rows[posting]] += __dmul_rn(a.values[entry], postings.values[posting]);
        __syncthreads();
    }
    for (u64 j = threadIdx.x; j < n; j += THREADS) {
        const double norms = a.squares[i] + b.squares[j];
        double squares = norms - 2 * out[j];
        if (METRIC != JACCARD && squares < CANCELLED * norms) squares = by_differences(a, i, b, j);
        if (METRIC == JACCARD) out[j] = squares / fmax(norms - out[j], 1.0);
        else if (METRIC == COSINE) out[j] = squares < SAME_DIRECTION ? 0 : squares / 2;
        else out[j] = METRIC == EUCLIDEAN ? sqrt(squares) : squares;
    }
}

// Finds each centre's squared norm.
// Threads: a warp takes one centre.
extern "C" __global__ void __launch_bounds__(THREADS) centre_squares(const double* centres, u64 k, u64 width, double* squares) {
    const u64 centre = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (centre >= k) return;
    double sum = 0;
    for (u64 column = lane_id(); column < width; column += WARP) sum += centres[centre * width + column] * centres[centre * width + column];
    sum = warp_sum(sum);
    if (lane_id() == 0) squares[centre] = sum;
}

struct Step {
    const double* centres;
    const double* squares;
    const double* weights;
    u32* labels;
    double* distances;
    i64* sums;  // in fixed point: high words, then low ones, each as k rows of width + 1
    u64* changed;
    u64 k;
    u64 width;
    double row_scale;  // 0 if nothing is summed
    double weight_scale;
};

__device__ __forceinline__ void add_fixed(const Step& s, u64 centre, u64 column, double value, i64 sign) {
    const i64 high = (i64)value;
    atomicAdd((u64*)s.sums + centre * (s.width + 1) + column, (u64)(sign * high));
    atomicAdd((u64*)s.sums + (s.k + centre) * (s.width + 1) + column, (u64)(sign * (i64)((value - high) * (1ull << LOW_BITS))));
}

// Gives each row from `first` up to `last` its nearest centre, and moves it between the sums if that has changed.
// Threads: a warp takes one row; a lane takes every 32nd centre, and then every 32nd entry.
// Bound by: one gather from the centres for each entry and centre.
extern "C" __global__ void __launch_bounds__(THREADS) assign_sparse(Rows rows, u64 first, u64 last, Step s) {
    const u64 row = first + ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (row >= last) return;
    const i64 begin = rows.offsets[row], end = rows.offsets[row + 1];
    double least = __longlong_as_double(0x7ff0000000000000), own_best = 0;
    for (u64 centre = lane_id(); centre < s.k; centre += WARP) {
        double sum = s.squares[centre];
        for (i64 entry = begin; entry < end; ++entry) sum += s.centres[centre * s.width + rows.columns[entry]] * (-2 * rows.values[entry]);
        if (sum < least) least = sum, own_best = centre;
    }
    const double lowest = -warp_max(-least);
    const u32 best = (u32)-warp_max(least == lowest ? -own_best : -1e18), before = s.labels[row];
    __syncwarp();
    if (lane_id() == 0) {
        const double distance = rows.squares[row] + lowest;
        s.distances[row] = distance > ON_CENTRE * (rows.squares[row] + s.squares[best]) ? distance : 0;
        s.labels[row] = best;
        if (best != before) atomicAdd(s.changed, (u64)1);
    }
    if (best == before || !s.row_scale) return;
    for (i64 sign = before == NO_LABEL ? 1 : -1; sign <= 1; sign += 2) {
        const u64 centre = sign > 0 ? best : before;
        for (i64 entry = begin + lane_id(); entry < end; entry += WARP)
            add_fixed(s, centre, rows.columns[entry], __dmul_rn(__dmul_rn(rows.values[entry], s.weights[row]), s.row_scale), sign);
        if (lane_id() == 0) add_fixed(s, centre, s.width, __dmul_rn(s.weights[row], s.weight_scale), sign);
    }
}
