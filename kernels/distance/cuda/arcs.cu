// Each row's best centre under prices, and the others that come close.

// Leaves the least value of the warp, with the lowest index of equals, in every lane.
__device__ __forceinline__ void warp_argmin(double& value, u32& index) {
    for (u32 step = WARP / 2; step; step /= 2) {
        const double other = __shfl_xor_sync(ALL_LANES, value, step);
        const u32 other_index = __shfl_xor_sync(ALL_LANES, index, step);
        if (other < value || (other == value && other_index < index)) value = other, index = other_index;
    }
}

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

// See `AssignmentArcs` in distance/centres.py. The other arcs come in any order.
struct AssignmentArcs {
    u32* labels;
    double* costs;
    u32* other_rows;
    u32* other_centres;
    double* other_costs;
    u64* size;  // the number of other arcs, including those that did not fit
    u64 capacity;
};

// Finds each row's best centre, and then lists the others within the slack and the ranks, in any order.
// Threads: a warp takes one row, and a team one centre at a time.
// Bound by: two exact distances for each pair, or one more than the ranks.
extern "C" __global__ void __launch_bounds__(THREADS, 2) find_arcs(Points rows, u64 first, u64 last, Points centres, Pricing pricing, AssignmentArcs out) {
    const u64 row = first + ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (row >= last) return;
    const u32 teams = WARP / rows.team, team = lane_id() / rows.team;
    const u32 listing = pricing.ranks ? (u32)pricing.ranks : 1;  // the last pass; each before it finds the next higher payment
    double least = infinity(), highest = -infinity();
    u32 best = 0;
    for (u32 pass = 0; pass <= listing; ++pass) {
        double next = infinity();
        u32 next_centre = 0;
        for (u32 done = 0; done < pricing.centres; done += teams) {
            const u32 centre = min(done + team, pricing.centres - 1);
            const double distance = exact_distance(rows, row, centres, pricing.indices[centre]);
            const double cost = pricing.squared ? distance * distance : distance;
            const double pays = cost > pricing.limit ? infinity() : __dmul_rn(cost, pricing.factors[row]) + pricing.prices[centre];
            if (pass < listing) {
                if (highest < pays && pays < next) next = pays, next_centre = centre;
                continue;
            }
            const bool writes = done + team < pricing.centres && lane_id() % rows.team == 0;
            const bool close = writes && centre != best && pays <= least + pricing.slack && pays < infinity() && (!pricing.ranks || pays <= highest);
            if (writes && centre == best) out.labels[row] = best, out.costs[row] = cost;
            if (!__any_sync(ALL_LANES, close)) continue;
            const u64 index = warp_reserve(out.size, close);
            if (close && index < out.capacity) out.other_rows[index] = (u32)row, out.other_centres[index] = centre, out.other_costs[index] = cost;
        }
        if (pass == listing) break;
        warp_argmin(next, next_centre);
        highest = next;
        if (!pass) least = next, best = next_centre;
    }
}
