// Rows against a few centres: one step of k-means, and each row's centres under prices.
// The constants below are those of distance/__init__.py and distance/centres.py. In capitals, from the host: LOW_BITS.

constexpr double MARGIN = 1.0 / (1 << 20), SLACK = MARGIN * MARGIN;
constexpr double PRUNE_RATIO = 4 * (1 + 1e-9);
constexpr u32 NO_LABEL = 0xffffffffu;

__device__ __forceinline__ double infinity() { return __longlong_as_double(0x7ff0000000000000); }

// Leaves the least value of the warp, with the lowest index of equals, in every lane.
__device__ __forceinline__ void warp_argmin(double& value, u32& index) {
    for (u32 step = WARP / 2; step; step /= 2) {
        const double other = __shfl_xor_sync(ALL_LANES, value, step);
        const u32 other_index = __shfl_xor_sync(ALL_LANES, index, step);
        if (other < value || (other == value && other_index < index)) value = other, index = other_index;
    }
}

// The two lowest filtered distances of a row, and the centre of the first.
struct Lowest {
    float first;
    float second;
    u32 centre;
};

__device__ __forceinline__ Lowest merge(Lowest a, Lowest b) {
    return {fminf(a.first, b.first), fminf(fmaxf(a.first, b.first), fminf(a.second, b.second)), b.first < a.first ? b.centre : a.centre};
}

// The state of one k-means step on a slab of rows. See `Means` and `Membership` in distance/centres.py.
struct Step {
    const double* weights;
    u32* labels;
    double* distances;
    const double* neighbour_distances;  // from each centre to its nearest `n_neighbours`, squared and ascending
    const i64* neighbours;
    const double* origin;
    i64* sums;  // two words for each centre and column, and one more column for the weights
    u64* changed;
    double row_scale;  // 0 if nothing is summed
    double weight_scale;
    double filter_scale;
    u64 first;  // the slab's first row
    u64 rows;
    u32 centres;
    u32 n_neighbours;
};

// Adds a row to a centre's sums, or takes it off. The sums are integers, so the order of the atomics changes no bit.
__device__ __forceinline__ void add_to_sums(const Points& rows, u64 row, const Step& s, u32 centre, i64 sign) {
    const u64 stride = rows.width + 1;
    const double factor = s.weights[row] * s.row_scale;
    for (u64 column = lane_id(); column < stride; column += WARP) {
        const double value = column == rows.width ? __dmul_rn(s.weights[row], s.weight_scale)
                                                  : __dmul_rn(number_at(rows, row * rows.width + column) - s.origin[column], factor);
        const i64 high = (i64)value;
        atomicAdd((u64*)s.sums + centre * stride + column, (u64)(sign * high));
        atomicAdd((u64*)s.sums + ((u64)s.centres + centre) * stride + column, (u64)(sign * (i64)((value - high) * (1ull << LOW_BITS))));
    }
}

