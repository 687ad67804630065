// Nearest rows, bounds on swap gains, and the farthest-point greedy (Gonzalez 1985).
//
// For the first two, the filter writes a block of its distances, and then one warp reduces each row of that block.
// The constants below are those of distance/__init__.py. In capitals, from the host: STEP_THREADS.

constexpr double CLOSED = -1;
constexpr double TIE = 1e-9;
constexpr double NEARER = 1 - 1e-13;

// A list for each query: the nearest `size` of the first `seen` rows searched, nearest first.
struct NearestLists {
    double* distances;
    i64* indices;
    i64* seen;
    i64 offset;
    u32 size;
};

// Inserts an entry into the sorted list of `row`, and drops the last. All lanes of the warp call it with the same values.
__device__ __forceinline__ void insert(const NearestLists& out, u64 row, i64 index, double exact) {
    double* distances = out.distances + row * out.size;
    i64* indices = out.indices + row * out.size;
    u32 slot = out.size - 1;
    while (slot) {  // lane i moves entry slot - 1 - i up, for as long as all before it do
        const u32 from = slot - 1 - min(lane_id(), slot - 1);
        const double distance = distances[from];
        const i64 other = indices[from];
        const u32 staying = __ballot_sync(ALL_LANES, lane_id() >= slot || !(exact < distance * NEARER));
        const u32 moving = staying ? __ffs(staying) - 1 : WARP;
        __syncwarp();
        if (lane_id() < moving) distances[from + 1] = distance, indices[from + 1] = other;
        slot -= moving;
        if (staying) break;
    }
    __syncwarp();
    if (lane_id() == 0) distances[slot] = exact, indices[slot] = index;
    __syncwarp();
}

// Brings lists up to date with the block's part of b, by exact distances to the rows that the filter cannot rule out.
// Threads: a warp takes one row, a lane one filtered distance, and a team one exact distance.
// Bound by: reading the block, and one row of b for each exact distance.
extern "C" __global__ void __launch_bounds__(THREADS, 4) nearest(Points a, const i64* a_rows, Points b, const i64* b_rows, Block block, double filter_scale, NearestLists out) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= block.rows) return;
    const u64 row = a_rows[i], begin = max((u64)out.seen[row], block.left);
    const u32 teams = WARP / a.team;
    double worst = out.distances[(row + 1) * out.size - 1];
    for (u64 first = begin; first < block.right && worst > 0; first += WARP) {
        const bool inside = first + lane_id() < block.right;
        const float low = inside && block.stride ? block.values[i * block.stride + first - block.left + lane_id()] : 0.0f;
        u32 lanes = ALL_LANES;
        while ((lanes &= __ballot_sync(ALL_LANES, inside && low < worst * filter_scale * (1 + MARGIN) + SLACK))) {
            u32 own = lanes;  // team t takes the t-th of the lanes that passed the filter, or else the last
            for (u32 team = 0; team < lane_id() / a.team && (own & (own - 1)); ++team) own &= own - 1;
            const double found = exact_distance(a, row, b, b_rows[first + __ffs(own) - 1]);
            for (u32 team = 0; team < teams && lanes; ++team, lanes &= lanes - 1) {
                const double exact = __shfl_sync(ALL_LANES, found, team * a.team);
                if (exact >= worst * (out.size > 1 ? NEARER : 1)) continue;
                const i64 index = out.offset + first + __ffs(lanes) - 1;
                if (out.size > 1) insert(out, row, index, exact);
                else if (lane_id() == 0) out.distances[row] = exact, out.indices[row] = index;
                worst = out.size > 1 ? out.distances[(row + 1) * out.size - 1] : exact;
            }
        }
    }
    __syncwarp();
    if (lane_id() == 0 && begin < block.right) out.seen[row] = block.right;
}

// Marks some rows, whose lists have one entry, as not to be picked.
// Threads: one for each row.
extern "C" __global__ void __launch_bounds__(THREADS) close_rows(NearestLists found, const i64* rows, u64 count) {
    const u64 i = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (i < count) found.distances[rows[i]] = CLOSED;
}

// Lists the rows at `floor` or more from their nearest. `totals` gets their number, and the sum of their `seen`.
// Threads: one for each row.
extern "C" __global__ void __launch_bounds__(THREADS) rows_above(NearestLists found, u64 count, double floor, i64* rows, double* distances, u64* totals) {
    const u64 row = (u64)blockIdx.x * THREADS + threadIdx.x;
    const double distance = row < count ? found.distances[row] : CLOSED;
    const bool is_above = distance >= floor;
    if (!__any_sync(ALL_LANES, is_above)) return;
    const u64 index = warp_reserve(totals, is_above);
    const u64 seen = warp_sum(is_above ? (u64)found.seen[row] : 0);
    if (is_above) rows[index] = row, distances[index] = distance;
    if (lane_id() == 0) atomicAdd(totals + 1, seen);
}

