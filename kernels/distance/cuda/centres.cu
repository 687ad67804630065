// One step of k-means: the filter leaves a few candidates for each row, exact distances decide, and the centres move.
// A row skips the filter while a bound shows that no other centre can have come nearer than its own (Hamerly, SDM 2010).
// NO_LABEL is that of distance/centres.py. In capitals, from the host: LOW_BITS, SHARES and KEPT.

constexpr u32 NO_LABEL = 0xffffffffu;

// What the filter leaves of a slab of rows. The centres fall into SHARES *shares*, one for each thread that owns the
// row in the tile, and the row keeps the KEPT lowest keys of each. A *key* is a filtered distance whose last bits give
// way to the centre's index within its share. Keys compare as signed integers, which order floats from 0 up.
struct Shortlists {
    u32* keys;   // by rank, share and row
    u64 stride;  // the number of rows, in whole panels
    u32 index_mask;
    u32 centres;
};

constexpr int NO_KEY = 0x7fffffff;
static_assert(SHARES == TILE / OWNED && KEPT * SHARES <= 64, "a row's keys are the bits of one word");

// An index past the last centre stands for that centre.
__device__ __forceinline__ u32 centre_at(const Shortlists& lists, u32 share, u32 index) {
    return min(index / OWNED * TILE + share * OWNED + index % OWNED, lists.centres - 1);
}

// Fills the shortlists.
// Threads: a block takes TILE rows against all centres. No thread needs another's keys.
// Bound by: the tile's multiply-adds; the epilogue adds six operations for each pair.
extern "C" __global__ void __launch_bounds__(THREADS, FP16 ? 2 : 1) shortlist(Panels a, Panels b, float error_bias, Shortlists out) {
    int lowest[KEPT][OWNED];
#pragma unroll
    for (u32 i = 0; i < KEPT * OWNED; ++i) lowest[i / OWNED][i % OWNED] = NO_KEY;
    tile_product(a, blockIdx.x, b, 0, (out.centres + TILE - 1) / TILE, FP16 ? 1.0f : error_bias, [&](u64 panel, float (&sums)[OWNED][OWNED]) {
#pragma unroll
        for (u32 j = 0; j < OWNED; ++j) {
            const u32 index = (u32)panel * TILE + b_owner() * OWNED + j < out.centres ? (u32)panel * OWNED + j : NO_KEY;
#pragma unroll
            for (u32 i = 0; i < OWNED; ++i) {
                int key = (__float_as_uint(sums[i][j]) & ~out.index_mask) | index;
#pragma unroll
                for (u32 rank = 0; rank < KEPT; ++rank) {
                    const int higher = max(lowest[rank][i], key);
                    lowest[rank][i] = min(lowest[rank][i], key);
                    key = higher;
                }
            }
        }
    });
#pragma unroll
    for (u32 rank = 0; rank < KEPT; ++rank) {
        const int* keys = lowest[rank];
        uint4* to = (uint4*)(out.keys + (rank * SHARES + b_owner()) * out.stride + (u64)blockIdx.x * TILE + a_owner() * OWNED);
        to[0] = uint4{(u32)keys[0], (u32)keys[1], (u32)keys[2], (u32)keys[3]};
        to[1] = uint4{(u32)keys[4], (u32)keys[5], (u32)keys[6], (u32)keys[7]};
    }
}

// What rows carry from step to step: every centre but `label` is at least `distance` away. That is not squared.
struct Bounds {
    double* distance;
    u32* label;
    u64 rows;  // 0 if there is no memory for them
};

