// Each row's best centre under prices, and the others that come close.
//
// A row starts with a lower bound on its cost at each centre, from the filter. To *settle* a pair is to replace its bound
// by its exact cost, which happens at most once, and only where the bound leaves the pair a chance.

// See `PricedCentres` in distance/centres.py.
struct Pricing {
    const i64* indices;
    const double* factors;
    const double* prices;
    double slack;
    double limit;
    u32 centres;
    u32 squared;
    u64 ranks;
};

// Some consecutive rows, against all centres.
struct Batch {
    double* costs;    // for each pair: exact, or a lower bound with its sign bit set
    double* cutoffs;  // for each row: the most that it may pay on a listed arc
    u32* counts;      // and its number of other arcs
    u64 first;
    u64 rows;
};

__device__ __forceinline__ bool is_settled(double cost) { return __double_as_longlong(cost) >= 0; }

// What a row pays at a centre. Rounding is monotonic, so a bound on the cost gives a bound on this.
__device__ __forceinline__ double payment(const Pricing& pricing, double factor, u32 centre, double cost) {
    return fabs(cost) > pricing.limit ? infinity() : __dmul_rn(fabs(cost), factor) + pricing.prices[centre];
}

// Leaves the least value of the warp, with the lowest index of equals, in every lane.
__device__ __forceinline__ void warp_argmin(double& value, u32& index) {
    for (u32 step = WARP / 2; step; step /= 2) {
        const double other = __shfl_xor_sync(ALL_LANES, value, step);
        const u32 other_index = __shfl_xor_sync(ALL_LANES, index, step);
        if (other < value || (other == value && other_index < index)) value = other, index = other_index;
    }
}

// Sees to it that the row's pairs with the WARP centres from `first` on are settled if it may pay up to `most` there.
// Returns what it pays at the lane's centre; or a bound above `most`.
__device__ __forceinline__ double settle(const Points& rows, u64 row, const Points& centres, const Pricing& pricing, double* costs, u32 first, double most) {
    const u32 centre = first + lane_id(), teams = WARP / rows.team;
    const bool inside = centre < pricing.centres;
    double pays = inside ? payment(pricing, pricing.factors[row], centre, costs[centre]) : infinity();
    bool waits = pays <= most && pays < infinity() && !is_settled(costs[centre]);
    while (const u32 lanes = __ballot_sync(ALL_LANES, waits)) {
        u32 own = lanes;  // team t takes the t-th of the lanes that wait, or else the last
        for (u32 team = 0; team < lane_id() / rows.team && (own & (own - 1)); ++team) own &= own - 1;
        const u32 turn = __popc(lanes & ((1u << lane_id()) - 1));
        const double found = exact_distance(rows, row, centres, pricing.indices[first + __ffs(own) - 1]);
        const double distance = __shfl_sync(ALL_LANES, found, min(turn, teams - 1) * rows.team);
        if (waits && turn < teams) {
            const double cost = pricing.squared ? distance * distance : fabs(distance);
            costs[centre] = cost;
            pays = payment(pricing, pricing.factors[row], centre, cost);
            waits = false;
        }
    }
    return pays;
}

// Returns the row's lowest payment above `floor`, and sets `centre` to the lowest that has it.
// The lowest bound is settled first, and its payment mostly rules the others out.
// Invariant: all pairs whose bounds are up to `floor` are settled; on return, all up to the result.
__device__ __forceinline__ double next_payment(const Points& rows, u64 row, const Points& centres, const Pricing& pricing, double* costs, double floor, u32& centre) {
    double next = infinity();
    centre = 0;
    for (u32 j = lane_id(); j < pricing.centres; j += WARP) {
        const double pays = payment(pricing, pricing.factors[row], j, costs[j]);
        if (floor < pays && pays < next) next = pays, centre = j;
    }
    warp_argmin(next, centre);
    if (next == infinity()) return next;
    next = __shfl_sync(ALL_LANES, settle(rows, row, centres, pricing, costs, centre / WARP * WARP, next), centre % WARP);
    for (u32 first = 0; first < pricing.centres; first += WARP) {
        const double pays = settle(rows, row, centres, pricing, costs, first, next);
        const bool wins = floor < pays && (pays < next || (pays == next && first + lane_id() < centre));
        if (wins) next = pays, centre = first + lane_id();
        if (__any_sync(ALL_LANES, wins)) warp_argmin(next, centre);
    }
    return next;
}

