// A Gibbs sweep of a factorization machine. ../cpu/gibbs.py derives the sums that a row keeps, and a feature's draws.
// Threads: in `sum_rows` a block takes a row, and in `draw_features` a feature; its warps share out the entries. Both
//   halves of a warp hold a strip, a lane for each column. Of a matrix, each half holds eight rows.
// Invariant: features that are drawn by different blocks have no row in common. All sums have a fixed order.
// Bound by: a gather of 1 KiB for each row of a feature; and, where features overlap, by one block's latency.

struct Embeddings {
    float* factors;
    float* biases;
    u32 width;
};

struct Cases {
    const u32* rows;
    float* targets;
    u64 count;
    float intercept;
};

struct Sums {
    const float* counts;
    float* errors;
    float* slopes;
    const u32* slots;
    float* scatters;
};

constexpr u32 WARPS = THREADS / WARP;
constexpr u32 HALF = STRIP / 2;
constexpr u32 GRADIENT = STRIP * STRIP;

#define EACH(i, count) _Pragma("unroll") for (u32 i = 0; i < count; ++i)

__device__ __forceinline__ u32 column_id() { return threadIdx.x % STRIP; }
__device__ __forceinline__ u32 first_row() { return lane_id() / STRIP * HALF; }
__device__ __forceinline__ u64 thread_number() { return (u64)blockIdx.x * THREADS + threadIdx.x; }
__device__ __forceinline__ float of_lane(float value, u32 lane) { return __shfl_sync(ALL_LANES, value, lane); }
__device__ __forceinline__ float both_halves(float value) { return value + __shfl_xor_sync(ALL_LANES, value, STRIP); }

