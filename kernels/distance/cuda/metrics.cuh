// Exact distances in float64, and the filter's float32 tile. Joined in front of each .cu file that needs distances.
//
// A *team* is a few neighbouring lanes of a warp that share one exact distance, each taking every team-th column.
// The *tile* compares a panel of TILE rows with another, as a matrix product does, and hands its sums to an epilogue.
// In capitals, from the host: METRIC and the names of the metrics, TILE and THREADS.

constexpr double EARTH_RADIUS = 6371.0088;
constexpr double SAME_DIRECTION = 1e-28;
[[maybe_unused]] constexpr double MARGIN = 1.0 / (1 << 20), SLACK = MARGIN * MARGIN;  // see distance/__init__.py
constexpr bool ON_SQUARES = METRIC <= HAVERSINE;
constexpr bool ON_BITS = METRIC == HAMMING || METRIC == JACCARD;

__device__ __forceinline__ double infinity() { return __longlong_as_double(0x7ff0000000000000); }

struct Points {
    const void* rows;
    const double* scale;
    u64 width;
    u32 doubles;  // 0 for floats and bits
    u32 columns;
    u32 team;     // lanes that share a distance: a power of two
};

// One number of the rows, by its flat index.
__device__ __forceinline__ double number_at(const Points& points, u64 index) {
    return points.doubles ? ((const double*)points.rows)[index] : widened(((const float*)points.rows)[index]);
}

// This lane's part of the sum over the columns of two rows.
template <class A, class B>
__device__ __forceinline__ double partial_sum(const A* a, double a_scale, const B* b, double b_scale, u32 width, u32 team) {
    double sum = 0;
#pragma unroll 8
    for (u32 column = lane_id() & (team - 1); column < width; column += team) {
        const double x = widened(a[column]), y = widened(b[column]);
        // A fused multiply-add would round only one side, and so the distance would depend on the order of the rows.
        const double gap = METRIC == COSINE ? __dmul_rn(x, a_scale) - __dmul_rn(y, b_scale) : x - y;
        sum += ON_SQUARES ? gap * gap : METRIC == MANHATTAN ? fabs(gap) : METRIC == DOT ? x * y : (double)(x != y);
    }
    return sum;
}

// The distance from row i of a to row j of b, in every lane of a team. All lanes of the warp must reach it.
__device__ __forceinline__ double exact_distance(const Points& a, u64 i, const Points& b, u64 j) {
    if (METRIC == GIVEN) return number_at(a, i * a.width + j);
    const u32 width = (u32)a.width, team = a.team;
    const u64 x = i * width, y = j * width;
    const double a_scale = METRIC == COSINE || METRIC == DOT ? a.scale[i] : 1;
    const double b_scale = METRIC == COSINE || METRIC == DOT ? b.scale[j] : 1;
    double sum = 0;
    u32 either = 0;
    if (ON_BITS) {
        u32 differing = 0;
        for (u32 column = lane_id() & (team - 1); column < width; column += team) {
            const u32 p = ((const u32*)a.rows)[x + column], q = ((const u32*)b.rows)[y + column];
            differing += __popc(p ^ q);
            either += __popc(p | q);
        }
        sum = differing;
    } else if (a.doubles && b.doubles) {
        sum = partial_sum((const double*)a.rows + x, a_scale, (const double*)b.rows + y, b_scale, width, team);
    } else if (a.doubles) {
        sum = partial_sum((const double*)a.rows + x, a_scale, (const float*)b.rows + y, b_scale, width, team);
    } else if (b.doubles) {
        sum = partial_sum((const double*)b.rows + y, b_scale, (const float*)a.rows + x, a_scale, width, team);
    } else {
        sum = partial_sum((const float*)a.rows + x, a_scale, (const float*)b.rows + y, b_scale, width, team);
    }
    for (u32 step = team / 2; step; step /= 2) {
        sum += __shfl_xor_sync(ALL_LANES, sum, step);
        if (METRIC == JACCARD) either += __shfl_xor_sync(ALL_LANES, either, step);
    }
    if (METRIC == EUCLIDEAN) return sqrt(sum);
    if (METRIC == COSINE) return sum < SAME_DIRECTION ? 0 : sum / 2;
    if (METRIC == HAVERSINE) return sum < SAME_DIRECTION ? 0 : 2 * EARTH_RADIUS * asin(fmin(sqrt(sum) / 2, 1.0));
    if (METRIC == MISMATCH || METRIC == HAMMING) return sum / a.columns;
    if (METRIC == JACCARD) return sum / max(either, 1u);
    return sum * (a_scale * b_scale);
}

// The filter's copy of some rows, in panels of TILE. A panel holds its rows column by column.
struct Panels {
    const float* values;
    const float* norms;
    u32 depth;  // the number of columns
};

constexpr u32 OWNED = 8;  // a thread *owns* this many rows of each panel, and holds the sums of all their pairs

// Where a row lies within a column of its panel. A thread's eight consecutive rows lie in two runs of four, so that a
// warp reads whole lines.
__device__ __forceinline__ u32 index_in_column(u32 row) { return row % 8 / 4 * (TILE / 2) + row / 8 * 4 + row % 4; }

