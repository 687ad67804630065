// A pass of SGD over some users' entries, for the two objectives of ../__init__.py.
// Threads: a warp takes one user. Lane i owns the columns i, i + 32 and so on, and keeps them in registers.
// Invariant: the items' weights do not change, a user has one warp, and all sums are integers. So nothing races.
// Bound by: a gather of one row and as many atomic additions for each entry, both mostly in L2.

struct Pass {
    const i64* offsets;
    const u32* columns;
    const float* values;
    const i64* rows;
    const i64* users;
    u64 n_rows;
    float* own;
    float* losses;
    const float* ridge;
    const float* items;
    u32* sums;
    u32 adds;
    float sum_scale;
    u32 width;
    u32 stride;
    float rate;
    float half_count;
};

#define EACH_COLUMN(k) _Pragma("unroll") for (u32 k = 0; k < PER_LANE; ++k)

// This lane's part of a row.
typedef float Row[PER_LANE];

__device__ __forceinline__ u32 column_of(u32 k) { return k * WARP + lane_id(); }

__device__ __forceinline__ float load(const Pass& pass, const float* row, u32 k) {
    return column_of(k) < pass.width ? row[column_of(k)] : 0.0f;
}

__device__ __forceinline__ void store(const Pass& pass, float* row, const Row& x) {
    EACH_COLUMN(k) if (column_of(k) < pass.width) row[column_of(k)] = x[k];
}

// This lane's share of the inner product.
__device__ __forceinline__ float partial_score(const Pass& pass, const Row& x, u32 item) {
    float sum = 0;
    EACH_COLUMN(k) sum += x[k] * load(pass, pass.items + (u64)item * pass.stride, k);
    return sum;
}

__device__ __forceinline__ void add_to_sums(const Pass& pass, u64 first, const Row& row, float factor) {
    if (!pass.adds) return;
    EACH_COLUMN(k) {
        if (column_of(k) < pass.width) add_rounded(pass.sums + first + column_of(k), row[k] * pass.sum_scale * factor);
    }
}

// Adds the gradients of one score: for the user to `gradient`, and for the item to the sums.
__device__ __forceinline__ void add_gradients(const Pass& pass, const Row& x, u32 item, float slope, Row& gradient) {
    EACH_COLUMN(k) gradient[k] += slope * load(pass, pass.items + (u64)item * pass.stride, k);
    add_to_sums(pass, (u64)item * pass.stride, x, slope);
}

// Returns a column's share of the ridge for one of a user's `count` entries. Kept as a `Row`, wide rows would spill.
__device__ __forceinline__ float ridge_of(const Pass& pass, u32 k, u32 count) {
    return load(pass, pass.ridge, k) / max(count, 1u) + load(pass, pass.ridge + pass.width, k);
}

__device__ __forceinline__ void set_lengths(const Pass& pass, u32 count, u32 per_step, Row& lengths) {
    EACH_COLUMN(k) {
        const float length = load(pass, pass.ridge + 2 * pass.width, k) * pass.rate / (1 + count / pass.half_count);
        lengths[k] = length / (length * ridge_of(pass, k, count) * min(count, per_step) + 1);
    }
}

// A warp reads the columns of 32 entries at once, and passes them round by shuffles.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    descend_errors(Pass pass, float shift, float scale, u32 histories, u32 is_first) {
    const u64 number = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (number >= pass.n_rows) return;
    const i64 row = pass.rows[number], user = pass.users[number], begin = pass.offsets[row];
    const u32 count = pass.offsets[row + 1] - begin;
    if (!count) {
        if (!lane_id()) pass.losses[user] = 0;
        return;
    }
    const u32* columns = pass.columns + begin;
    float* own = pass.own + user * pass.stride;
    const float norm = 1 / sqrtf(count);
    __shared__ Row all_lengths[THREADS];  // wide rows have no registers left for them
    Row& lengths = all_lengths[threadIdx.x];
    Row x, whole_gradient = {};
    set_lengths(pass, count, RUN, lengths);
    EACH_COLUMN(k) x[k] = load(pass, own, k);
    if (histories) {
        Row z = {};
#pragma unroll UNROLLED
        for (u32 entry = 0; entry < count; ++entry) {
            EACH_COLUMN(k) z[k] += load(pass, pass.items + (u64)columns[entry] * pass.stride + pass.width, k);
        }
        EACH_COLUMN(k) {
            z[k] *= norm;
            if (!is_first) x[k] += z[k] - load(pass, own + pass.width, k);
        }
        store(pass, own + pass.width, z);
    }

    float loss = 0, lanes_target = 0;
    u32 lanes_item = 0;
    for (u32 first = 0; first < count; first += RUN) {
        if (first % WARP == 0) {  // lanes beyond the end repeat the last entry
            const u32 entry = min(first + lane_id(), count - 1);
            lanes_item = columns[entry];
            lanes_target = (pass.values[begin + entry] - shift) * scale;
        }
        const u32 size = min(count - first, RUN);
        float lanes_error = 0;
#pragma unroll UNROLLED
        for (u32 i = 0; i < RUN; ++i) {
            const u32 lane = first % WARP + i;
            const float score = warp_sum(partial_score(pass, x, __shfl_sync(ALL_LANES, lanes_item, lane)));
            if (lane_id() == lane && i < size) lanes_error = lanes_target - score;
        }
        const float squares = warp_sum(lanes_error * lanes_error);
        loss += squares;
        Row gradient = {};
#pragma unroll UNROLLED
        for (u32 i = 0; i < RUN; ++i) {
            const u32 item = __shfl_sync(ALL_LANES, lanes_item, first % WARP + i);
            const float error = __shfl_sync(ALL_LANES, lanes_error, first % WARP + i);
            if (i < size) add_gradients(pass, x, item, error, gradient);
        }
        float fall = 0;
        EACH_COLUMN(k) fall += gradient[k] * lengths[k] * gradient[k];
        fall = warp_sum(fall);
        const float kept = fall > squares ? squares / fall : 1;
        EACH_COLUMN(k) {
            whole_gradient[k] += gradient[k];
            const float p = histories ? x[k] - load(pass, own + pass.width, k) : x[k];
            x[k] += lengths[k] * (kept * gradient[k] - ridge_of(pass, k, count) * size * p);
        }
    }
    store(pass, own, x);
    if (!lane_id()) pass.losses[user] = loss / 2;
    if (!histories) return;
