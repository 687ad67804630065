// For LogDet: how much of each candidate's variance the picks explain. The host defines SLAB.
// `PickedFactor` and `KeptRows`, in ../__init__.py, explain the structs.

struct PickedFactor {
    const i64* picks;
    const double* factor;
    double decay;
    u32 size;    // the number of picks
    u32 stride;  // of the factor's rows
};

struct KeptRows {
    double* entries;
    u32* lengths;
    u64 n;
    u32 slabs;
};

// Completes each candidate's row of the Cholesky factor by forward substitution, and returns its squared length.
// Threads: a warp takes one candidate, whose row is in `rows`. Its teams find the kernel values; then it takes the new
// entries in turn, and its lanes share each one's sum.
// Invariant: the order of an entry's sum follows from its position alone.
// Bound by: one load of the factor, mostly from cache, for each multiply-add.
extern "C" __global__ void __launch_bounds__(THREADS, 2) explained_variances(Points points, PickedFactor picked, KeptRows kept, const i64* candidates, u64 count, double* rows, double* out) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= count) return;
    const u64 candidate = candidates[i];
    const u32 size = picked.size, known = kept.slabs ? kept.lengths[candidate] : 0, to_keep = min(size, kept.slabs * SLAB);
    double* row = rows + i * size;
    auto kept_entry = [&](u32 j) -> double& { return kept.entries[(j / SLAB * kept.n + candidate) * SLAB + j % SLAB]; };

    for (u32 j = lane_id(); j < known; j += WARP) row[j] = kept_entry(j);
    for (u32 first = known; first < size; first += WARP / points.team) {
        const u32 j = first + lane_id() / points.team;
        const double value = exact_distance(points, picked.picks[min(j, size - 1)], points, candidate);
        if (j < size && lane_id() % points.team == 0) row[j] = picked.decay != 0 ? exp(-picked.decay * value) : value;
    }
    __syncwarp();
    for (u32 j = known; j < size; ++j) {
        const double* factor = picked.factor + (u64)j * picked.stride;
        double sum = 0;
        for (u32 column = lane_id(); column < j; column += WARP) sum += factor[column] * row[column];
        sum = warp_sum(sum);
        if (lane_id() == 0) row[j] = (row[j] - sum) * factor[j];
        __syncwarp();
    }

    double squares = 0;
    for (u32 j = lane_id(); j < size; j += WARP) {
        squares += row[j] * row[j];
        if (j >= known && j < to_keep) kept_entry(j) = row[j];
    }
    squares = warp_sum(squares);
    if (lane_id() == 0) out[i] = squares;
    if (lane_id() == 0 && kept.slabs) kept.lengths[candidate] = to_keep;
}
