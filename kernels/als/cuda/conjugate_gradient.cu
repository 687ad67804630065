// Solves each row's normal equations A x = b roughly, by a few steps of conjugate gradient in float32.
// A row starts from its last factors (Takacs, Pilaszy and Tikk, RecSys 2011). As usual, p is the search direction, q is
// A p, and r is the residual. Step 0 only finds the residual of the start: there p is the start, and q is A p - b.
//
// A is never formed. It is G + ridge + the sum of w y y^T over the row's entries (see ../__init__.py), so each step passes
// over those once. A short row gets a warp, a longer one a block, and the longest are split into segments.
// Invariant: no sum uses an atomic, and its order follows from the row's length alone.
// In capitals, from the host: TEAM lanes share an entry, each lane with QUADS float4 of it; a block has WARPS warps.

constexpr u32 MAX_WIDTH = TEAM * QUADS * 4;  // the columns that a team holds
constexpr u32 THREADS = WARPS * WARP;

// The inputs and the output of a half-step. Rows of factors are `width` long.
struct HalfStep {
    const i64* offsets;
    const u32* columns;
    const float* values;
    const float* ridges;  // three rows: the ridge, the ridge for each entry, and a scale that is 0 unless the column is an unknown
    const float* gram;
    const float* other;  // the fixed side's factors, y
    const float* start;
    float* out;
    float shift;
    float scale;
    float min_squared_residual;
    u32 width;
    u32 gram_rows;  // `width` for implicit feedback, and 0 for explicit ratings
    u32 steps;
    u32 pinned;
};

__device__ __forceinline__ u32 warp_id() { return threadIdx.x / WARP; }

// Adds the sum of w (y . p) y over some entries to q, less the sum of t y in step 0.
// Threads: one warp. Lane i reads the value of entry i; then a team takes one entry at a time, with p, y and its sums in
// registers. At the end the teams add up their sums.
// Bound by: one gather of a row of factors for each entry.
__device__ __forceinline__ void add_entries(const HalfStep& s, u64 begin, u64 end, const float* p, bool step_zero, float* q) {
    const u32 team_lane = lane_id() % TEAM;
    const u32 quads = s.width / 4;
    float4 x[QUADS], sums[QUADS];
#pragma unroll
    for (u32 i = 0; i < QUADS; ++i) {
        sums[i] = float4{0, 0, 0, 0};
        x[i] = team_lane + i * TEAM < quads ? ((const float4*)p)[team_lane + i * TEAM] : sums[i];
    }
    for (u64 at = begin; at < end; at += WARP) {
        const u32 size = (u32)min(end - at, (u64)WARP);
        const u32 own_entry = min(lane_id(), size - 1);  // lanes past the end repeat the last entry, with a weight of 0
        const u32 column = s.columns[at + own_entry];
        const float c = (s.values[at + own_entry] - s.shift) * s.scale;
        const float weight = lane_id() >= size ? 0.0f : s.gram_rows ? fabsf(c) - 1 : 1.0f;
        const float target = lane_id() >= size || !step_zero ? 0.0f : s.gram_rows ? fmaxf(c, 0.0f) : c;
        for (u32 done = 0; done < size; done += WARP / TEAM) {
            const u32 from = done + lane_id() / TEAM;
            const float4* row = (const float4*)s.other + (u64)__shfl_sync(ALL_LANES, column, from) * quads;
            float4 y[QUADS];
#pragma unroll
            for (u32 i = 0; i < QUADS; ++i) y[i] = team_lane + i * TEAM < quads ? __ldg(row + team_lane + i * TEAM) : float4{0, 0, 0, 0};
            float even = 0, odd = 0;
#pragma unroll
            for (u32 i = 0; i < QUADS; ++i) {
                even = fmaf(x[i].z, y[i].z, fmaf(x[i].x, y[i].x, even));
                odd = fmaf(x[i].w, y[i].w, fmaf(x[i].y, y[i].y, odd));
            }
            float dot = even + odd;
#pragma unroll
            for (u32 step = TEAM / 2; step; step /= 2) dot += __shfl_xor_sync(ALL_LANES, dot, step);
            const float coefficient = __shfl_sync(ALL_LANES, weight, from) * dot - __shfl_sync(ALL_LANES, target, from);
#pragma unroll
            for (u32 i = 0; i < QUADS; ++i) {
                sums[i].x = fmaf(coefficient, y[i].x, sums[i].x), sums[i].y = fmaf(coefficient, y[i].y, sums[i].y);
                sums[i].z = fmaf(coefficient, y[i].z, sums[i].z), sums[i].w = fmaf(coefficient, y[i].w, sums[i].w);
            }
        }
    }
    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < QUADS; ++i) {
#pragma unroll
        for (u32 step = WARP / 2; step >= TEAM; step /= 2) {
            sums[i].x += __shfl_xor_sync(ALL_LANES, sums[i].x, step), sums[i].y += __shfl_xor_sync(ALL_LANES, sums[i].y, step);
            sums[i].z += __shfl_xor_sync(ALL_LANES, sums[i].z, step), sums[i].w += __shfl_xor_sync(ALL_LANES, sums[i].w, step);
        }
        if (lane_id() < TEAM && team_lane + i * TEAM < quads) {
            const float4 before = ((const float4*)q)[team_lane + i * TEAM];
            ((float4*)q)[team_lane + i * TEAM] = float4{before.x + sums[i].x, before.y + sums[i].y, before.z + sums[i].z, before.w + sums[i].w};
        }
    }
    __syncwarp();
}