// Which OWNED rows of a, and which of b, this thread has. A warp covers 4 x 8 threads of the block's 16 x 16.
__device__ __forceinline__ u32 a_owner() { return threadIdx.x / (2 * WARP) * 4 + lane_id() / 8; }
__device__ __forceinline__ u32 b_owner() { return threadIdx.x / WARP % 2 * 8 + lane_id() % 8; }

__device__ __forceinline__ void unpack(float4 low, float4 high, float (&values)[OWNED]) {
    values[0] = low.x, values[1] = low.y, values[2] = low.z, values[3] = low.w;
    values[4] = high.x, values[5] = high.y, values[6] = high.z, values[7] = high.w;
}

__device__ __forceinline__ void load_owned(const float* values, u64 first, float (&owned)[OWNED]) {
    unpack(((const float4*)(values + first))[0], ((const float4*)(values + first))[1], owned);
}

// From sm_80 on, a copy to shared memory needs no register and does not wait.
__device__ __forceinline__ void start_copy(float4* to, const float4* from) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((u32)__cvta_generic_to_shared(to)), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

__device__ __forceinline__ void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
}

// Adds one column to a pair's sum. For packed bits, the float holds the bits of an integer count.
__device__ __forceinline__ float add_column(float sum, float a, float b) {
    if (ON_SQUARES) return fmaf(-a, b, sum);
    if (METRIC == MANHATTAN) return sum + fabsf(a - b);
    if (METRIC == MISMATCH) return sum + (a != b ? 1.0f : 0.0f);
    return __uint_as_float(__float_as_uint(sum) + __popc(__float_as_uint(a) & __float_as_uint(b)));
}

// Turns a sum into a distance times the filter's scale. `norms` are those of both rows, added.
__device__ __forceinline__ float filtered(float sum, float norms) {
    if (ON_BITS) {
        const float common = (float)__float_as_uint(sum), differing = norms - 2 * common;
        return METRIC == HAMMING ? differing : differing / fmaxf(norms - common, 1.0f);
    }
    sum = fmaxf(sum, 0.0f);
    if (METRIC == HAVERSINE) return asinf(fminf(sqrtf(sum * 0.5f), 1.0f));
    return METRIC == EUCLIDEAN ? sqrtf(sum) : sum;
}

// The tile: one panel of a against `count` panels of b from `first` on, calling epilogue(panel of b, sums) after each.
// Threads: each holds the sums of OWNED rows of a with OWNED rows of b. The next columns arrive while these are used.
// Bound by: one multiply-add for each pair and column.
template <class Epilogue>
__device__ __forceinline__ void tile_product(const Panels& a, u64 a_panel, const Panels& b, u64 first, u32 count, float error_bias,
                                      Epilogue epilogue) {
    constexpr u32 STAGE = 16;  // columns in shared memory at once
    constexpr u32 COLUMN = TILE / 4;
    __shared__ float4 stages[2][2][STAGE * COLUMN];
    const u32 depth = a.depth;
    const float4* a_values = (const float4*)a.values + a_panel * depth * COLUMN + threadIdx.x;
    const float4* b_values = (const float4*)b.values + first * depth * COLUMN + threadIdx.x;
    u32 stage = 0;
    auto fetch = [&](u32 column) {
        const u32 size = min(depth - column, STAGE) * COLUMN;
#pragma unroll
        for (u32 i = 0; i < STAGE * COLUMN; i += THREADS) {
            if (i + threadIdx.x >= size) break;
            start_copy(&stages[stage][0][i + threadIdx.x], a_values + column * COLUMN + i);
            start_copy(&stages[stage][1][i + threadIdx.x], b_values + i);
        }
        b_values += size;
    };
    fetch(0);
    for (u32 panel = 0; panel < count; ++panel) {
        float sums[OWNED][OWNED], x[OWNED], y[OWNED];
        load_owned(a.norms, a_panel * TILE + a_owner() * OWNED, x);
        load_owned(b.norms, (first + panel) * TILE + b_owner() * OWNED, y);
#pragma unroll
        for (u32 i = 0; i < OWNED * OWNED; ++i)
            sums[i / OWNED][i % OWNED] = ON_BITS ? 0.0f : fmaf(x[i / OWNED], error_bias, y[i % OWNED] * error_bias);
        for (u32 column = 0; column < depth; column += STAGE) {
            finish_copies();
            const float4* a_stage = &stages[stage][0][a_owner()];
            const float4* b_stage = &stages[stage][1][b_owner()];
            stage ^= 1;
            const bool more = column + STAGE < depth;
            if (more || panel + 1 < count) fetch(more ? column + STAGE : 0);
            auto use = [&](u32 k) {
                unpack(a_stage[k * COLUMN], a_stage[k * COLUMN + COLUMN / 2], x);
                unpack(b_stage[k * COLUMN], b_stage[k * COLUMN + COLUMN / 2], y);
#pragma unroll
                for (u32 i = 0; i < OWNED * OWNED; ++i)
                    sums[i / OWNED][i % OWNED] = add_column(sums[i / OWNED][i % OWNED], x[i / OWNED], y[i % OWNED]);
            };
            if (ON_SQUARES && column + STAGE <= depth) {
#pragma unroll
                for (u32 k = 0; k < STAGE; ++k) use(k);
            } else {
#pragma unroll 1
                for (u32 k = 0; k < min(depth - column, STAGE); ++k) use(k);
            }
        }
        epilogue(first + panel, sums);
    }
}
