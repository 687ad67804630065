// Gains from sparse lists, and lazy greedy steps on them (Minoux 1978).
// A candidate's list has entries (item, value), and each adds to its gain something that depends on the item's state.
// `Kind`, in ../__init__.py, says what.
// The host defines the kinds, THREADS, BLOCK_THREADS and MAX_READS.

// The leading candidates, in ascending order. A slot is an index into these arrays, and a score is gain / divisor.
struct CandidatePool {
    const u32* candidates;
    double* gains;
    const double* divisors;
    const double* costs;
    const u32* groups;
    u32* quotas_left;    // for each group
    double* scores;      // upper bounds; CLOSED once a candidate may not be picked
    u32* exact_in_step;  // the step, from 1, in which the score was made exact
    u32 size;
};

constexpr double CLOSED = -1;  // a list's gain is never negative

// What an entry adds to its list's gain. For a concave g, g(s + value) - g(s) is rearranged so that it does not cancel.
__device__ __forceinline__ double entry_gain(const GainLists& lists, u64 entry, u32 item) {
    const double s = lists.state[item];
    if (lists.kind == COVER) return s;
    const double value = lists.values[entry];
    if (lists.kind == BITS) return __popcll(__double_as_longlong(s) & __double_as_longlong(value));
    if (lists.kind <= SHRINKING) return fmax(s - value, 0.0);  // NEAREST too
    if (lists.kind == SQRT) return lists.weights[item] * (value / (sqrt(s + value) + sqrt(s)));
    return lists.weights[item] * (lists.kind == LOG ? log1p(value / (1 + s)) : value / ((1 + s) * (1 + s + value)));
}

// Changes the state as a pick does. No list has an item twice, so no two threads write the same state.
__device__ __forceinline__ void add_entry(const GainLists& lists, u64 entry) {
    double& s = lists.state[lists.items[entry]];
    if (lists.kind == COVER) s = 0;
    else if (lists.kind == BITS) s = __longlong_as_double(__double_as_longlong(s) & ~__double_as_longlong(lists.values[entry]));
    else s = lists.kind <= SHRINKING ? fmin(s, lists.values[entry]) : s + lists.values[entry];
}

// Returns a candidate's gain in every lane of the warp that reads its list. A SHRINKING list is compacted on the way.
__device__ __forceinline__ double gain_of(const GainLists& lists, u64 candidate) {
    const u64 begin = lists.begin[candidate], end = lists.end[candidate];
    double gain = 0;
    if (lists.kind != SHRINKING) {
        for (u64 entry = begin + lane_id(); entry < end; entry += WARP) gain += entry_gain(lists, entry, lists.items[entry]);
        return warp_sum(gain);
    }
    u64 kept = begin;
    for (u64 first = begin; first < end; first += WARP) {
        const u64 entry = min(first + lane_id(), end - 1);
        const u32 item = lists.items[entry];
        const double value = lists.values[entry], drop = first + lane_id() < end ? lists.state[item] - value : 0;
        __syncwarp();  // every lane has read its entry before any is overwritten
        const u32 lanes = __ballot_sync(ALL_LANES, drop > 0);
        const u64 index = kept + __popc(lanes & ((1u << lane_id()) - 1));
        if (drop > 0) gain += drop;
        if (drop > 0 && index != entry) lists.items[index] = item, lists.values[index] = value;
        kept += __popc(lanes);
    }
    if (lane_id() == 0 && kept != end) lists.end[candidate] = kept;
    __syncwarp();
    return warp_sum(gain);
}

enum Combine { SUM, MAX };

// Combines one value from each warp of a block of BLOCK_THREADS, in a fixed order.
__device__ __forceinline__ double across_warps(double value, Combine combine) {
    __shared__ double values[BLOCK_THREADS / WARP];
    if (lane_id() == 0) values[threadIdx.x / WARP] = value;
    __syncthreads();
    value = values[0];
    for (u32 warp = 1; warp < BLOCK_THREADS / WARP; ++warp) value = combine == SUM ? value + values[warp] : fmax(value, values[warp]);
    __syncthreads();
    return value;
}

// The gain of each candidate.
// Threads: a warp takes one candidate.
// Bound by: one gather from the state for each entry.
extern "C" __global__ void __launch_bounds__(THREADS) list_gains(GainLists lists, const i64* candidates, u64 count, double* out) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= count) return;
    const double gain = gain_of(lists, candidates[i]);
    if (lane_id() == 0) out[i] = gain;
}

// Applies picks to the state, and writes the gain of each.
// Threads: one block takes the picks in turn, a thread for each entry.
// Invariant: the barrier in across_warps completes one pick before the next is read.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) add_picks(GainLists lists, const i64* picks, u64 count, double* out) {
    for (u64 i = 0; i < count; ++i) {
        double gain = 0;
        for (u64 entry = lists.begin[picks[i]] + threadIdx.x; entry < lists.end[picks[i]]; entry += BLOCK_THREADS) {
            gain += entry_gain(lists, entry, lists.items[entry]);
            add_entry(lists, entry);
        }
        gain = across_warps(warp_sum(gain), SUM);
        if (threadIdx.x == 0) out[i] = gain;
    }
}

