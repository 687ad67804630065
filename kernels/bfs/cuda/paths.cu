// Brandes's dependencies of many sources at once, in rounds. cpu/paths.py says what a visit is and what it computes.
//
// Sources go in groups of 32, one for each lane, and a group is one row of the grid. On the way out, a round visits each
// queued vertex in the lanes whose predecessors are all done. In hops those are the levels of a BFS. `done` changes only
// in launches of its own, so no warp reads a value that another is writing. The way back takes the rounds in reverse.
// The host defines THREADS.

constexpr u32 VISITS = 0, QUEUED = 1, FAILED = 3;  // indices into a group's state. Two queues' sizes take turns

struct Arcs {
    const u64* begin;
    const u64* end;
    const u32* targets;
    const double* lengths;
};

// Every array has one part for each group. Between batches, `done` and `is_queued` are 0.
struct Paths {
    double* values;
    const double* distances;  // of the same sources, unless all is in hops
    double* multiplicities;   // of each lane's source
    u32* done;
    u32* is_queued;
    u32* queue;
    u32* visited;
    u32* lanes;   // of each visit
    u64* bounds;  // the first visit of each round
    u64* state;
    u32 n;
    u32 has_lengths;
};

__device__ __forceinline__ Paths own_group(Paths paths) {
    const u64 group = blockIdx.y, n = paths.n;
    paths.values += group * n * WARP;
    paths.distances += group * n * WARP * paths.has_lengths;
    paths.multiplicities += group * WARP;
    paths.done += group * n;
    paths.is_queued += group * n;
    paths.queue += group * n;
    paths.visited += group * n * WARP;
    paths.lanes += group * n * WARP;
    paths.bounds += group * (n + 2);
    paths.state += group * 4;
    return paths;
}

__device__ __forceinline__ u64 first_warp() { return ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP; }
__device__ __forceinline__ u64 all_warps() { return (u64)gridDim.x * (THREADS / WARP); }
__device__ __forceinline__ u64 cell(u32 v) { return (u64)v * WARP + lane_id(); }
__device__ __forceinline__ bool has_lane(u32 lanes) { return lanes >> lane_id() & 1; }

// Whether an arc lies on a shortest path from this lane's source.
__device__ __forceinline__ bool is_tight(double near, double length, double far) { return near < far && near + length <= far; }

// Makes the visits of round 0: each source in its own lane.
// Threads: a block is one warp and one group.
extern "C" __global__ void __launch_bounds__(WARP) seed_paths(Paths all, const u32* sources, u32 count, const double* multiplicity, double first_count) {
    const Paths paths = own_group(all);
    const u32 size = min(count - blockIdx.y * WARP, WARP), lane = lane_id();
    paths.multiplicities[lane] = 0;
    if (lane < size) {
        const u32 v = sources[blockIdx.y * WARP + lane];
        paths.values[cell(v)] = first_count;
        paths.multiplicities[lane] = multiplicity[v];
        paths.visited[lane] = v;
        paths.lanes[lane] = 1u << lane;
    }
    if (lane < 4) paths.state[lane] = lane == VISITS ? size : 0;
    if (lane == 0) paths.bounds[0] = 0;
}

// Ends a round: marks its visits as done, and queues the vertices that they may have made ready.
// Threads: a warp takes one visit, and a lane every 32nd arc.
// Invariant: a vertex has one visit in a round, and is in the queue at most once. A stale `done` only queues more.
extern "C" __global__ void __launch_bounds__(THREADS) wake(Paths all, Arcs forward, u32 round) {
    const Paths paths = own_group(all);
    const u64 first = paths.bounds[round], last = paths.state[VISITS];
    if (blockIdx.x == 0 && threadIdx.x == 0) {
        paths.bounds[round + 1] = last;
        paths.state[QUEUED + round % 2] = 0;
    }
    for (u64 visit = first + first_warp(); visit < last; visit += all_warps()) {
        const u32 v = paths.visited[visit], lanes = paths.lanes[visit];
        if (lane_id() == 0) paths.done[v] |= lanes;
        for (u64 arc = forward.begin[v], end = forward.end[v]; arc < end; arc += WARP) {
            const bool exists = arc + lane_id() < end;
            const u32 head = exists ? forward.targets[arc + lane_id()] : 0;
            const bool is_new = exists && lanes & ~paths.done[head] && !atomicExch(paths.is_queued + head, 1u);
            warp_append(paths.queue, paths.state + QUEUED + (round + 1) % 2, is_new, head);
        }
    }
}