// Bounds swap gains from above. Adds row i's distances to the block's picks to out[i], and lowers out[rows + i] to its
// cheapest drop: the distance to a pick that it may replace, plus that pick's price.
// Threads: a warp takes one row.
// Bound by: reading the block.
extern "C" __global__ void __launch_bounds__(THREADS) swaps(Block block, const double* prices, const double* pick_groups, const double* row_groups, double* out) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= block.rows) return;
    const double row_group = row_groups[i];
    double sum = 0, cheapest = infinity();
    for (u64 pick = block.left + lane_id(); pick < block.right; pick += WARP) {
        const double upper = block.values[i * block.stride + pick - block.left] * (1 + MARGIN) + SLACK;
        sum += upper;
        if (row_group < 0 || row_group == pick_groups[pick]) cheapest = fmin(cheapest, upper + prices[pick]);
    }
    sum = warp_sum(sum);
    cheapest = -warp_max(-cheapest);
    if (lane_id() == 0) {
        out[i] = block.left ? out[i] + sum : sum;
        out[block.rows + i] = block.left ? fmin(out[block.rows + i], cheapest) : cheapest;
    }
}

// Sets of candidates: pool i has the slots from bounds[i] up to bounds[i + 1]. See `Pools` in distance/__init__.py.
struct Pools {
    const i64* bounds;
    const i64* rows;
    double* scores;
    const u32* groups;
    u32* remaining;  // the picks left to each group
    u32 grouped;     // 0 if there are no groups
};

__device__ __forceinline__ double block_max(double value) {
    __shared__ double values[STEP_THREADS / WARP];
    value = warp_max(value);
    if (lane_id() == 0) values[threadIdx.x / WARP] = value;
    __syncthreads();
    value = warp_max(values[lane_id() % (STEP_THREADS / WARP)]);
    __syncthreads();
    return value;
}

// The farthest-point greedy: argmax and update, for as long as no row outside the pool could win. `picks` starts as -1.
// A launch takes some of the `count` steps, and leaves the scores for the next.
// Threads: a block takes one pool, so that a step needs no launch; a team takes one slot at a time.
// Bound by: one multiprocessor reading the pool's rows from cache in each step.
extern "C" __global__ void __launch_bounds__(STEP_THREADS) steps(Points points, Pools pools, u32 first_step, u32 last_step, u32 count, double floor, i64 first_outside, u32 summing, i64* picks, double* scores) {
    __shared__ u64 winner[1];
    if (first_step && picks[(u64)blockIdx.x * count + first_step - 1] < 0) return;  // it stopped in an earlier launch
    const u64 begin = pools.bounds[blockIdx.x], end = pools.bounds[blockIdx.x + 1];
    double best = CLOSED;
    for (u64 slot = begin + threadIdx.x; slot < end; slot += STEP_THREADS) best = fmax(best, pools.scores[slot]);
    for (u32 step = first_step; step < last_step; ++step) {
        best = block_max(best);
        if (best < floor) return;
        const double tie_score = best * (1 - TIE);
        double lowest = 1e18;
        u64 own = 0;
        for (u64 slot = begin + threadIdx.x; slot < end; slot += STEP_THREADS)
            if (pools.scores[slot] >= tie_score && pools.rows[slot] < lowest) lowest = pools.rows[slot], own = slot;
        const i64 pick = (i64)-block_max(-lowest);
        if (step && tie_score <= floor && pick > first_outside) return;
        if (lowest == pick) {
            picks[(u64)blockIdx.x * count + step] = pick;
            scores[(u64)blockIdx.x * count + step] = pools.scores[own];
            pools.scores[own] = CLOSED;
            winner[0] = own;
            if (pools.grouped) --pools.remaining[pools.groups[own]];
        }
        __syncthreads();
        if (step + 1 == count) return;

        const bool full = pools.grouped && !pools.remaining[pools.groups[winner[0]]];
        best = CLOSED;
        for (u64 first = begin + threadIdx.x / WARP * (WARP / points.team); first < end; first += STEP_THREADS / points.team) {
            const u64 wanted = first + lane_id() / points.team, slot = min(wanted, end - 1);
            const bool writes = wanted < end && lane_id() % points.team == 0;
            double score = writes ? pools.scores[slot] : CLOSED;
            if (writes && full && pools.groups[slot] == pools.groups[winner[0]]) pools.scores[slot] = score = CLOSED;
            const bool alive = score >= floor * (1 - TIE);
            if (!__any_sync(ALL_LANES, alive)) continue;
            const double exact = exact_distance(points, pools.rows[slot], points, pick);
            if (alive) {
                score = summing && step ? score + exact : fmin(score, exact);
                pools.scores[slot] = score;
                best = fmax(best, score);
            }
        }
    }
}