// Copies each candidate's list to its new start in `to`.
// Threads: a warp takes one list.
// Invariant: `to` shares begin and end with `lists`, so a list's bounds change only after it is copied.
extern "C" __global__ void __launch_bounds__(THREADS) move(GainLists lists, const i64* candidates, const i64* starts, u64 count, GainLists to) {
    const u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (i >= count) return;
    const u64 candidate = candidates[i], begin = lists.begin[candidate], length = lists.end[candidate] - begin;
    for (u64 entry = lane_id(); entry < length; entry += WARP) {
        to.items[starts[i] + entry] = lists.items[begin + entry];
        to.values[starts[i] + entry] = lists.values[begin + entry];
    }
    __syncwarp();
    if (lane_id() == 0) to.begin[candidate] = starts[i], to.end[candidate] = starts[i] + length;
}

// Makes a score exact, returns it in every lane, and counts the entries in `reads`.
// A slot is only ever touched by one warp between two barriers.
__device__ __forceinline__ double refresh_score(const GainLists& lists, const CandidatePool& pool, u32 slot, u32 step, double& reads) {
    if (pool.exact_in_step[slot] == step) return pool.scores[slot];
    const u32 candidate = pool.candidates[slot];
    reads += lists.end[candidate] - lists.begin[candidate] + WARP;
    const double gain = gain_of(lists, candidate), score = gain / pool.divisors[slot];
    __syncwarp();
    if (lane_id() == 0) {
        pool.gains[slot] = gain;
        pool.scores[slot] = score;
        pool.exact_in_step[slot] = step;
    }
    __syncwarp();
    return score;
}

// Lazy greedy steps, for as long as no candidate outside the pool could win.
// The arguments from `steps` to `first_outside` are StepLimits: no candidate outside scores above `floor`, and
// `first_outside` is the lowest that may tie with it. Scores within the fraction `tie` of the best are a tie.
// Writes the picks' slots to `picks`, and their number to picks[pool.size].
// Threads: one block, so that a step needs no launch. Thread t owns the slots t, t + BLOCK_THREADS, ..., and its warp
// reads their lists.
// Invariant: every open slot's score is at least its true score.
// Bound by: the latency of three or four list reads in each step.
extern "C" __global__ void __launch_bounds__(BLOCK_THREADS) greedy_steps(GainLists lists, CandidatePool pool, u32 steps, double tie, double spent, double budget, double floor, u32 first_outside, i64* picks) {
    const u32 warp_first = threadIdx.x - lane_id();  // the warp's first slot
    auto own_score = [&](u32 first) { return first + lane_id() < pool.size ? pool.scores[first + lane_id()] : CLOSED; };
    for (u32 slot = threadIdx.x; slot < pool.size; slot += BLOCK_THREADS) {
        pool.scores[slot] = pool.gains[slot] / pool.divisors[slot];
        pool.exact_in_step[slot] = 0;
    }
    double reads = 0;
    u32 taken = 0;
    for (; taken < steps; ++taken) {
        // Find the best score. Each warp first refreshes its own leader; the best of those rules out most other slots.
        double top = CLOSED, best = CLOSED;
        u32 lead = 0;
        for (u32 first = warp_first; first < pool.size; first += BLOCK_THREADS)
            if (own_score(first) > top) {
                top = own_score(first);
                lead = first + lane_id();
            }
        const double warp_top = warp_max(top);
        lead = __shfl_sync(ALL_LANES, lead, __ffs(__ballot_sync(ALL_LANES, top == warp_top)) - 1);
        __syncwarp();
        if (warp_top != CLOSED) best = refresh_score(lists, pool, lead, taken + 1, reads);
        best = across_warps(best, MAX);
        for (u32 first = warp_first; first < pool.size; first += BLOCK_THREADS) {
            for (u32 lanes; (lanes = __ballot_sync(ALL_LANES, own_score(first) > best && own_score(first) >= floor));)
                best = fmax(best, refresh_score(lists, pool, first + __ffs(lanes) - 1, taken + 1, reads));
        }
        best = across_warps(best, MAX);
        if (best == CLOSED || best < floor) break;

        // Find the first slot that ties with it. A candidate outside the pool might come before that one.
        const double tying = best - tie * best;
        u32 winner = pool.size;
        for (u32 first = warp_first; first < winner; first += BLOCK_THREADS) {
            for (u32 lanes; winner == pool.size && (lanes = __ballot_sync(ALL_LANES, own_score(first) >= tying));) {
                const u32 slot = first + __ffs(lanes) - 1;
                if (refresh_score(lists, pool, slot, taken + 1, reads) >= tying) winner = slot;
            }
        }
        winner = (u32)-across_warps(-(double)winner, MAX);  // the lowest
        const u32 pick = pool.candidates[winner];
        if (tying <= floor && pick > first_outside) break;

        // Apply the pick, and close the slots that the quotas or the budget now rule out.
        for (u64 entry = lists.begin[pick] + threadIdx.x; entry < lists.end[pick]; entry += BLOCK_THREADS) add_entry(lists, entry);
        spent += pool.costs[winner];
        if (threadIdx.x == 0) {
            picks[taken] = winner;
            --pool.quotas_left[pool.groups[winner]];
        }
        if (across_warps(reads, SUM) > MAX_READS) steps = taken + 1;  // return, for progress and Ctrl-C
        const bool full = !pool.quotas_left[pool.groups[winner]];
        for (u32 slot = threadIdx.x; slot < pool.size; slot += BLOCK_THREADS) {
            if (slot == winner || (full && pool.groups[slot] == pool.groups[winner]) || spent + pool.costs[slot] > budget)
                pool.scores[slot] = CLOSED;
        }
    }
    if (threadIdx.x == 0) picks[pool.size] = taken;
}