// Visits the queued vertices, in the lanes that are ready, and counts their paths.
// Threads: a warp takes one vertex. Lane i owns source i, and also loads every 32nd arc.
// Bound by: one 256-byte gather for each arc from a predecessor, and with lengths one more for every arc.
extern "C" __global__ void __launch_bounds__(THREADS) count_paths(Paths all, Arcs backward, u32 round) {
    const Paths paths = own_group(all);
    const u64 size = paths.state[QUEUED + round % 2];
    for (u64 i = first_warp(); i < size; i += all_warps()) {
        const u32 v = paths.queue[i], open = ~paths.done[v];
        const double distance = paths.has_lengths ? paths.distances[cell(v)] : 0;
        double count = 0;
        bool has_predecessor = false, must_wait = false;
        for (u64 first = backward.begin[v], end = backward.end[v]; first < end; first += WARP) {
            const u64 arc = min(first + lane_id(), end - 1);
            const u32 own_tail = backward.targets[arc], own_done = paths.done[own_tail];
            const double own_length = paths.has_lengths ? backward.lengths[arc] : 0;
            u32 arcs = __ballot_sync(ALL_LANES, first + lane_id() < end && (paths.has_lengths || own_done & open));
            for (; arcs; arcs &= arcs - 1) {
                const u32 j = __ffs(arcs) - 1, tail = __shfl_sync(ALL_LANES, own_tail, j);
                const bool is_done = has_lane(__shfl_sync(ALL_LANES, own_done, j));
                const double length = __shfl_sync(ALL_LANES, own_length, j);
                const bool precedes = has_lane(open) && (paths.has_lengths ? is_tight(paths.distances[cell(tail)], length, distance) : is_done);
                if (precedes && is_done) count += paths.values[cell(tail)];
                has_predecessor |= precedes;
                must_wait |= precedes && !is_done;
            }
        }
        const u32 ready = __ballot_sync(ALL_LANES, has_predecessor && !must_wait);
        if (has_lane(ready)) paths.values[cell(v)] = count;
        if (lane_id()) continue;
        paths.is_queued[v] = 0;
        if (!ready) continue;
        const u64 visit = atomicAdd(paths.state + VISITS, (u64)1);
        paths.visited[visit] = v;
        paths.lanes[visit] = ready;
    }
}

// Adds the sum of all lanes' amounts to a score, as a whole number and a fraction in fixed point.
__device__ __forceinline__ void credit(u64* score, double amount, double unit) {
    amount = warp_sum(amount);
    if (lane_id() || !(amount > 0 && amount < 4e18)) return;
    const u64 whole = (u64)amount;
    atomicAdd(score, whole);
    atomicAdd(score + 1, (u64)((amount - (double)whole) * unit));
}

// Takes the visits of one round back, and credits their dependencies to the vertices or the arcs.
// Threads and bound: as in count_paths.
// Invariant: the later rounds are no longer `done`. In hops, a head that is not done is therefore a successor.
extern "C" __global__ void __launch_bounds__(THREADS) add_dependencies(Paths all, Arcs forward, const u32* weight, u32 round, u32 scores_arcs, double unit, u64* sums) {
    const Paths paths = own_group(all);
    const double multiplicity = paths.multiplicities[lane_id()];
    for (u64 visit = paths.bounds[round] + first_warp(), last = paths.bounds[round + 1]; visit < last; visit += all_warps()) {
        const u32 v = paths.visited[visit], lanes = paths.lanes[visit];
        const double distance = paths.has_lengths ? paths.distances[cell(v)] : 0;
        const double count = has_lane(lanes) ? paths.values[cell(v)] : 1;
        double onward = 0;
        for (u64 first = forward.begin[v], end = forward.end[v]; first < end; first += WARP) {
            const u64 arc = min(first + lane_id(), end - 1);
            const u32 own_head = forward.targets[arc], own_lanes = lanes & ~paths.done[own_head];
            const double own_length = paths.has_lengths ? forward.lengths[arc] : 0;
            for (u32 arcs = __ballot_sync(ALL_LANES, first + lane_id() < end && own_lanes); arcs; arcs &= arcs - 1) {
                const u32 j = __ffs(arcs) - 1, head = __shfl_sync(ALL_LANES, own_head, j);
                const double length = __shfl_sync(ALL_LANES, own_length, j);
                const bool is_later = has_lane(__shfl_sync(ALL_LANES, own_lanes, j));
                const bool follows = is_later && (!paths.has_lengths || is_tight(distance, length, paths.distances[cell(head)]));
                const double value = follows ? paths.values[cell(head)] : 0;
                onward += value;
                if (scores_arcs) credit(sums + 2 * (first + j), count * value * multiplicity, unit);
            }
        }
        if (!scores_arcs && round) credit(sums + 2 * (u64)v, count * onward * multiplicity, unit);
        if (!(count > 0 && count <= 1.7976931348623157e308)) paths.state[FAILED] = 1;
        if (has_lane(lanes)) paths.values[cell(v)] = weight[v] / count + onward;
    }
}

// Takes the visits of one round out of `done`.
// Threads: one for each visit.
extern "C" __global__ void __launch_bounds__(THREADS) undo(Paths all, u32 round) {
    const Paths paths = own_group(all);
    const u64 first = paths.bounds[round] + (u64)blockIdx.x * THREADS + threadIdx.x, last = paths.bounds[round + 1];
    for (u64 visit = first; visit < last; visit += (u64)gridDim.x * THREADS) paths.done[paths.visited[visit]] &= ~paths.lanes[visit];
}
