// Facility location's gains: a filter, and exact sums over the rows that it marks.
// The filter is an epilogue on the distance loop of kernels/distance, whose text the host puts in front of this file.
//
// A cell is one candidate and one block of demand rows. Its marks are one 128-byte line: lane i owns word i.
// A batch is: set_thresholds, filter_gains, sum_cells; then, for exact gains, exact_gains and sum_cells again.
// The host defines BLOCK, ESTIMATE and NEAR_DIVISOR.

constexpr u32 HALVES = 2;  // two warps share a candidate in the filter, and each leaves its own sum for the cell
constexpr i64 SKIP = -2;

struct Cells {
    const i64* candidates;
    u32* marks;
    double* sums;
    u32* offsets;  // the number of marks in the candidate's earlier blocks
    u64 count;     // of candidates
    u64 blocks;
    u64 rows;
};

// Writes for each row the distance, in the filter's scale, below which a candidate would improve it; 0 past `rows`.
// Threads: one for each row, padding included.
extern "C" __global__ void __launch_bounds__(THREADS) set_thresholds(const double* state, const double* weights, u64 rows, double diameter, double scale, double slack, float* out) {
    const u64 i = (u64)blockIdx.x * THREADS + threadIdx.x;
    out[i] = i < rows && state[i] > 0 ? (float)(fmin(state[i] / weights[i], diameter) * scale + slack) : 0.0f;
}

// Bounds or estimates the candidates' gains in float32, and marks rows as FilterMode says.
// A row adds its weight times max(threshold - distance, -max_excess). No distance leaves the registers, only its mark.
// Threads: a block takes TILE candidates and BLOCK rows. Blocks that run together share their rows, in L2.
// Bound by: the tile's multiply-adds; the epilogue adds about seven operations for each pair.
extern "C" __global__ void __launch_bounds__(THREADS, METRIC == HAVERSINE ? 1 : 2) filter_gains(Panels a, Panels b, float error_bias, float max_excess, const float* thresholds, const float* filter_weights, Cells cells) {
    constexpr u32 PANELS = BLOCK / TILE;
    const u32 tiles = (u32)((cells.count + TILE - 1) / TILE), tile = blockIdx.x % tiles, block = blockIdx.x / tiles;
    const u32 own = tile * TILE + a_owner() * OWNED;
    const u32 panels = (u32)min((cells.rows + TILE - 1) / TILE - (u64)block * PANELS, (u64)PANELS);
    float gains[OWNED] = {};
    tile_product(a, tile, b, (u64)block * PANELS, panels, error_bias, [&](u64 panel, float (&sums)[OWNED][OWNED]) {
        float within[OWNED], weights[OWNED], norms[OWNED] = {};
        load_owned(thresholds, panel * TILE + b_owner() * OWNED, within);
        load_owned(filter_weights, panel * TILE + b_owner() * OWNED, weights);
        if (ESTIMATE || ON_BITS) load_owned(b.norms, panel * TILE + b_owner() * OWNED, norms);
        unsigned char* marks = (unsigned char*)cells.marks + own * cells.blocks * (BLOCK / 8) + panel * (TILE / 8) + b_owner();
#pragma unroll
        for (u32 i = 0; i < OWNED; ++i) {
            const float norm = ESTIMATE || ON_BITS ? __ldg(a.norms + own + i) : 0;
            u32 bits = 0;
#pragma unroll
            for (u32 j = OWNED; j--;) {
                float excess = filtered(sums[i][j], norm + norms[j]) - within[j], sign = excess;
                if (ESTIMATE) {
                    sign = METRIC <= MANHATTAN ? fmaf(norm + norms[j], -1.0f / NEAR_DIVISOR, sums[i][j]) : 0.0f;
                    if (__float_as_uint(sign) >> 31) excess = 0;
                }
                bits = __funnelshift_l(__float_as_uint(sign), bits, 1);  // the sign bit is the mark
                gains[i] = fmaf(-weights[j], fminf(excess, max_excess), gains[i]);
            }
            marks[i * cells.blocks * (BLOCK / 8)] = bits;
        }
    });
#pragma unroll
    for (u32 i = 0; i < OWNED; ++i) {
        for (u32 step = WARP / 2; step >= 4; step /= 2) gains[i] += __shfl_xor_sync(ALL_LANES, gains[i], step);
        if (lane_id() < 4) cells.sums[((own + i) * cells.blocks + block) * HALVES + threadIdx.x / WARP % HALVES] = gains[i];
    }
}

// Marks rows and sums exact gains from a matrix of distances.
// Threads: a warp takes one cell.
// Bound by: reading the candidate's row of the matrix.
extern "C" __global__ void __launch_bounds__(THREADS) filter_precomputed(Points matrix, const double* weights, const double* state, Cells cells) {
    const u64 cell = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (cell >= cells.count * cells.blocks) return;
    const u64 candidate = cells.candidates[cell / cells.blocks], first = cell % cells.blocks * BLOCK;
    double gain = 0;
    u32 marks = 0;
    for (u32 word = 0; word < WARP && first + word * WARP < cells.rows; ++word) {
        const u64 row = first + word * WARP + lane_id();
        const double drop = row < cells.rows ? state[row] - __dmul_rn(weights[row], number_at(matrix, candidate * matrix.width + row)) : 0;
        const u32 bits = __ballot_sync(ALL_LANES, drop > 0);
        if (lane_id() == word) marks = bits;
        gain += fmax(drop, 0.0);
    }
    cells.marks[cell * WARP + lane_id()] = marks;
    gain = warp_sum(gain);
    if (lane_id() < HALVES) cells.sums[cell * HALVES + lane_id()] = lane_id() ? 0 : gain;
}