// The state of one k-means step on a slab of rows. See `Means` and `Membership` in distance/centres.py.
struct Step {
    const double* weights;
    u32* labels;
    double* distances;
    const double* origin;
    i64* sums;  // two words for each centre and column, and one more column for the weights
    u64* changed;
    double row_scale;  // 0 if nothing is summed
    double weight_scale;
    double filter_scale;
    const i64* indices;  // of the slab's rows
    u64 rows;
    u32 centres;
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

struct Nearest {
    u32 centre;  // the lowest of equals
    double distance;
    double second;  // at most the distance to any other centre
};

// Returns the nearest centre of row `i` of the slab, in every lane of a team.
//
// The exact distance to the centre with the lowest key rules out all keys above it, and mostly no other is left. Those
// that are left get exact distances too. A share's last key also speaks for the centres that were not kept, so if that
// one is left, the whole share is searched.
__device__ __forceinline__ Nearest nearest_centre(const Points& rows, u64 i, const Points& centres, const Shortlists& lists, const Step& s) {
    const u64 row = s.indices[i];
    const u32 member = lane_id() & (rows.team - 1);
    auto key_at = [&](u32 slot) { return (int)lists.keys[slot * lists.stride + i]; };
    i64 lowest = (i64)NO_KEY * SHARES;  // a key, and then its share
    for (u32 share = member; share < SHARES; share += rows.team) lowest = min(lowest, (i64)key_at(share) * SHARES + share);
    for (u32 step = rows.team / 2; step; step /= 2) lowest = min(lowest, __shfl_xor_sync(ALL_LANES, lowest, step));
    const u32 first_share = (u64)lowest % SHARES;
    u32 best = centre_at(lists, first_share, (u64)lowest / SHARES & lists.index_mask);
    double least = exact_distance(rows, row, centres, best);

    const int cutoff = __float_as_uint((float)(least * s.filter_scale * (1 + MARGIN) + SLACK)) | lists.index_mask;
    u64 left = 0;  // a bit for each slot
    int ruled_out = __float_as_uint(3e38f);  // the lowest such key
    for (u32 slot = member; slot < KEPT * SHARES; slot += rows.team) {
        const int key = key_at(slot);
        left |= (u64)(slot != first_share && key <= cutoff) << slot;
        if (key > cutoff) ruled_out = min(ruled_out, key);
    }
    for (u32 step = rows.team / 2; step; step /= 2) {
        left |= __shfl_xor_sync(ALL_LANES, left, step);
        ruled_out = min(ruled_out, __shfl_xor_sync(ALL_LANES, ruled_out, step));
    }
    double second = fmax(__uint_as_float(ruled_out & ~lists.index_mask) * (1 - MARGIN) - SLACK, 0.0) / s.filter_scale;

    u32 searched = 0;  // of a whole share
    while (__any_sync(ALL_LANES, left != 0)) {  // a team that is done repeats its best centre
        u32 centre = best;
        if (left) {
            const u32 slot = __popcll(~left & (left - 1));
            const bool is_whole = slot >= (KEPT - 1) * SHARES;
            centre = centre_at(lists, slot % SHARES, is_whole ? searched : key_at(slot) & lists.index_mask);
            searched = is_whole && centre_at(lists, slot % SHARES, searched + 1) > centre ? searched + 1 : 0;
            if (!searched) left &= left - 1;
        }
        const double distance = exact_distance(rows, row, centres, centre);
        if (centre != best) second = fmin(second, fmax(distance, least));
        if (distance < least || (distance == least && centre < best)) least = distance, best = centre;
    }
    return {best, least, second};
}

// Labels the rows of a slab from their shortlists, and moves those that change centre between the sums.
// Threads: a team takes one row. Then the warp adds up its rows that changed, one at a time.
// Bound by: reading each row, and its centre from cache.
extern "C" __global__ void __launch_bounds__(THREADS, 4) assign(Points rows, Points centres, Shortlists lists, Bounds bounds, Step s) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / rows.team;
    if (!__any_sync(ALL_LANES, i < s.rows)) return;
    const auto [best, least, second] = nearest_centre(rows, min(i, s.rows - 1), centres, lists, s);
    const u64 row = s.indices[min(i, s.rows - 1)];
    u32 before = best;
    if (i < s.rows && lane_id() % rows.team == 0) {
        before = s.labels[row];
        s.labels[row] = best, s.distances[row] = least;
        if (bounds.rows) bounds.label[row] = best, bounds.distance[row] = sqrt(second);
    }
    u32 changed = __ballot_sync(ALL_LANES, before != best);
    if (lane_id() == 0 && changed) atomicAdd(s.changed, (u64)__popc(changed));
    for (; changed && s.row_scale != 0; changed &= changed - 1) {
        const u32 lane = __ffs(changed) - 1;
        const u64 moved = __shfl_sync(ALL_LANES, row, lane);
        const u32 from = __shfl_sync(ALL_LANES, before, lane), to = __shfl_sync(ALL_LANES, best, lane);
        if (from != NO_LABEL) add_to_sums(rows, moved, s, from, -1);
        add_to_sums(rows, moved, s, to, 1);
    }
}

// Raises `largest` to the square of each centre's move. As bits, doubles from 0 up compare as integers do.
// Threads: a team takes one centre.
extern "C" __global__ void __launch_bounds__(THREADS) largest_move(Points centres, Points previous, u64 count, u64* largest) {
    const u64 centre = min(((u64)blockIdx.x * THREADS + threadIdx.x) / centres.team, count - 1);
    const double move = warp_max(exact_distance(centres, centre, previous, centre));
    if (lane_id() == 0) atomicMax(largest, (u64)__double_as_longlong(move));
}

// Lowers each row's bound by the largest move, finds its distance to its own centre, and queues it unless that is less.
// `totals` has the result of `largest_move`, and then the size of the queue. The queue's order changes no result.
// Threads: a team takes one row.
// Bound by: reading each row, and its centre from cache.
extern "C" __global__ void __launch_bounds__(THREADS, 4) queue_doubts(Points rows, Points centres, Bounds bounds, const u32* labels, double* distances, u64* totals, i64* queue) {
    constexpr double UNDERFLOW = 1e-150;  // the squares of shorter lengths lose bits
    __shared__ u64 first_slots[THREADS / WARP];
    const u64 wanted = ((u64)blockIdx.x * THREADS + threadIdx.x) / rows.team, row = min(wanted, bounds.rows - 1);
    const u32 label = bounds.label[row];
    const double own = exact_distance(rows, row, centres, label);
    bool is_in_doubt = false;
    if (wanted < bounds.rows && lane_id() % rows.team == 0) {
        const double others = bounds.distance[row] * (1 - MARGIN) - sqrt(__longlong_as_double(totals[0])) * (1 + MARGIN) - UNDERFLOW;
        is_in_doubt = labels[row] != label || !(sqrt(own) * (1 + MARGIN) < others);
        bounds.distance[row] = others, distances[row] = own;
    }
    // One atomic for the block: those of all warps on one address would take longer than the reading.
    const u32 lanes = __ballot_sync(ALL_LANES, is_in_doubt);
    if (lane_id() == 0) first_slots[threadIdx.x / WARP] = __popc(lanes);
    __syncthreads();
    if (threadIdx.x < WARP) {
        const u64 first = warp_reserve(totals + 1, lane_id() < THREADS / WARP ? (u32)first_slots[lane_id()] : 0);
        if (lane_id() < THREADS / WARP) first_slots[lane_id()] = first;
    }
    __syncthreads();
    if (is_in_doubt) queue[first_slots[threadIdx.x / WARP] + __popc(lanes & ((1u << lane_id()) - 1))] = row;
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
