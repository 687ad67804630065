// Conjugate gradient from a warm start (Takacs, Pilaszy and Tikk, RecSys 2011). The matrix is never formed: each step
// passes over a row's entries once. Step 0 finds the residual of the start.
// No sum uses an atomic, and its order follows from the row's length alone.
// In capitals, from the host: TEAM lanes share an entry, each with QUADS runs of four columns; a block has WARPS warps.

constexpr u32 MOST = TEAM * QUADS * 4;  // columns
constexpr u32 THREADS = WARPS * WARP;

struct Problem {
    const i64* offsets;
    const u32* columns;
    const float* values;
    const float* terms;  // three rows: the ridge, the ridge for each entry, and a factor that is 0 where nothing is solved
    const float* gram;
    const float* other;
    const float* start;
    float* out;
    float shift;
    float scale;
    float settled;
    u32 width;
    u32 depth;  // rows of gram: width, or 0 for explicit ratings
    u32 steps;
    u32 pinned;
};

__device__ __forceinline__ u32 warp_id() { return threadIdx.x / WARP; }

// Adds some entries' share of the matrix times p to q, less their targets if `first`.
// Threads: a team takes one entry at a time, and holds p, the entry's factors and its sums in registers.
// Bound by: one gather of a row of factors for each entry.
__device__ __forceinline__ void sweep(const Problem& s, u64 begin, u64 end, const float* p, bool first, float* q) {
    const u32 own = lane_id() % TEAM, quads = s.width / 4;
    float4 x[QUADS], sums[QUADS];
#pragma unroll
    for (u32 i = 0; i < QUADS; ++i) {
        sums[i] = float4{0, 0, 0, 0};
        x[i] = own + i * TEAM < quads ? ((const float4*)p)[own + i * TEAM] : sums[i];
    }
    for (u64 at = begin; at < end; at += WARP) {
        const u32 size = (u32)min(end - at, (u64)WARP), mine = min(lane_id(), size - 1), column = s.columns[at + mine];
        const float c = (s.values[at + mine] - s.shift) * s.scale;
        const float weight = lane_id() >= size ? 0.0f : s.depth ? fabsf(c) - 1 : 1.0f;
        const float target = lane_id() >= size || !first ? 0.0f : s.depth ? fmaxf(c, 0.0f) : c;
        for (u32 done = 0; done < size; done += WARP / TEAM) {
            const u32 from = done + lane_id() / TEAM;
            const float4* row = (const float4*)s.other + (u64)__shfl_sync(ALL_LANES, column, from) * quads;
            float4 y[QUADS];
#pragma unroll
            for (u32 i = 0; i < QUADS; ++i) y[i] = own + i * TEAM < quads ? __ldg(row + own + i * TEAM) : float4{0, 0, 0, 0};
            float even = 0, odd = 0;
#pragma unroll
            for (u32 i = 0; i < QUADS; ++i) {
                even = fmaf(x[i].z, y[i].z, fmaf(x[i].x, y[i].x, even));
                odd = fmaf(x[i].w, y[i].w, fmaf(x[i].y, y[i].y, odd));
            }
            float dot = even + odd;
#pragma unroll
            for (u32 step = TEAM / 2; step; step /= 2) dot += __shfl_xor_sync(ALL_LANES, dot, step);
            const float pull = __shfl_sync(ALL_LANES, weight, from) * dot - __shfl_sync(ALL_LANES, target, from);
#pragma unroll
            for (u32 i = 0; i < QUADS; ++i) {
                sums[i].x = fmaf(pull, y[i].x, sums[i].x), sums[i].y = fmaf(pull, y[i].y, sums[i].y);
                sums[i].z = fmaf(pull, y[i].z, sums[i].z), sums[i].w = fmaf(pull, y[i].w, sums[i].w);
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
        if (lane_id() < TEAM && own + i * TEAM < quads) {
            const float4 before = ((const float4*)q)[own + i * TEAM];
            ((float4*)q)[own + i * TEAM] = float4{before.x + sums[i].x, before.y + sums[i].y, before.z + sums[i].z, before.w + sums[i].w};
        }
    }
    __syncwarp();
}

// One warp takes one step for a row, and returns the new squared residual, or 0 once the row is settled.
// q is the matrix times `along`, still without the ridge. `along` is the start if `first`, and else p.
__device__ __forceinline__ float advance(const Problem& s, u64 row, bool first, float square, const float* along, float* p, float* q, float* r) {
    const float count = (float)(s.offsets[row + 1] - s.offsets[row]);
    float* x = s.out + row * s.width;
    float curve = 0, next = 0;
    for (u32 k = lane_id(); k < s.width; k += WARP) {
        q[k] = fmaf(fmaf(s.terms[s.width + k], count, s.terms[k]), along[k], q[k]) * s.terms[2 * s.width + k];
        curve = fmaf(q[k], along[k], curve);
    }
    const float length = first ? 1.0f : square / warp_sum(curve);
    if (!(length > 0 && length < 3e38f)) return 0;
    for (u32 k = lane_id(); k < s.width; k += WARP) {
        x[k] = first ? along[k] : fmaf(length, along[k], x[k]);
        r[k] = first ? -q[k] : fmaf(-length, q[k], r[k]);
        next = fmaf(r[k], r[k], next);
    }
    next = warp_sum(next);
    for (u32 k = lane_id(); k < s.width; k += WARP) p[k] = first ? r[k] : fmaf(next / square, p[k], r[k]);
    return next >= s.settled && next < 3e38f ? next : 0.0f;
}

// Short rows. They come sorted by length, so that a block's warps finish together.
// Threads: a warp takes one row. For the products with G, a thread takes one column of all the block's rows.
extern "C" __global__ void __launch_bounds__(THREADS, QUADS < 4 ? 3 : 2) warp_rows(Problem s, const i64* order, u64 count) {
    __shared__ float4 directions[WARPS][MOST / 4];
    __shared__ float4 products[WARPS][MOST / 4];
    __shared__ float residuals[WARPS][MOST];
    const u64 place = (u64)blockIdx.x * WARPS + warp_id(), row = order[min(place, count - 1)];
    const u64 begin = s.offsets[row], end = s.offsets[row + 1];
    float* p = (float*)directions[warp_id()];
    float* q = (float*)products[warp_id()];
    for (u32 k = lane_id(); k < s.width; k += WARP) {
        p[k] = s.start[row * s.width + k];
        if (place < count && begin == end) s.out[row * s.width + k] = k == s.pinned;
    }
    float square = place < count && begin < end;
    for (u32 step = 0; step <= s.steps; ++step) {
        __syncthreads();
        for (u32 column = threadIdx.x; column < s.width; column += THREADS) {
            float sums[WARPS] = {};
#pragma unroll 2
            for (u32 k = 0; k < s.depth; k += 4) {
                const float* g = s.gram + k * s.width + column;
                const float a = __ldg(g), b = __ldg(g + s.width), c = __ldg(g + 2 * s.width), d = __ldg(g + 3 * s.width);
#pragma unroll
                for (u32 w = 0; w < WARPS; ++w) {
                    const float4 along = directions[w][k / 4];
                    sums[w] = fmaf(along.w, d, fmaf(along.z, c, fmaf(along.y, b, fmaf(along.x, a, sums[w]))));
                }
            }
#pragma unroll
            for (u32 w = 0; w < WARPS; ++w) ((float*)products[w])[column] = sums[w];
        }
        __syncthreads();
        if (square == 0) continue;
        sweep(s, begin, end, p, step == 0, q);
        square = advance(s, row, step == 0, square, p, p, q, residuals[warp_id()]);
    }
}

// Sets q to this warp's share of G times p.
__device__ __forceinline__ void share_of_gram(const Problem& s, const float* p, float* q) {
    for (u32 column = lane_id(); column < s.width; column += WARP) {
        float sum = 0;
        for (u32 k = warp_id(); k < s.depth; k += WARPS) sum = fmaf(p[k], __ldg(s.gram + k * s.width + column), sum);
        q[column] = sum;
    }
}

// Adds all warps' shares to the first.
__device__ __forceinline__ void add_shares(const Problem& s, float4 (&shares)[WARPS][MOST / 4]) {
    __syncthreads();
    for (u32 column = threadIdx.x; column < s.width; column += THREADS)
        for (u32 w = 1; w < WARPS; ++w) ((float*)shares[0])[column] += ((float*)shares[w])[column];
    __syncthreads();
}

// Rows of middling length.
// Threads: a block takes one row, and each warp a run of its entries.
extern "C" __global__ void __launch_bounds__(THREADS, 3) block_rows(Problem s, const i64* order) {
    __shared__ float4 direction[MOST / 4];
    __shared__ float4 products[WARPS][MOST / 4];
    __shared__ float residual[MOST];
    __shared__ float square[1];
    const u64 row = order[blockIdx.x], begin = s.offsets[row], size = s.offsets[row + 1] - begin;
    float* p = (float*)direction;
    float* q = (float*)products[warp_id()];
    for (u32 k = threadIdx.x; k < s.width; k += THREADS) p[k] = s.start[row * s.width + k];
    if (threadIdx.x == 0) square[0] = 1;
    for (u32 step = 0; step <= s.steps; ++step) {
        __syncthreads();
        const float before = square[0];
        if (before == 0) return;
        share_of_gram(s, p, q);
        sweep(s, begin + size * warp_id() / WARPS, begin + size * (warp_id() + 1) / WARPS, p, step == 0, q);
        add_shares(s, products);
        if (warp_id()) continue;
        const float after = advance(s, row, step == 0, before, p, p, q, residual);
        if (lane_id() == 0) square[0] = after;
    }
}

// Long rows, cut into segments. Each step takes one launch of each kernel below.
struct Split {
    const i64* rows;
    const i64* bounds;
    const i64* owners;
    const i64* begins;
    const i64* ends;
    float* directions;
    float* residuals;
    float* squares;
    float* shares;  // of each segment in its row's product
};

// Threads: a warp takes one segment.
extern "C" __global__ void __launch_bounds__(THREADS) sweep_segments(Problem s, Split split, const i64* order, u64 count, u32 step) {
    const u64 place = (u64)blockIdx.x * WARPS + warp_id();
    if (place >= count) return;
    const u64 segment = order[place], slot = split.owners[segment];
    if (step && split.squares[slot] == 0) return;
    float* q = split.shares + segment * s.width;
    for (u32 k = lane_id(); k < s.width; k += WARP) q[k] = 0;
    const float* p = step ? split.directions + slot * s.width : s.start + split.rows[slot] * s.width;
    sweep(s, split.begins[segment], split.ends[segment], p, step == 0, q);
}

// Threads: a block takes one row, and each warp every WARPS-th of its segments.
extern "C" __global__ void __launch_bounds__(THREADS, 4) advance_split(Problem s, Split split, u32 step) {
    __shared__ float4 products[WARPS][MOST / 4];
    const u64 slot = blockIdx.x, row = split.rows[slot];
    const float before = step ? split.squares[slot] : 1.0f;
    if (before == 0) return;
    float* p = split.directions + slot * s.width;
    float* q = (float*)products[warp_id()];
    const float* along = step ? p : s.start + row * s.width;
    share_of_gram(s, along, q);
    for (u32 column = lane_id(); column < s.width; column += WARP) {
        float sum = 0;
#pragma unroll 4
        for (i64 segment = split.bounds[slot] + warp_id(); segment < split.bounds[slot + 1]; segment += WARPS)
            sum += split.shares[segment * s.width + column];
        q[column] += sum;
    }
    add_shares(s, products);
    if (warp_id()) return;
    const float after = advance(s, row, step == 0, before, along, p, q, split.residuals + slot * s.width);
    if (lane_id() == 0) split.squares[slot] = after;
}