// Finishes one step for a row: adds the ridge, which q still lacks, and updates x, r and p.
// `direction` is what A was multiplied by: the start in step 0, and later p. Returns r . r, or 0 once the row has converged.
// Threads: one warp; lane i takes every 32nd column from i.
__device__ __forceinline__ float advance(const HalfStep& s, u64 row, bool step_zero, float squared_residual, const float* direction, float* p, float* q, float* r) {
    const float count = (float)(s.offsets[row + 1] - s.offsets[row]);
    float* x = s.out + row * s.width;
    float p_dot_q = 0, r_dot_r = 0;
    for (u32 k = lane_id(); k < s.width; k += WARP) {
        q[k] = fmaf(fmaf(s.ridges[s.width + k], count, s.ridges[k]), direction[k], q[k]) * s.ridges[2 * s.width + k];
        p_dot_q = fmaf(q[k], direction[k], p_dot_q);
    }
    const float step_size = step_zero ? 1.0f : squared_residual / warp_sum(p_dot_q);
    if (!(step_size > 0 && step_size < 3e38f)) return 0;
    for (u32 k = lane_id(); k < s.width; k += WARP) {
        x[k] = step_zero ? direction[k] : fmaf(step_size, direction[k], x[k]);
        r[k] = step_zero ? -q[k] : fmaf(-step_size, q[k], r[k]);
        r_dot_r = fmaf(r[k], r[k], r_dot_r);
    }
    r_dot_r = warp_sum(r_dot_r);
    for (u32 k = lane_id(); k < s.width; k += WARP) p[k] = step_zero ? r[k] : fmaf(r_dot_r / squared_residual, p[k], r[k]);
    return r_dot_r >= s.min_squared_residual && r_dot_r < 3e38f ? r_dot_r : 0.0f;
}

// All steps for short rows. `order` lists them by length, so that a block's warps finish together.
// Threads: a warp takes one row. For the products with G, a thread takes one column of all the block's rows.
// Invariant: a warp whose row has converged, or that has no row, still reaches every barrier.
// Bound by: one gather of a row of factors for each entry and step, and one read of G for each block and step.
extern "C" __global__ void __launch_bounds__(THREADS, QUADS < 4 ? 3 : 2) warp_rows(HalfStep s, const i64* order, u64 count) {
    __shared__ float4 directions[WARPS][MAX_WIDTH / 4];
    __shared__ float4 products[WARPS][MAX_WIDTH / 4];
    __shared__ float residuals[WARPS][MAX_WIDTH];
    const u64 index = (u64)blockIdx.x * WARPS + warp_id();
    const u64 row = order[min(index, count - 1)];
    const u64 begin = s.offsets[row], end = s.offsets[row + 1];
    float* p = (float*)directions[warp_id()];
    float* q = (float*)products[warp_id()];
    for (u32 k = lane_id(); k < s.width; k += WARP) {
        p[k] = s.start[row * s.width + k];
        if (index < count && begin == end) s.out[row * s.width + k] = k == s.pinned;
    }
    float squared_residual = index < count && begin < end;  // 0 leaves the row out
    for (u32 step = 0; step <= s.steps; ++step) {
        __syncthreads();
        for (u32 column = threadIdx.x; column < s.width; column += THREADS) {
            float sums[WARPS] = {};
#pragma unroll 2
            for (u32 k = 0; k < s.gram_rows; k += 4) {
                const float* g = s.gram + k * s.width + column;
                const float a = __ldg(g), b = __ldg(g + s.width), c = __ldg(g + 2 * s.width), d = __ldg(g + 3 * s.width);
#pragma unroll
                for (u32 w = 0; w < WARPS; ++w) {
                    const float4 direction = directions[w][k / 4];
                    sums[w] = fmaf(direction.w, d, fmaf(direction.z, c, fmaf(direction.y, b, fmaf(direction.x, a, sums[w]))));
                }
            }
#pragma unroll
            for (u32 w = 0; w < WARPS; ++w) ((float*)products[w])[column] = sums[w];
        }
        __syncthreads();
        if (squared_residual == 0) continue;
        add_entries(s, begin, end, p, step == 0, q);
        squared_residual = advance(s, row, step == 0, squared_residual, p, p, q, residuals[warp_id()]);
    }
}