// One step of k-means, with distance, argmin and sum fused. The tile finds each row's two lowest bounds. Unless the
// second rules the other centres out, exact distances decide: among the neighbours of the first centre if the triangle
// inequality shows those to be enough, and else among all.
// Threads: a block takes TILE rows against all centres. Then a warp takes one row at a time, and a team one distance.
// Bound by: the tile's multiply-adds.
extern "C" __global__ void __launch_bounds__(THREADS, 1) assign(Panels a, Panels b, float error_bias, Points rows, Points centres, Step s) {
    if (METRIC != SQEUCLIDEAN) return;  // k-means has no other, so other programs need not compile the tile
    __shared__ Lowest lowest[2][TILE];
    const float far = __uint_as_float(0x7f800000u);
    Lowest own = {far, far, 0};
    tile_product(a, blockIdx.x, b, 0, (s.centres + TILE - 1) / TILE, error_bias, [&](u64 panel, float (&sums)[OWNED][OWNED]) {
        const u32 left = (u32)panel * TILE + b_owner() * OWNED;
#pragma unroll
        for (u32 i = 0; i < OWNED; ++i) {
            Lowest row = {far, far, 0};
#pragma unroll
            for (u32 j = 0; j < OWNED; ++j) row = merge(row, {left + j < s.centres ? sums[i][j] : far, far, left + j});
#pragma unroll
            for (u32 step = 4; step; step /= 2)
                row = merge(row, {__shfl_xor_sync(ALL_LANES, row.first, step), __shfl_xor_sync(ALL_LANES, row.second, step), __shfl_xor_sync(ALL_LANES, row.centre, step)});
            if (lane_id() % OWNED == i) own = merge(own, row);
        }
    });
    lowest[threadIdx.x / WARP % 2][a_owner() * OWNED + lane_id() % OWNED] = own;
    __syncthreads();

    const u32 teams = WARP / rows.team, team = lane_id() / rows.team;
    u32 changed = 0;
    for (u32 top = threadIdx.x / WARP * (TILE * WARP / THREADS), end = top + TILE * WARP / THREADS; top < end; top += teams) {
        const u64 base = (u64)blockIdx.x * TILE;
        const u32 slot = min(top + team, end - 1);
        const Lowest guess = merge(lowest[0][slot], lowest[1][slot]);
        const u32 label = top + team < end && base + slot < s.rows ? s.labels[s.first + base + slot] : NO_LABEL;  // one wait for all teams
        const double guessed = exact_distance(rows, s.first + min(base + slot, s.rows - 1), centres, guess.centre);
        for (u32 t = 0; t < teams && top + t < end && base + top + t < s.rows; ++t) {
            const u64 row = s.first + base + top + t;
            double least = __shfl_sync(ALL_LANES, guessed, t * rows.team);
            u32 best = __shfl_sync(ALL_LANES, guess.centre, t * rows.team);
            if (__shfl_sync(ALL_LANES, guess.second, t * rows.team) < least * s.filter_scale * (1 + MARGIN) + SLACK) {
                const u64 list = (u64)best * s.n_neighbours;
                const bool listed = s.neighbour_distances[list + s.n_neighbours - 1] > least * PRUNE_RATIO;
                const u32 count = listed ? s.n_neighbours : s.centres;
                for (u32 done = 0; done < count; done += teams) {
                    const u32 index = min(done + team, count - 1);
                    const u32 other = listed ? (u32)s.neighbours[list + index] : index;
                    const double to_other = exact_distance(rows, row, centres, other);
                    if (to_other < least || (to_other == least && other < best)) least = to_other, best = other;
                }
                warp_argmin(least, best);
            }
            const u32 before = __shfl_sync(ALL_LANES, label, t * rows.team);
            __syncwarp();
            if (lane_id() == 0) s.labels[row] = best, s.distances[row] = least;
            if (before == best) continue;
            ++changed;
            if (s.row_scale == 0) continue;
            if (before != NO_LABEL) add_to_sums(rows, row, s, before, -1);
            add_to_sums(rows, row, s, best, 1);
        }
    }
    if (lane_id() == 0 && changed) atomicAdd(s.changed, (u64)changed);
}

// Turns each cluster's sums into its mean, and notes its squared move: infinite if the cluster is empty. The scales are
// powers of two, so a fused multiply-add changes no bit of a mean.
// Threads: a warp takes one centre, and a lane every 32nd column.
// Bound by: one read of the sums.
extern "C" __global__ void __launch_bounds__(THREADS) move_centres(const i64* sums, double row_scale, double weight_scale, const double* origin,
                                                                   const double* previous, u64 centres, u64 width, double* means, double* moves) {
    const u64 centre = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (centre >= centres) return;
    const i64* high = sums + centre * (width + 1);
    const i64* low = high + centres * (width + 1);
    auto total = [&](u64 column) { return (double)high[column] + (double)low[column] / (1ull << LOW_BITS); };
    const double weight = total(width) / weight_scale;
    double move = 0;
    for (u64 column = lane_id(); column < width && weight > 0; column += WARP) {
        const double mean = origin[column] + total(column) / row_scale / weight;
        const double gap = mean - previous[centre * width + column];
        means[centre * width + column] = mean;
        move += gap * gap;
    }
    move = warp_sum(move);
    if (lane_id() == 0) moves[centre] = weight > 0 ? move : infinity();
}

// Adds all moves into the first. The order is fixed, so that every rank stops after the same step.
// Threads: a single warp.
extern "C" __global__ void __launch_bounds__(WARP) add_moves(double* moves, u64 centres) {
    double sum = 0;
    for (u64 centre = lane_id(); centre < centres; centre += WARP) sum += moves[centre];
    sum = warp_sum(sum);
    if (lane_id() == 0) moves[0] = sum;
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