__device__ __forceinline__ bool is_other_arc(u32 centre, double pays, u32 best, double cutoff) {
    return centre != best && pays <= cutoff && pays < infinity();
}

// Finds each row's best centre and its cutoff, and counts its other arcs. `filtered` has `stride` filtered distances for
// each row; with a `stride` of 0, all bounds are 0.
// Threads: a warp takes one row. Lane j alone reads and writes the costs at centres j, j + WARP and so on.
// Bound by: an exact distance for each arc, and two passes over the row's costs, in cache, for each rank.
extern "C" __global__ void __launch_bounds__(THREADS, 2) find_arcs(Points rows, Points centres, Pricing pricing, const float* filtered, u64 stride, double filter_scale, Batch batch, u32* labels, double* best_costs) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP, row = batch.first + i;
    if (i >= batch.rows) return;
    double* costs = batch.costs + i * pricing.centres;
    const double to_distance = (1 - 2 * MARGIN) / filter_scale;
    for (u32 j = lane_id(); j < pricing.centres; j += WARP) {
        const double low = stride ? filtered[i * stride + j] : 0.0f;  // it overflows for a centre far outside the ball
        const double distance = low > SLACK && low < infinity() ? (low - SLACK) * to_distance : 0.0;
        costs[j] = __longlong_as_double(__double_as_longlong(pricing.squared ? distance * distance : distance) | 1ull << 63);
    }

    double highest = -infinity(), cutoff = infinity();
    u32 best = 0;
    for (u64 rank = 0; rank < max(pricing.ranks, 1ull) && highest < cutoff; ++rank) {
        u32 centre;
        highest = next_payment(rows, row, centres, pricing, costs, highest, centre);
        if (!rank) best = centre, cutoff = highest + pricing.slack;
    }
    if (pricing.ranks) cutoff = fmin(cutoff, highest);

    u32 count = 0;
    for (u32 first = 0; first < pricing.centres && pricing.slack >= 0; first += WARP)
        count += is_other_arc(first + lane_id(), settle(rows, row, centres, pricing, costs, first, cutoff), best, cutoff);
    count = warp_sum(count);
    if (lane_id() == best % WARP) labels[row] = best, best_costs[row] = fabs(costs[best]), batch.cutoffs[i] = cutoff, batch.counts[i] = count;
}

// Writes each row's other arcs in the order of the centres, from its entry in `starts` on.
// Threads: a warp takes one row.
// Bound by: reading the costs.
extern "C" __global__ void __launch_bounds__(THREADS) list_arcs(Pricing pricing, Batch batch, const u32* labels, const u32* starts, u32* other_centres, double* other_costs) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP, row = batch.first + i;
    if (i >= batch.rows || !batch.counts[i]) return;
    u32 start = starts[i];
    for (u32 first = 0; first < pricing.centres; first += WARP) {
        const u32 centre = min(first + lane_id(), pricing.centres - 1);
        const double cost = batch.costs[i * pricing.centres + centre], pays = payment(pricing, pricing.factors[row], centre, cost);
        const bool is_listed = centre == first + lane_id() && is_other_arc(centre, pays, labels[row], batch.cutoffs[i]);
        const u32 lanes = __ballot_sync(ALL_LANES, is_listed), index = start + __popc(lanes & ((1u << lane_id()) - 1));
        if (is_listed) other_centres[index] = centre, other_costs[index] = cost;
        start += __popc(lanes);
    }
}