// Sets q to this warp's part of G p: that of every WARPS-th row of G.
__device__ __forceinline__ void multiply_by_gram(const HalfStep& s, const float* p, float* q) {
    for (u32 column = lane_id(); column < s.width; column += WARP) {
        float sum = 0;
        for (u32 k = warp_id(); k < s.gram_rows; k += WARPS) sum = fmaf(p[k], __ldg(s.gram + k * s.width + column), sum);
        q[column] = sum;
    }
}

// Adds all warps' partial q to the first warp's.
__device__ __forceinline__ void add_partials(const HalfStep& s, float4 (&partials)[WARPS][MAX_WIDTH / 4]) {
    __syncthreads();
    for (u32 column = threadIdx.x; column < s.width; column += THREADS)
        for (u32 w = 1; w < WARPS; ++w) ((float*)partials[0])[column] += ((float*)partials[w])[column];
    __syncthreads();
}

// All steps for rows of middling length.
// Threads: a block takes one row, and each warp a range of its entries. The first warp finishes the step.
// Bound by: one gather of a row of factors for each entry and step.
extern "C" __global__ void __launch_bounds__(THREADS, 3) block_rows(HalfStep s, const i64* order) {
    __shared__ float4 direction[MAX_WIDTH / 4];
    __shared__ float4 products[WARPS][MAX_WIDTH / 4];
    __shared__ float residual[MAX_WIDTH];
    __shared__ float squared_residual[1];
    const u64 row = order[blockIdx.x];
    const u64 begin = s.offsets[row];
    const u64 size = s.offsets[row + 1] - begin;
    float* p = (float*)direction;
    float* q = (float*)products[warp_id()];
    for (u32 k = threadIdx.x; k < s.width; k += THREADS) p[k] = s.start[row * s.width + k];
    if (threadIdx.x == 0) squared_residual[0] = 1;
    for (u32 step = 0; step <= s.steps; ++step) {
        __syncthreads();
        const float before = squared_residual[0];
        if (before == 0) return;
        multiply_by_gram(s, p, q);
        add_entries(s, begin + size * warp_id() / WARPS, begin + size * (warp_id() + 1) / WARPS, p, step == 0, q);
        add_partials(s, products);
        if (warp_id()) continue;
        const float after = advance(s, row, step == 0, before, p, p, q, residual);
        if (lane_id() == 0) squared_residual[0] = after;
    }
}

// Long rows, cut into segments: the host's `Segments`, and each row's p, r and r . r between launches.
// Each step takes one launch of each of the two kernels below.
struct LongRows {
    const i64* rows;
    const i64* bounds;
    const i64* owners;
    const i64* begins;
    const i64* ends;
    float* directions;
    float* residuals;
    float* squared_residuals;
    float* partials;  // each segment's part of its row's q
};

// Writes each segment's partial q, unless its row has converged.
// Threads: a warp takes one segment.
// Bound by: one gather of a row of factors for each entry.
extern "C" __global__ void __launch_bounds__(THREADS) multiply_segments(HalfStep s, LongRows long_rows, const i64* order, u64 count, u32 step) {
    const u64 index = (u64)blockIdx.x * WARPS + warp_id();
    if (index >= count) return;
    const u64 segment = order[index];
    const u64 slot = long_rows.owners[segment];
    if (step && long_rows.squared_residuals[slot] == 0) return;
    float* q = long_rows.partials + segment * s.width;
    for (u32 k = lane_id(); k < s.width; k += WARP) q[k] = 0;
    const float* p = step ? long_rows.directions + slot * s.width : s.start + long_rows.rows[slot] * s.width;
    add_entries(s, long_rows.begins[segment], long_rows.ends[segment], p, step == 0, q);
}

// Finishes one step for each long row, from the partial q of its segments.
// Threads: a block takes one row, and each warp every WARPS-th of its segments.
// Bound by: reading G and the partials.
extern "C" __global__ void __launch_bounds__(THREADS, 4) advance_long(HalfStep s, LongRows long_rows, u32 step) {
    __shared__ float4 products[WARPS][MAX_WIDTH / 4];
    const u64 slot = blockIdx.x;
    const u64 row = long_rows.rows[slot];
    const float before = step ? long_rows.squared_residuals[slot] : 1.0f;
    if (before == 0) return;
    float* p = long_rows.directions + slot * s.width;
    float* q = (float*)products[warp_id()];
    const float* direction = step ? p : s.start + row * s.width;
    multiply_by_gram(s, direction, q);
    for (u32 column = lane_id(); column < s.width; column += WARP) {
        float sum = 0;
#pragma unroll 4
        for (i64 segment = long_rows.bounds[slot] + warp_id(); segment < long_rows.bounds[slot + 1]; segment += WARPS)
            sum += long_rows.partials[segment * s.width + column];
        q[column] += sum;
    }
    add_partials(s, products);
    if (warp_id()) return;
    const float after = advance(s, row, step == 0, before, direction, p, q, long_rows.residuals + slot * s.width);
    if (lane_id() == 0) long_rows.squared_residuals[slot] = after;
}
