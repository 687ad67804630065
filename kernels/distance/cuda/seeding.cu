// The rows' costs during k-means++ (Arthur and Vassilvitskii, SODA 2007). The host sees only their sums over segments of rows.
// In capitals, from the host: THREADS, and SEGMENT, the rows in a segment.

// Turns each trial centre's row of `distances` into the costs with that centre added, and sums them by weight in each segment.
// Threads: a warp takes one segment of one trial; blockIdx.y is the trial.
// Bound by: reading and writing the distances.
extern "C" __global__ void __launch_bounds__(THREADS) trial_costs(double* distances, u32 squared, const double* nearest, const double* weights, u64 n, double* sums) {
    const u64 segment = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP, segments = (n + SEGMENT - 1) / SEGMENT;
    if (segment >= segments) return;
    double* costs = distances + blockIdx.y * n;
    const u64 end = min((segment + 1) * SEGMENT, n);
    double sum = 0;
    for (u64 row = segment * SEGMENT + lane_id(); row < end; row += WARP) {
        const double cost = min(squared ? costs[row] * costs[row] : costs[row], nearest[row]);
        costs[row] = cost;
        sum += __dmul_rn(cost, weights[row]);
    }
    sum = warp_sum(sum);
    if (lane_id() == 0) sums[blockIdx.y * segments + segment] = sum;
}

// Replaces each of the segments in `draws` by its row at which the running sum of the weighted costs passes `rests`.
// A row without cost is never drawn. Invariant: the segment has a row with a cost, and the rest is not negative.
// Threads: a thread takes one draw.
// Bound by: SEGMENT additions in turn.
extern "C" __global__ void __launch_bounds__(THREADS) draw_rows(const double* nearest, const double* weights, u64 n, const double* rests, u32 count, i64* draws) {
    const u32 draw = blockIdx.x * THREADS + threadIdx.x;
    if (draw >= count) return;
    const u64 first = (u64)draws[draw] * SEGMENT, end = min(first + SEGMENT, n);
    const double rest = rests[draw];
    u64 drawn = first;
    double before = 0;
#pragma unroll 8
    for (u64 row = first; row < end; ++row) {
        const double chance = __dmul_rn(nearest[row], weights[row]);
        if (chance > 0 && before <= rest) drawn = row;
        before += chance;
    }
    draws[draw] = (i64)drawn;
}
