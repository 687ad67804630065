// Shortest paths from many sources at once, by correcting labels, near ones first (after Davidson et al., IPDPS 2014).
//
// Sources go in groups of 32, one for each lane, so a vertex's distances are one coalesced access. A group is one row of
// the grid. Distances are the bits of doubles that are not negative, which order as integers do.
// A vertex whose distances fell waits in a queue, with the least of those as its key. A round relaxes the arcs of the
// vertices whose keys lie within `window` of the queue's least, and moves the others to the next round's queue.
// A distance that falls while it is being read puts its vertex in the next queue, so nothing is lost.
// The host defines THREADS and SUM_THREADS.

constexpr u64 UNREACHED = 0x7ff0000000000000;  // infinity
constexpr u32 IN_FLIGHT = 4;  // loads of distances that a warp issues before it waits for one
constexpr u32 SUMMED_AT_ONCE = 8;  // likewise, for a thread of sum_levels

struct Arcs {
    const u64* begin;
    const u64* end;
    const u32* targets;
    const double* lengths;
    u64 too_far;  // the bits of the least distance beyond the cutoff
};

// Every array has one part for each group. Between batches, all distances and keys are UNREACHED.
struct Batch {
    u64* distances;
    u64* keys;    // for two queues: of each vertex, or UNREACHED if it is not in that queue
    u32* queues;  // two
    u64* state;   // for three rounds, which are read, filled and cleared in turn: the queue's size, and its least key
    u32 n;
};

// Points every array at the part of one group.
__device__ __forceinline__ Batch own_group(Batch batch, u64 group) {
    batch.distances += group * batch.n * WARP;
    batch.keys += group * batch.n * 2;
    batch.queues += group * batch.n * 2;
    batch.state += group * 6;
    return batch;
}

__device__ __forceinline__ u64 warp_min(u64 value) { return ~warp_max(~value); }

// Each lane puts a vertex in the queue of `round`, unless its key is UNREACHED.
__device__ __forceinline__ void enqueue(const Batch& batch, u32 round, u32 v, u64 key) {
    const u64 half = (u64)(round % 2) * batch.n;
    warp_append(batch.queues + half, batch.state + round % 3 * 2, key != UNREACHED && atomicMin(batch.keys + half + v, key) == UNREACHED, v);
}

// Resets the state, and queues each source at distance 0 for round 0.
// Threads: a block is one warp and one group.
extern "C" __global__ void __launch_bounds__(WARP) seed(Batch batches, const u32* sources, u32 count) {
    const Batch batch = own_group(batches, blockIdx.y);
    const u32 source = blockIdx.y * WARP + lane_id();
    const u32 v = sources[min(source, count - 1)];
    if (lane_id() < 6) batch.state[lane_id()] = lane_id() % 2 && lane_id() > 1 ? UNREACHED : 0;
    __syncwarp();
    if (source < count) batch.distances[(u64)v * WARP + lane_id()] = 0;
    enqueue(batch, 0, v, source < count ? 0 : UNREACHED);
}

// One round: relaxes the arcs of the near vertices in the queue, and fills the next round's queue.
// Threads: a warp takes one queued vertex. Lane i owns source i; it also loads every 32nd arc, and queues its head.
// Invariant: a vertex is in a queue at most once, exactly while its key there is not UNREACHED.
// Bound by: one 256-byte gather for each arc.
extern "C" __global__ void __launch_bounds__(THREADS) relax(Batch batches, Arcs arcs, u32 round, double window) {
    const Batch batch = own_group(batches, blockIdx.y);
    const u64 half = (u64)(round % 2) * batch.n;
    const u64 size = batch.state[round % 3 * 2];
    const double near = __longlong_as_double(batch.state[round % 3 * 2 + 1]) + window;
    if (blockIdx.x == 0 && threadIdx.x < 2) batch.state[(round + 2) % 3 * 2 + threadIdx.x] = threadIdx.x ? UNREACHED : 0;
    u64 least = UNREACHED;
    for (u64 i = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP; i < size; i += (u64)gridDim.x * (THREADS / WARP)) {
        const u32 v = batch.queues[half + i];
        const u64 key = batch.keys[half + v];
        __syncwarp();
        if (lane_id() == 0) batch.keys[half + v] = UNREACHED;
        if (__longlong_as_double(key) > near) {
            enqueue(batch, round + 1, v, lane_id() ? UNREACHED : key);
            least = min(least, key);
            continue;
        }
        const double distance = __longlong_as_double(batch.distances[(u64)v * WARP + lane_id()]);
        for (u64 first = arcs.begin[v], end = arcs.end[v]; first < end; first += WARP) {
            const u32 count = (u32)min(end - first, (u64)WARP);
            const u32 own_target = arcs.targets[first + min(lane_id(), count - 1)];
            const double own_length = arcs.lengths[first + min(lane_id(), count - 1)];
            u64 own_key = UNREACHED;
            for (u32 arc = 0; arc < count; arc += IN_FLIGHT) {
                u64 *addresses[IN_FLIGHT], before[IN_FLIGHT];
#pragma unroll
                for (u32 j = 0; j < IN_FLIGHT; ++j) {
                    addresses[j] = batch.distances + (u64)__shfl_sync(ALL_LANES, own_target, arc + j) * WARP + lane_id();
                    before[j] = arc + j < count ? min(*addresses[j], arcs.too_far) : 0;
                }
#pragma unroll
                for (u32 j = 0; j < IN_FLIGHT; ++j) {
                    const u64 after = __double_as_longlong(distance + __shfl_sync(ALL_LANES, own_length, arc + j));
                    if (!__any_sync(ALL_LANES, after < before[j])) continue;
                    if (after < before[j]) atomicMin(addresses[j], after);
                    const u64 lowest = warp_min(after < before[j] ? after : UNREACHED);
                    if (lane_id() == arc + j) own_key = lowest;
                    least = min(least, lowest);
                }
            }
            enqueue(batch, round + 1, own_target, own_key);
        }
    }
    if (lane_id() == 0 && least != UNREACHED) atomicMin(batch.state + (round + 1) % 3 * 2 + 1, least);
}

