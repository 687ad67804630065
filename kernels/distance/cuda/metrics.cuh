// Exact distances in float64, and the filter's tile. Joined in front of each .cu file that needs distances.
//
// A *team* is a few neighbouring lanes of a warp that share one exact distance, each taking every team-th column.
// The *tile* compares a panel of TILE rows with another, as a matrix product does, and hands its sums to an epilogue.
// In capitals, from the host: METRIC and the names of the metrics, TILE, THREADS and FP16.
//
// The tile works in float32, with the bound of `MetricSpace.error_bias`; or, with FP16, on tensor cores. Then its sum
// for two centred rows a and b of D columns is at most |a - b|^2 / 2 + SLACK, for these reasons. Let u = 2^-24.
//
// 1. Rounding. A row a is stored as a', which is a power of two of its own, its *scale*, times FP16 numbers. The largest
//    of those is near 2^15, so no row is out of range, and those below 2^-14 are set to 0, so none is subnormal. The
//    residual e = |a - a'| is measured, and so covers whatever was lost.
// 2. Residuals. |a' - b'| <= |a - b| + e_a + e_b, and (x + y)^2 <= x^2 / (1 - THETA) + y^2 / THETA by convexity. With
//    n = |a'|^2 / 2 and (e_a + e_b)^2 <= 2 e_a^2 + 2 e_b^2, that gives
//        |a - b|^2 / 2 >= (1 - THETA) ((n_a - e_a^2 / THETA) + (n_b - e_b^2 / THETA) - a'.b').
// 3. Truncation. Products of FP16 numbers are exact in float32, but PTX leaves the rounding of their sum open. We allow
//    for a card that adds as few as four products to the sum at once, cuts all five terms to the 24 bits of the largest,
//    and cuts the result again. No term or partial sum exceeds |a'| |b'| <= n_a + n_b, so each of those six cuts loses
//    under 2 u (n_a + n_b): that is 3 u for a column, and we take 4 u. The check on first use tries the worst cases.
// 4. The last steps, in float32. Scales multiply exactly, or underflow and lose under D 2^-96. Storing the two brackets,
//    adding them and the product, and the factor (1 - THETA) make under 16 u of n + e^2 / THETA, for each row.
//
// So a row's *norm* is n (1 - (4 D + 16) u) - (1 + 16 u) e^2 / THETA, and the sum is (1 - THETA) (norms - a'.b').
//
// Without the norms, the sum stands for -a.b. By 1, e <= (2^-11 + 2^-28 sqrt(D)) |a|, so up to a million columns it is
// off by under (1.01 (THETA + 2^-10) + (4 D + 16) u) |a| |b|, apart from underflow.

constexpr double EARTH_RADIUS = 6371.0088;
constexpr double SAME_DIRECTION = 1e-28;
[[maybe_unused]] constexpr double MARGIN = 1.0 / (1 << 20), SLACK = MARGIN * MARGIN;  // see distance/__init__.py
[[maybe_unused]] constexpr double ROUNDING = 1.0 / (1 << 24);
[[maybe_unused]] constexpr double THETA = 1.0 / (1 << 10);  // any value in (0, 1) gives a bound; the tightest is (e_a + e_b) / |a - b|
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

// The filter's copy of some rows, in panels of TILE. A panel holds its rows column by column or, in FP16, in *slices*
// of 16 columns.
struct Panels {
    const void* values;
    const float* norms;  // in FP16, each panel's are followed by its scales
    u32 depth;           // the number of 32-bit words in a row
};

constexpr u32 OWNED = 8;  // a thread *owns* this many rows of each panel, and holds the sums of all their pairs

// Where a row lies within a column of its panel. A thread's eight consecutive rows lie in two runs of four, so that a
// warp reads whole lines.
__device__ __forceinline__ u32 index_in_column(u32 row) { return row % 8 / 4 * (TILE / 2) + row / 8 * 4 + row % 4; }

[[maybe_unused]] constexpr u32 SLICE = TILE * 2;  // its size in quads. A *quad* has 16 bytes: four columns of a pair of rows.

// Where a quad lies within its slice. Its words are the first two columns of either row, and then the last two.
// Every other thread's pairs trade places, so that no two lanes of a quarter warp read the same bank.
__device__ __forceinline__ u32 index_in_slice(u32 pair, u32 quad) { return (pair ^ (pair / 4 % 2)) * 4 + quad; }

// Which OWNED rows of a, and which of b, this thread has. A warp covers 4 x 8 threads of the block's 16 x 16, in the
// order in which tensor cores return their sums.
__device__ __forceinline__ u32 a_owner() { return threadIdx.x / (2 * WARP) * 4 + lane_id() % 4; }
__device__ __forceinline__ u32 b_owner() { return threadIdx.x / WARP % 2 * 8 + lane_id() / 4; }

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

// The warp's D += A B on tensor cores, for an A of 16 x 16 or 16 x 8 and a B of 8 columns. The PTX manual's "Matrix
// Fragments for mma.m16n8k16" says which lane holds what. A card without them adds nothing, and so fails its check.
#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ void mma_m16n8k16(float& d0, float& d1, float& d2, float& d3, u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}
#elif defined(__CUDA_ARCH__)
__device__ __forceinline__ void mma_m16n8k8(float& d0, float& d1, float& d2, float& d3, u32 a0, u32 a1, u32 b0) {
#if __CUDA_ARCH__ >= 750
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(d0), "+f"(d1), "+f"(d2), "+f"(d3)
                 : "r"(a0), "r"(a1), "r"(b0));