// Returns one word of a cell's marks or, with `all`, a bit for each row. Past the last row, stored marks are garbage.
__device__ __forceinline__ u32 marks_of(const Cells& cells, u64 i, u64 block, u32 word, bool all) {
    const u64 first = block * BLOCK + word * WARP;
    if (first >= cells.rows) return 0;
    const u32 rows = cells.rows - first < WARP ? (1u << (cells.rows - first)) - 1 : ALL_LANES;
    return all ? rows : rows & cells.marks[(i * cells.blocks + block) * WARP + word];
}

// Adds up each candidate's cells, in a fixed order. If `counting`, it also counts the marks and writes cells.offsets.
// `out` gets all sums, then all counts.
// Threads: a warp takes one candidate, and a lane one block at a time.
extern "C" __global__ void __launch_bounds__(THREADS) sum_cells(Cells cells, u32 counting, double* out) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= cells.count) return;
    double sum = 0;
    u32 before = 0;
    for (u64 first = 0; first < cells.blocks; first += WARP) {
        const u64 block = first + lane_id(), cell = i * cells.blocks + block;
        if (block < cells.blocks) sum += cells.sums[cell * HALVES] + cells.sums[cell * HALVES + 1];
        if (!counting) continue;
        u32 count = 0;
        if ((block + 1) * BLOCK <= cells.rows) {
#pragma unroll
            for (u32 quad = 0; quad < WARP / 4; ++quad) {
                const uint4 words = ((const uint4*)cells.marks)[cell * (WARP / 4) + quad];
                count += __popc(words.x) + __popc(words.y) + __popc(words.z) + __popc(words.w);
            }
        } else if (block < cells.blocks) {
            for (u32 word = 0; word < WARP; ++word) count += __popc(marks_of(cells, i, block, word, false));
        }
        const u32 through = warp_prefix(count);
        if (block < cells.blocks) cells.offsets[cell] = before + through - count;
        before += __shfl_sync(ALL_LANES, through, WARP - 1);
    }
    sum = warp_sum(sum);
    if (lane_id() == 0) out[i] = sum, out[cells.count + i] = before;
}

// Sums gains in float64 over the marked rows, or over `all`. Where `starts` has an offset, it also writes the list.
// Threads: a warp takes one cell, queues its rows in shared memory, and gives each to a team of lanes.
// Invariant: with `add`, one warp takes all candidates of its block in turn, so each pick sees those before it.
// Teams of several lanes add the positive drops in the order of the rows, so that needless marks change no bit: rows
// that wide may be marked by either tile.
// Bound by: reading one row for each mark.
extern "C" __global__ void __launch_bounds__(THREADS, METRIC == COSINE ? 3 : 4) exact_gains(Points a, Points b, Cells cells, const i64* starts, GainLists to, u32 all, u32 add) {
    __shared__ u16 queues[THREADS / WARP][BLOCK];
    u16* queue = queues[threadIdx.x / WARP];
    const u64 warp = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    const u64 block = add ? warp : warp / cells.count, first = add ? 0 : warp % cells.count;
    if (block >= cells.blocks) return;
    for (u64 i = first; i < (add ? cells.count : first + 1); ++i) {
        const u64 candidate = cells.candidates[i], cell = i * cells.blocks + block;
        const i64 start = starts[i];
        u32 bits = start == SKIP ? 0 : marks_of(cells, i, block, lane_id(), all);
        const u32 through = warp_prefix(__popc(bits)), size = __shfl_sync(ALL_LANES, through, WARP - 1);
        for (u32 index = through - __popc(bits); bits; bits &= bits - 1) queue[index++] = lane_id() * WARP + __ffs(bits) - 1;
        __syncwarp();
        const u64 list = start < 0 ? 0 : start + cells.offsets[cell];
        double gain = 0;
        for (u32 done = 0; done < size; done += WARP / a.team) {
            const u32 index = done + lane_id() / a.team;
            const u64 row = block * BLOCK + queue[min(index, size - 1)];
            const double value = __dmul_rn(to.weights[row], exact_distance(a, candidate, b, row));
            const bool writes = index < size && lane_id() % a.team == 0;
            const double drop = writes ? fmax(to.state[row] - value, 0.0) : 0.0;
            if (a.team == 1) gain += drop;
            else
                for (u32 lanes = __ballot_sync(ALL_LANES, drop > 0); lanes; lanes &= lanes - 1) gain += __shfl_sync(ALL_LANES, drop, __ffs(lanes) - 1);
            if (!writes) continue;
            if (add && drop > 0) to.state[row] = value;
            if (start >= 0) to.items[list + index] = (u32)row, to.values[list + index] = value;
        }
        __syncwarp();
        if (a.team == 1) gain = warp_sum(gain);
        if (lane_id() < HALVES) cells.sums[cell * HALVES + lane_id()] = lane_id() ? 0 : gain;
        if (lane_id() == 0 && start >= 0 && block == cells.blocks - 1) {
            to.begin[candidate] = start;
            to.end[candidate] = list + size;
        }
    }
}