__device__ __forceinline__ float strip_sum(float value) {
    for (u32 step = HALF; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// Adds each lane's values up over the warps, and gives all of them the result. A barrier must come before the next call.
template <u32 COUNT> __device__ __forceinline__ void add_warps(float (&values)[COUNT]) {
    __shared__ float parts[WARPS][COUNT][WARP];
    EACH(i, COUNT) parts[threadIdx.x / WARP][i][lane_id()] = values[i];
    __syncthreads();
    EACH(i, COUNT) {
        values[i] = 0;
        for (u32 warp = 0; warp < WARPS; ++warp) values[i] += parts[warp][i][lane_id()];
    }
}

// Returns the part of a rating's prediction that comes from the columns `first`, `first + step` and so on.
__device__ __forceinline__ float products(const Embeddings& embedded, const u32* rows, u32 first, u32 step) {
    float sum = 0;
    for (u32 column = first; column < embedded.width; column += step) {
        const float* at = embedded.factors + column;
        const float a = at[(u64)rows[0] * embedded.width], b = at[(u64)rows[1] * embedded.width];
        sum += a * b + (a + b) * at[(u64)rows[2] * embedded.width];
    }
    return sum;
}

__device__ __forceinline__ float biases(const Cases& cases, const Embeddings& embedded, const u32* rows) {
    return cases.intercept + embedded.biases[rows[0]] + embedded.biases[rows[1]] + embedded.biases[rows[2]];
}

__device__ __forceinline__ float predict(const Cases& cases, const Embeddings& embedded, u64 rating) {
    const u32* rows = cases.rows + 3 * rating;
    return biases(cases, embedded, rows) + products(embedded, rows, 0, 1);
}

// A warp takes a row, and its halves take turns with the features.
extern "C" __global__ void __launch_bounds__(THREADS)
    embed(const i64* offsets, const u32* features, const float* values, Embeddings parameters, Embeddings out, u64 first,
          u64 last) {
    const u64 row = first + thread_number() / WARP;
    if (row >= last) return;
    float bias = 0;
    for (u32 column = column_id(); column < out.width; column += STRIP) {
        float total = 0, pairs = 0;
        for (i64 entry = offsets[row] + lane_id() / STRIP; entry < offsets[row + 1]; entry += 2) {
            const float term = values[entry] * parameters.factors[(u64)features[entry] * out.width + column];
            pairs += total * term;
            total += term;
            if (!column) pairs += values[entry] * parameters.biases[features[entry]];
        }
        const float others = __shfl_xor_sync(ALL_LANES, total, STRIP);
        bias += pairs + total * others / 2;
        if (lane_id() < STRIP) out.factors[row * out.width + column] = total + others;
    }
    bias = warp_sum(bias);
    if (!lane_id()) out.biases[row] = bias;
}

__device__ __forceinline__ float slope_of(const Embeddings& embedded, const u32* rows, u32 column) {
    const float* at = embedded.factors + column;
    return at[(u64)rows[0] * embedded.width] + at[(u64)rows[1] * embedded.width] + at[(u64)rows[2] * embedded.width];
}

extern "C" __global__ void __launch_bounds__(THREADS)
    sum_rows(Cases cases, const i64* offsets, const u32* ratings, Embeddings embedded, u32 strip, Sums out, u64 first) {
    const u64 row = first + blockIdx.x;
    const i64 begin = offsets[row], end = offsets[row + 1];
    const u32 column = column_id();
    const float origin = begin < end ? slope_of(embedded, cases.rows + 3 * (u64)ratings[begin], strip + column) : 0.0f;
    enum { MEAN = HALF, PULL, ERROR, COUNT };
    float sums[COUNT] = {};  // they begin with this lane's cells of the scatter
    for (i64 entry = begin + threadIdx.x / WARP; entry < end; entry += WARPS) {
        const u32* rows = cases.rows + 3 * (u64)ratings[entry];
        const float predicted = biases(cases, embedded, rows) + strip_sum(products(embedded, rows, column, STRIP));
        const float error = cases.targets[ratings[entry]] - predicted;
        const float d = slope_of(embedded, rows, strip + column) - origin;
        EACH(i, HALF) sums[i] += of_lane(d, first_row() + i) * d;
        sums[MEAN] += d;
        sums[PULL] += error * d;
        sums[ERROR] += error;
    }
    add_warps(sums);
    if (threadIdx.x >= WARP) return;
    const float count = end - begin, mean = sums[MEAN] / max(count, 1.0f), slope = origin + mean;
    if (!lane_id()) out.errors[row] = sums[ERROR];
    if (lane_id() < STRIP) out.slopes[row * STRIP + column] = slope;
    if (!out.slots[row]) return;
    float* slot = out.scatters + (u64)out.slots[row] * SLOT;
    float product = 0;
    EACH(i, HALF) {
        const float cell = sums[i] - of_lane(mean, first_row() + i) * (mean * count);
        slot[(first_row() + i) * STRIP + column] = cell;
        product += cell * of_lane(slope, first_row() + i);
    }
    product = both_halves(product);
    if (lane_id() < STRIP) slot[GRADIENT + column] = sums[PULL] - mean * sums[ERROR] + product;
}

// Block b draws the features `first + b`, `first + b + gridDim.x` and so on. All its warps work out the same draws.
extern "C" __global__ void __launch_bounds__(THREADS)
    draw_features(const i64* offsets, const u32* rows, const float* values, Sums sums, const float* means,
                  const float* precisions, float alpha, u64 stream, u32 strip, u32 live, Embeddings parameters, u64 first,
                  u64 last) {
    const u32 column = column_id(), width = parameters.width;
    for (u64 feature = first + blockIdx.x; feature < last; feature += gridDim.x) {
        const i64 begin = offsets[feature] + threadIdx.x / WARP, end = offsets[feature + 1];
        float* factors = parameters.factors + feature * width + strip;
        const float own = factors[column], own_weight = parameters.biases[feature];
        enum { RIGHT = HALF, CROSS, WEIGHT, ERROR, COUNT };
        float equations[COUNT] = {};  // they begin with this lane's cells of the matrix
        for (i64 entry = begin; entry < end; entry += WARPS) {
            const u64 row = rows[entry];
            const float x = values[entry], count = x * x * sums.counts[row], g = x * sums.errors[row];
            const float* slot = sums.scatters + (u64)sums.slots[row] * SLOT;
            const float* slopes = sums.slopes + row * STRIP;
            const float h = slopes[column] - x * own;
            float gradient = first_row() ? 0.0f : slot[GRADIENT + column];
            EACH(i, HALF) {
                const float cell = slot[(first_row() + i) * STRIP + column], slope = slopes[first_row() + i];
                equations[i] += x * x * cell + (slope - x * factors[first_row() + i]) * (h * count);
                gradient -= cell * slope;
            }
            equations[RIGHT] += x * gradient + h * g / 2;  // the halves will be added
            equations[CROSS] += h * count;
            equations[WEIGHT] += count;
            equations[ERROR] += g;
        }
        add_warps(equations);

        const u64 noise = random_bits(stream, feature);
        const u32 number = strip / STRIP * (STRIP + 1);
        const float weight_variance = 1 / (alpha * equations[WEIGHT] + precisions[width]);
        const float weight_pull = alpha * equations[ERROR] - precisions[width] * (own_weight - means[width]);
        const float shift = weight_pull * weight_variance + normal(noise, number + STRIP) * sqrtf(weight_variance);
        float matrix[STRIP], diagonal = 0;
        EACH(i, STRIP) {
            matrix[i] = of_lane(equations[i % HALF], i / HALF * STRIP + column);
            if (i == column) diagonal = max(matrix[i], 0.0f);
        }
        const float precision = precisions[strip + column], variance = 1 / (precision + alpha * diagonal);
        const float right = both_halves(equations[RIGHT]) - equations[CROSS] * shift;
        const float pull = alpha * right - precision * (own - means[strip + column]);
        float step = pull * variance + normal(noise, number + column) * sqrtf(variance), change = 0;
        EACH(i, STRIP) {
            const float taken = of_lane(step, i);
            if (i == column && i < live) change = taken;
            step -= matrix[i] * (variance * alpha) * taken;
        }
        const bool is_used = equations[WEIGHT] != 0;
        if (threadIdx.x < STRIP) factors[column] = is_used ? own + change : means[strip + column];
        if (!threadIdx.x) parameters.biases[feature] = is_used ? own_weight + shift : means[width];

        for (i64 entry = begin; entry < end; entry += WARPS) {
            const u64 row = rows[entry];
            const float x = values[entry], slope = sums.slopes[row * STRIP + column];
            const float moved = strip_sum((slope - x * own) * change) + shift;
            __syncwarp();  // both halves have read the slope
            if (!lane_id()) sums.errors[row] -= sums.counts[row] * x * moved;
            if (lane_id() < STRIP) sums.slopes[row * STRIP + column] = slope + x * change;
        }
        __syncthreads();
    }
}

// A warp takes a segment of the ratings.
extern "C" __global__ void __launch_bounds__(THREADS) square_errors(Cases cases, Embeddings embedded, double* out) {
    const u64 segment = thread_number() / WARP, end = min((segment + 1) * SEGMENT, cases.count);
    if (segment * SEGMENT >= cases.count) return;
    double total = 0;
    for (u64 rating = segment * SEGMENT + lane_id(); rating < end; rating += WARP) {
        const float error = cases.targets[rating] - predict(cases, embedded, rating);
        total += error * error;
    }
    total = warp_sum(total);
    if (!lane_id()) out[segment] = total;
}

// Returns by how much a standard normal draw exceeds `bound`, given that it does. Both tests accept NaN.
__device__ __forceinline__ double excess_over(u64 stream, double bound) {
    const double rate = (bound + sqrt(bound * bound + 4)) / 2;
    for (u64 number = 0;; number += 2) {
        if (bound < 0) {
            const double excess = normal(stream, number) - bound;
            if (!(excess <= 0)) return excess;
        } else {
            const double excess = -log(1 - uniform(stream, number)) / rate, miss = bound + excess - rate;
            if (!(uniform(stream, number + 1) > exp(-miss * miss / 2))) return excess;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) draw_targets(Cases cases, Embeddings embedded, u64 stream) {
    const u64 rating = thread_number();
    if (rating >= cases.count) return;
    const double sign = __float_as_uint(cases.targets[rating]) >> 31 ? -1.0 : 1.0;
    cases.targets[rating] = sign * excess_over(random_bits(stream, rating), -sign * predict(cases, embedded, rating));
}

// A thread takes one column of a segment of features. The weights are the last column.
extern "C" __global__ void __launch_bounds__(THREADS)
    sum_moments(Embeddings parameters, const float* means, const i64* segments, const i64* fields, u64 n_segments,
                double* out) {
    const u32 width = parameters.width, columns = width + 1, column = thread_number() % columns;
    const u64 segment = thread_number() / columns;
    if (segment >= n_segments) return;
    const double mean = means[fields[segment] * columns + column];
    double total = 0, squares = 0;
    for (i64 feature = segments[segment]; feature < segments[segment + 1]; ++feature) {
        const double d = (column < width ? parameters.factors[feature * width + column] : parameters.biases[feature]) - mean;
        total += d;
        squares += d * d;
    }
    out[2 * segment * columns + column] = total;
    out[(2 * segment + 1) * columns + column] = squares;
}

extern "C" __global__ void __launch_bounds__(THREADS) accumulate(float* totals, const float* values, u64 count) {
    if (thread_number() < count) totals[thread_number()] += values[thread_number()];
}