#endif
}
#endif

__device__ __forceinline__ void multiply_add(float& d0, float& d1, float& d2, float& d3, uint4 a, u32 b0, u32 b1) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    mma_m16n8k8(d0, d1, d2, d3, a.x, a.y, b0);
    mma_m16n8k8(d0, d1, d2, d3, a.z, a.w, b1);
#else
    mma_m16n8k16(d0, d1, d2, d3, a.x, a.y, a.z, a.w, b0, b1);
#endif
}

// Adds the products of one slice to the warp's sums. Lane 4 g + t gives rows g and g + 8 of A, and column g of B, and
// gets columns 2 t and 2 t + 1 of those two rows of D. So for A it reads a pair of its own rows of b, and for B a row
// of a that the lanes with t = g / 2 own. Both sides give quad t, so the order of the columns does not matter.
__device__ __forceinline__ void add_slice(const uint4* a, const uint4* b, float (&sums)[OWNED][OWNED]) {
    const u32 g = lane_id() / 4, t = lane_id() % 4;
    constexpr u32 HALF = OWNED;  // quads between a thread's first four rows and its last four
    a += index_in_slice((a_owner() - t + g / 2) * (OWNED / 2) + g % 2, t);
    const uint4 x[2] = {a[0], a[HALF]};
#pragma unroll
    for (u32 j = 0; j < OWNED; j += 2) {
        const uint4 y = b[index_in_slice(b_owner() * (OWNED / 2) + j / 2 % 2, t) + j / 4 * HALF];
#pragma unroll
        for (u32 i = 0; i < OWNED; i += 4) {
            multiply_add(sums[i][j], sums[i + 2][j], sums[i][j + 1], sums[i + 2][j + 1], y, x[i / 4].x, x[i / 4].z);
            multiply_add(sums[i + 1][j], sums[i + 3][j], sums[i + 1][j + 1], sums[i + 3][j + 1], y, x[i / 4].y, x[i / 4].w);
        }
    }
}

// Turns the products of FP16 numbers into the tile's sums. `a` and `b` point to the norms of the thread's rows.
template <bool WITH_NORMS>
__device__ __forceinline__ void finish_products(const float* a, const float* b, float (&sums)[OWNED][OWNED]) {
    constexpr float SHRINK = 1 - THETA;
#pragma unroll
    for (u32 j = 0; j < OWNED; j += 4) {  // four rows of b at a time, to spare registers
        const float4 norms = *(const float4*)(b + j), scales = *(const float4*)(b + TILE + j);
#pragma unroll
        for (u32 i = 0; i < OWNED; ++i) {
            const float norm = a[i] * SHRINK, scale = a[TILE + i] * -SHRINK;
            auto finish = [&](float& sum, float b_norm, float b_scale) { sum = fmaf(scale * b_scale, sum, WITH_NORMS ? fmaf(b_norm, SHRINK, norm) : 0.0f); };
            finish(sums[i][j], norms.x, scales.x), finish(sums[i][j + 1], norms.y, scales.y);
            finish(sums[i][j + 2], norms.z, scales.z), finish(sums[i][j + 3], norms.w, scales.w);
        }
    }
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
// An `error_bias` of 0 leaves out the norms. In FP16 any other stands for a lower bound, which the norms provide.
// Bound by: one multiply-add for each pair and column or, in FP16, by reading shared memory.
template <class Epilogue>
__device__ __forceinline__ void tile_product(const Panels& a, u64 a_panel, const Panels& b, u64 first, u32 count, float error_bias,
                                      Epilogue epilogue) {
    constexpr u32 STAGE = 16;  // words of each row in shared memory at once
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
        float sums[OWNED][OWNED] = {}, x[OWNED], y[OWNED];
        if (!FP16 && !ON_BITS) {
            load_owned(a.norms, a_panel * TILE + a_owner() * OWNED, x);
            load_owned(b.norms, (first + panel) * TILE + b_owner() * OWNED, y);
#pragma unroll
            for (u32 i = 0; i < OWNED * OWNED; ++i) sums[i / OWNED][i % OWNED] = fmaf(x[i / OWNED], error_bias, y[i % OWNED] * error_bias);
        }
        for (u32 column = 0; column < depth; column += STAGE) {
            finish_copies();
            const float4* a_stage = &stages[stage][0][FP16 ? 0 : a_owner()];
            const float4* b_stage = &stages[stage][1][FP16 ? 0 : b_owner()];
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
            if constexpr (FP16) {
#pragma unroll
                for (u32 k = 0; k < STAGE; k += SLICE / COLUMN)
                    if (column + k < depth) add_slice((const uint4*)a_stage + k * COLUMN, (const uint4*)b_stage + k * COLUMN, sums);
            } else if (ON_SQUARES && column + STAGE <= depth) {
#pragma unroll
                for (u32 k = 0; k < STAGE; ++k) use(k);
            } else {
#pragma unroll 1
                for (u32 k = 0; k < min(depth - column, STAGE); ++k) use(k);
            }
        }
        if constexpr (FP16) {
            const float* a_norms = a.norms + a_panel * 2 * TILE + a_owner() * OWNED;
            const float* b_norms = b.norms + (first + panel) * 2 * TILE + b_owner() * OWNED;
            // The branch also keeps the compiler from mixing this step with the epilogue, for which registers would run out.
            if (error_bias != 0) finish_products<true>(a_norms, b_norms, sums);
            else finish_products<false>(a_norms, b_norms, sums);
        }
        epilogue(first + panel, sums);
    }
}