#pragma unroll UNROLLED
    for (u32 entry = 0; entry < count; ++entry) {
        add_to_sums(pass, (u64)columns[entry] * pass.stride + pass.width, whole_gradient, norm);
    }
}

__device__ __forceinline__ bool has(const u32* columns, u32 size, u32 item) {
    while (size > 1) {
        const u32 half = size / 2;
        if (columns[half] <= item) columns += half;
        size -= half;
    }
    return *columns == item;
}

// Each lane also stands for one item of a group: the lower half for the user's entries, and the upper for the draws.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    descend_ranks(Pass pass, u32 negatives, u32 n_items, u64 epochs_stream, u64 first_key, u64 key_stride) {
    const u64 number = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (number >= pass.n_rows) return;
    const i64 row = pass.rows[number], user = pass.users[number], begin = pass.offsets[row];
    const u32 count = pass.offsets[row + 1] - begin, n_groups = (count + GROUP - 1) / GROUP;
    const u64 stream = random_bits(epochs_stream, first_key + user * key_stride);
    float* own = pass.own + user * pass.stride;
    Row x, lengths;
    set_lengths(pass, count, GROUP, lengths);
    EACH_COLUMN(k) x[k] = load(pass, own, k);

    float loss = 0;
    for (u32 group = 0; group < n_groups; ++group) {
        const u32 entry = group + lane_id() % GROUP * n_groups;
        const bool is_entry = lane_id() < GROUP && entry < count;
        const bool is_liked = is_entry && pass.values[begin + entry] > 0;
        bool is_present = is_entry;
        u32 item = is_entry ? pass.columns[begin + entry] : 0;
        if (lane_id() >= GROUP && lane_id() - GROUP < negatives) {
            item = (random_bits(stream, (u64)group * GROUP + lane_id() - GROUP) >> 32) * n_items >> 32;
            is_present = !has(pass.columns + begin, count, item);
        }
        const u32 present = __ballot_sync(ALL_LANES, is_present), liked = __ballot_sync(ALL_LANES, is_liked);

        float score = 0;
#pragma unroll UNROLLED
        for (u32 lane = 0; lane < WARP; ++lane) {
            const float lanes_score = warp_sum(partial_score(pass, x, __shfl_sync(ALL_LANES, item, lane)));
            if (lane == lane_id()) score = lanes_score;
        }
        const float clipped = min(max(score, -(float)MAX_SCORE), (float)MAX_SCORE), own_exp = expf(clipped);
        if (is_present) loss += fabsf(score - clipped);
        float slope = is_liked ? 1 / (1 + own_exp) : 0;
        if (is_liked) loss += logf(1 + 1 / own_exp);
        for (u32 others = present; others; others &= others - 1) {
            const u32 other = __ffs(others) - 1;
            const float other_exp = __shfl_sync(ALL_LANES, own_exp, other);
            if (is_liked) {
                slope += other_exp / (own_exp + other_exp);
                loss += logf(1 + other_exp / own_exp);
            }
            if (liked >> other & 1) slope -= own_exp / (own_exp + other_exp);
        }

        Row gradient = {};
        for (u32 others = present; others; others &= others - 1) {
            const u32 other = __ffs(others) - 1;
            add_gradients(pass, x, __shfl_sync(ALL_LANES, item, other), __shfl_sync(ALL_LANES, slope, other), gradient);
        }
        const u32 size = __popc(present & ((1u << GROUP) - 1));
        EACH_COLUMN(k) x[k] += lengths[k] * (gradient[k] - ridge_of(pass, k, count) * size * x[k]);
    }
    store(pass, own, x);
    loss = warp_sum(loss);
    if (!lane_id()) pass.losses[user] = loss;
}