// Knuth's two-sum: `lost` gathers what rounding takes from `sum`.
__device__ __forceinline__ void add(double& sum, double& lost, double term) {
    const double next = sum + term, part = next - sum;
    lost += (sum - (next - part)) + (term - part);
    sum = next;
}

// Sums each source's distances, and wipes them. `sums` has three rows of all the groups' sources.
// Threads: a block takes one group, and its warps stride over the vertices; lane i owns source i.
// Bound by: the latency of one multiprocessor's loads, and so several are in flight.
extern "C" __global__ void __launch_bounds__(SUM_THREADS) sum_levels(Batch batches, double* sums) {
    __shared__ double partial_sums[SUM_THREADS / WARP][5][WARP];
    const Batch batch = own_group(batches, blockIdx.y);
    const u32 warp = threadIdx.x / WARP;
    double reached = 0, total = 0, total_lost = 0, harmonic = 0, harmonic_lost = 0;
    const u64 size = (u64)batch.n * WARP;
    for (u64 first = threadIdx.x; first < size; first += SUMMED_AT_ONCE * SUM_THREADS) {
        u64 found[SUMMED_AT_ONCE];
#pragma unroll
        for (u32 i = 0; i < SUMMED_AT_ONCE; ++i) found[i] = first + i * SUM_THREADS < size ? batch.distances[first + i * SUM_THREADS] : UNREACHED;
#pragma unroll
        for (u32 i = 0; i < SUMMED_AT_ONCE; ++i) {
            if (found[i] == UNREACHED) continue;
            const double distance = __longlong_as_double(found[i]);
            batch.distances[first + i * SUM_THREADS] = UNREACHED;
            reached += 1;
            add(total, total_lost, distance);
            add(harmonic, harmonic_lost, distance > 0 ? 1 / distance : 0.0);
        }
    }
    double (&own)[5][WARP] = partial_sums[warp];
    own[0][lane_id()] = reached;
    own[1][lane_id()] = total;
    own[2][lane_id()] = total_lost;
    own[3][lane_id()] = harmonic;
    own[4][lane_id()] = harmonic_lost;
    __syncthreads();
    if (warp) return;
    for (u32 w = 1; w < SUM_THREADS / WARP; ++w) {
        reached += partial_sums[w][0][lane_id()];
        total_lost += partial_sums[w][2][lane_id()];
        harmonic_lost += partial_sums[w][4][lane_id()];
        add(total, total_lost, partial_sums[w][1][lane_id()]);
        add(harmonic, harmonic_lost, partial_sums[w][3][lane_id()]);
    }
    const u64 sources = (u64)gridDim.y * WARP, source = blockIdx.y * WARP + lane_id();
    sums[source] = reached;
    sums[sources + source] = total + total_lost;
    sums[2 * sources + source] = harmonic + harmonic_lost;
}

// Adds each vertex's distances to its sums, group after group, and wipes them. `sums` has three rows of n.
// Threads: a warp takes one vertex.
extern "C" __global__ void __launch_bounds__(THREADS) sum_arrivals(Batch batches, u32 groups, double* sums) {
    const u64 v = ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP;
    if (v >= batches.n) return;
    double sum = lane_id() < 3 ? sums[(u64)lane_id() * batches.n + v] : 0;
    for (u32 group = 0; group < groups; ++group) {
        u64* address = own_group(batches, group).distances + v * WARP + lane_id();
        const u32 reached = __popc(__ballot_sync(ALL_LANES, *address != UNREACHED));
        if (!reached) continue;
        const double distance = *address == UNREACHED ? 0.0 : __longlong_as_double(*address);
        *address = UNREACHED;
        const double total = warp_sum(distance), harmonic = warp_sum(distance > 0 ? 1 / distance : 0.0);
        sum += lane_id() == 0 ? (double)reached : lane_id() == 1 ? total : harmonic;
    }
    if (lane_id() < 3) sums[(u64)lane_id() * batches.n + v] = sum;
}

// Raises each source's entry of `farthest` to its longest finite distance, and wipes the distances.
// Threads: the warps of a group stride over the vertices; lane i owns source i.
extern "C" __global__ void __launch_bounds__(THREADS) find_farthest(Batch batches, u64* farthest) {
    const Batch batch = own_group(batches, blockIdx.y);
    u64 longest = 0;
    for (u64 i = (u64)blockIdx.x * THREADS + threadIdx.x; i < (u64)batch.n * WARP; i += (u64)gridDim.x * THREADS) {
        if (batch.distances[i] == UNREACHED) continue;
        longest = max(longest, batch.distances[i]);
        batch.distances[i] = UNREACHED;
    }
    if (longest) atomicMax(farthest + blockIdx.y * WARP + lane_id(), longest);
}
