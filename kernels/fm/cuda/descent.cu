// A pass of SGD on a factorization machine. ../cpu/descent.py has the prediction and its slopes.
// Threads: a warp takes one user. Lane i owns the columns i, i + 32 and so on.
// Invariant: the shared weights do not change, a user has one warp, and all sums are integers. So nothing races.
// Bound by: a gather of one row, and as many atomic additions, for each feature of each entry.

struct Machine {
    const i64* offsets;
    const u32* columns;
    const float* values;
    const u32* pairs;
    const float* damping;
    const float* shared;
    u32* sums;
    float sum_scale;
    u32 factors;
    u32 width;
};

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
    float rate;
    float half_count;
    u64 first_key;
};

#define EACH_COLUMN(k) _Pragma("unroll") for (u32 k = 0; k < PER_LANE; ++k)

// This lane's part of a row.
typedef float Row[PER_LANE];

__device__ __forceinline__ u32 column_of(u32 k) { return k * WARP + lane_id(); }

__device__ __forceinline__ float load(const Machine& machine, const float* row, u32 k) {
    return column_of(k) <= machine.factors ? row[column_of(k)] : 0.0f;
}

// Adds a feature's x v to `sum`, and the squares of its factors' part to this lane's `squares`.
__device__ __forceinline__ void add_feature(const Machine& machine, u64 feature, float x, Row& sum, float& squares) {
    EACH_COLUMN(k) {
        const float term = x * load(machine, machine.shared + feature * machine.width, k);
        sum[k] += term;
        if (column_of(k) < machine.factors) squares += term * term;
    }
}

__device__ __forceinline__ void add_row(const Machine& machine, u64 row, Row& sum, float& squares) {
    for (i64 entry = machine.offsets[row]; entry < machine.offsets[row + 1]; ++entry) {
        add_feature(machine, machine.columns[entry], machine.values[entry], sum, squares);
    }
}

// Returns the bias of features whose x v add up to `sum`, and whose `squares` the lanes have.
__device__ __forceinline__ float bias_of(const Machine& machine, const Row& sum, float squares) {
    float bias = -squares / 2;
    EACH_COLUMN(k) bias += column_of(k) < machine.factors ? sum[k] * sum[k] / 2 : sum[k];
    return warp_sum(bias);
}

// Adds a feature's gradient to the sums. `pull` is the sum of error times t, and `error` that of the errors.
__device__ __forceinline__ void push_feature(const Machine& machine, u64 feature, float x, const Row& pull, float error) {
    const float scale = x * machine.damping[feature] * machine.sum_scale;
    EACH_COLUMN(k) {
        const u64 index = feature * machine.width + column_of(k);
        if (column_of(k) > machine.factors) continue;
        const float gradient = column_of(k) < machine.factors ? pull[k] - error * x * machine.shared[index] : error;
        add_rounded(machine.sums + index, gradient * scale);
    }
}

__device__ __forceinline__ void push_row(const Machine& machine, u64 row, const Row& pull, float error) {
    for (i64 entry = machine.offsets[row]; entry < machine.offsets[row + 1]; ++entry) {
        push_feature(machine, machine.columns[entry], machine.values[entry], pull, error);
    }
}

// Adds an entry's loss to `loss`, and returns its error: the loss's slope, downhill.
__device__ __forceinline__ float error_of(u32 binary, float target, float score, float& loss) {
    if (!binary) {
        loss += (target - score) * (target - score) / 2;
        return target - score;
    }
    const float sign = target > 0 ? 1.0f : -1.0f, margin = sign * score, odds = expf(-fabsf(margin));
    loss += logf(1 + odds) + max(-margin, 0.0f);
    return sign * (margin > 0 ? odds : 1.0f) / (1 + odds);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    descend(Machine machine, Pass pass, float history_value, i64 history_offset, float shift, float scale,
            float intercept, u32 binary) {
    const u64 number = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (number >= pass.n_rows) return;
    const i64 row = pass.rows[number], user = pass.users[number], begin = pass.offsets[row];
    const u32 count = pass.offsets[row + 1] - begin, in_history = history_value != 0 ? count : 0;
    const u32* columns = pass.columns + begin;
    const float norm = history_value / sqrtf(max(count, 1u));
    float* stored = pass.own + 2 * user * machine.width;
    __shared__ Row kept[4][THREADS];  // wide rows have no registers left for these. A thread reads only its own
    Row &own = kept[0][threadIdx.x], &ridge = kept[1][threadIdx.x], &lengths = kept[2][threadIdx.x];
    Row &whole_pull = kept[3][threadIdx.x], z = {};
    float squares = 0, loss = 0, whole_error = 0;
    add_row(machine, pass.first_key + user, z, squares);
    for (u32 entry = 0; entry < in_history; ++entry) {
        add_feature(machine, machine.pairs[2 * (u64)columns[entry]] + history_offset, norm, z, squares);
    }
    const float bias = bias_of(machine, z, squares);
    EACH_COLUMN(k) {
        own[k] = load(machine, stored, k);
        whole_pull[k] = 0;
        ridge[k] = load(machine, pass.ridge, k) / max(count, 1u) + load(machine, pass.ridge + machine.width, k);
        lengths[k] = load(machine, pass.ridge + 2 * machine.width, k) * pass.rate / (1 + count / pass.half_count);
        lengths[k] /= lengths[k] * ridge[k] * min(count, RUN) + 1;
        if (column_of(k) > machine.factors) continue;
        stored[machine.width + column_of(k)] = column_of(k) < machine.factors ? z[k] : bias;
    }

    for (u32 first = 0; first < count; first += RUN) {
        const u32 size = min(count - first, RUN);
        Row run_pull = {};
        float run_loss = 0, run_error = 0, start_squares = squares;
        EACH_COLUMN(k) if (column_of(k) < machine.factors) start_squares += own[k] * own[k];
        for (u32 entry = first; entry < first + size; ++entry) {
            const u32* pair = machine.pairs + 2 * (u64)columns[entry];
            Row t;
            float all_squares = start_squares;
            EACH_COLUMN(k) t[k] = z[k] + own[k];
            add_row(machine, pair[0], t, all_squares);
            add_row(machine, pair[1], t, all_squares);
            const float score = intercept + bias_of(machine, t, all_squares);
            const float error = error_of(binary, (pass.values[begin + entry] - shift) * scale, score, run_loss);
            run_error += error;
            EACH_COLUMN(k) run_pull[k] += t[k] *= error;
            push_row(machine, pair[0], t, error);
            push_row(machine, pair[1], t, error);
        }
        loss += run_loss;
        whole_error += run_error;
        Row gradient;
        float gain = 0;
        EACH_COLUMN(k) {
            whole_pull[k] += run_pull[k];
            gradient[k] = column_of(k) < machine.factors ? run_pull[k] - run_error * own[k] : run_error;
            gain += lengths[k] * gradient[k] * gradient[k];
        }
        gain = warp_sum(gain);
        const float share = gain > 2 * run_loss ? 2 * run_loss / gain : 1.0f;
        EACH_COLUMN(k) own[k] += lengths[k] * (gradient[k] * share - ridge[k] * size * own[k]);
    }
    EACH_COLUMN(k) if (column_of(k) <= machine.factors) stored[column_of(k)] = own[k];
    if (!lane_id()) pass.losses[user] = loss;
    push_row(machine, pass.first_key + user, whole_pull, whole_error);
    for (u32 entry = 0; entry < in_history; ++entry) {
        push_feature(machine, machine.pairs[2 * (u64)columns[entry]] + history_offset, norm, whole_pull, whole_error);
    }
}
