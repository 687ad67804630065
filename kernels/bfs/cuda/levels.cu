// Bit-parallel BFS, a level at a time (Then et al., VLDB 2015).
//
// Sources go in groups of 1,024. Each group has its own masks, queues and choice of direction, and is one row of the
// grid (blockIdx.y). A vertex's mask is 32 words, and lane i of a warp always owns word i, so every access to a mask is
// one coalesced 128-byte line. Rows are cut into segments of at most SEGMENT arcs, which spreads a hub over many warps.
//
// A search is: seed, settle, tally; then expand, settle, tally for each level; then wipe.
// No block reads what another block of the same launch writes, except through atomics.
// The host defines SEGMENT, CHUNK, THREADS, and these indices into a group's state:
//   DUE, FRONTIER, NEXT_FRONTIER, REACHED   the sizes of the queues
//   FRONTIER_COST                           the arcs that pushing from the frontier would read
//   CLOSED_COST                             the arcs that pulling skips, since their vertex lacks no source
//   PULLING                                 1 if the next level pulls

constexpr u32 GROUP = WARP * WARP;
constexpr u32 IN_FLIGHT = 4;  // mask loads that a warp issues before it waits for one
constexpr u32 PUSH_COST = 3;  // in pulled arcs: a pushed arc is a load and up to two atomics
constexpr u32 VERTEX_COST = 2;  // in arcs: looking a row up

// Blocks of expand on a multiprocessor: more warps hide more of the gathers' latency, and six would spill registers.
#if __CUDA_ARCH__ == 750
#define EXPAND_BLOCKS 4  // it holds only 1,024 threads
#else
#define EXPAND_BLOCKS 5
#endif

struct SegmentedCSR {
    const u64* begin;
    const u64* end;
    const u32* targets;
    const u32* first_segment;  // vertex v has the segments from first_segment[v] up to first_segment[v + 1], some perhaps empty
    const u32* owner;          // of each segment
    u32 segments;
};

// Every array has one part for each group.
struct Batch {
    u32* seen;      // masks: the sources that have reached the vertex
    u32* arriving;  // masks: those that reach it in this level, and any of `seen`
    u32* is_due;    // 1 while the vertex is in `due`
    u32* due;       // queue of the vertices with a new source in `arriving`
    u32* frontier;  // queue of the forward segments of the vertices that the last level changed
    u32* reached;   // queue of the vertices with a mask to wipe
    u32* counts;    // for each source, the weight that it reached in this level
    u32* finished;  // one mask: the sources that reached nothing in the last level
    u64* state;
    u32 n;
    u32 frontier_capacity;
};

// Points every array at the part of this block's group.
__device__ __forceinline__ Batch own_group(Batch batch) {
    const u64 group = blockIdx.y;
    batch.seen += group * batch.n * WARP;
    batch.arriving += group * batch.n * WARP;
    batch.is_due += group * batch.n;
    batch.due += group * batch.n;
    batch.frontier += group * batch.frontier_capacity;
    batch.reached += group * batch.n;
    batch.counts += group * GROUP;
    batch.finished += group * WARP;
    batch.state += group * STATE_SIZE;
    return batch;
}

__device__ __forceinline__ u64 word_of(u32 v) { return (u64)v * WARP + lane_id(); }
__device__ __forceinline__ u64 warp_in_row() { return ((u64)blockIdx.x * THREADS + threadIdx.x) / WARP; }
__device__ __forceinline__ u64 warps_in_row() { return (u64)gridDim.x * (THREADS / WARP); }

// Each lane that `wants` to appends its vertex to the `due` queue, unless it is there.
__device__ __forceinline__ void make_due(const Batch& batch, bool wants, u32 v) {
    warp_append(batch.due, batch.state + DUE, wants && atomicExch(batch.is_due + v, 1u) == 0, v);
}

// Sends the mask of v along `length` arcs.
__device__ __forceinline__ void push(const Batch& batch, u32 v, const u32* targets, u32 length) {
    const u32 mask = batch.seen[word_of(v)];
    for (u32 done = 0; done < length; done += WARP) {
        const u32 arcs = min(length - done, WARP);
        const u32 own_target = targets[done + min(lane_id(), arcs - 1)];
        bool own_target_gained = false;
        for (u32 arc = 0; arc < arcs; arc += IN_FLIGHT) {
            u32 target[IN_FLIGHT], fresh[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i) {
                target[i] = __shfl_sync(ALL_LANES, own_target, arc + i);
                fresh[i] = arc + i < arcs ? mask & ~batch.seen[word_of(target[i])] : 0;
            }
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i) {
                if (fresh[i]) atomicOr(batch.arriving + word_of(target[i]), fresh[i]);
                const bool gained = __any_sync(ALL_LANES, fresh[i] != 0);
                if (lane_id() == arc + i) own_target_gained = gained;
            }
        }
        make_due(batch, own_target_gained, own_target);
    }
}

// Gathers the masks of `length` predecessors of v, IN_FLIGHT at a time, until v lacks no source.
// Returns whether v gained one.
__device__ __forceinline__ bool pull(const Batch& batch, u32 v, const u32* targets, u32 length, u32 finished) {
    const u32 lacking = ~(batch.seen[word_of(v)] | finished);
    u32 gathered = 0;
    auto lacks_a_source = [&] { return __any_sync(ALL_LANES, (lacking & ~gathered) != 0); };
    for (u32 done = 0; done < length && lacks_a_source(); done += WARP) {
        const u32 arcs = min(length - done, WARP);
        const u32 own_target = targets[done + min(lane_id(), arcs - 1)];  // lanes past the end repeat the last arc
        for (u32 arc = 0; arc < arcs && lacks_a_source(); arc += IN_FLIGHT) {
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; ++i)
                gathered |= batch.seen[word_of(__shfl_sync(ALL_LANES, own_target, arc + i))];
        }
    }
    const u32 fresh = gathered & lacking;
    if (fresh) atomicOr(batch.arriving + word_of(v), fresh);
    return __any_sync(ALL_LANES, fresh != 0);
}

// Makes each source arrive at itself, and all of them at the common vertices.
// Threads: one for each source; a block is a group.
extern "C" __global__ void __launch_bounds__(GROUP) seed(Batch batches, const u32* sources, u32 count, const u32* common, u32 common_count) {
    const Batch batch = own_group(batches);
    const u32 source = blockIdx.y * GROUP + threadIdx.x;
    const u32 v = sources[min(source, count - 1)];
    if (source < count) atomicOr(batch.arriving + (u64)v * WARP + threadIdx.x / WARP, 1u << lane_id());
    make_due(batch, source < count, v);
    for (u32 i = threadIdx.x / WARP; i < common_count; i += GROUP / WARP) {
        atomicOr(batch.arriving + word_of(common[i]), ALL_LANES);
        make_due(batch, lane_id() == 0, common[i]);
    }
}

// Moves masks one arc on: pushed from the frontier's segments, or pulled into every segment.
// Threads: a warp takes CHUNK segments; lane i looks up segment i, then all lanes work on each in turn.
// Invariant: `seen` does not change here, so no mask moves two arcs.
// Bound by: one 128-byte gather for each arc.
extern "C" __global__ void __launch_bounds__(THREADS, EXPAND_BLOCKS) expand(Batch batches, SegmentedCSR forward, SegmentedCSR backward) {
    const Batch batch = own_group(batches);
    const bool pulling = batch.state[PULLING];
    const SegmentedCSR rows = pulling ? backward : forward;
    const u64 size = pulling ? rows.segments : batch.state[FRONTIER];
    const u32 finished = batch.finished[lane_id()];
    for (u64 first = warp_in_row() * CHUNK; first < size; first += warps_in_row() * CHUNK) {
        const u32 segments = (u32)min(size - first, (u64)CHUNK);
        const u64 index = first + min(lane_id(), segments - 1);
        const u32 segment = pulling ? (u32)index : batch.frontier[index];
        const u32 own_vertex = rows.owner[segment];
        const u64 own_begin = rows.begin[own_vertex] + (u64)(segment - rows.first_segment[own_vertex]) * SEGMENT;
        const u32 own_length = (u32)min(max(rows.end[own_vertex], own_begin) - own_begin, (u64)SEGMENT);
        bool own_vertex_gained = false;
        for (u32 i = 0; i < segments; ++i) {
            const u32 v = __shfl_sync(ALL_LANES, own_vertex, i);
            const u32* targets = rows.targets + __shfl_sync(ALL_LANES, own_begin, i);
            const u32 length = __shfl_sync(ALL_LANES, own_length, i);
            if (!pulling) push(batch, v, targets, length);
            else if (pull(batch, v, targets, length, finished) && lane_id() == i) own_vertex_gained = true;
        }
        if (pulling) make_due(batch, own_vertex_gained, own_vertex);
    }
}

// Adds a lane's private counts, times `scale`, to those in shared memory, and clears them.
// A lane counts its 32 sources in bytes: byte b of bytes[j] counts bit 8 * b + j of its word.
// In shared memory, bit k of lane i counts at k * WARP + i, so that a warp meets no bank conflict.
__device__ __forceinline__ void flush(u32 (&bytes)[8], u32 scale, u32* counts) {
#pragma unroll
    for (u32 bit = 0; bit < WARP; ++bit) {
        const u32 count = bytes[bit % 8] >> bit / 8 * 8 & 255;
        if (count) atomicAdd(counts + bit * WARP + lane_id(), count * scale);
    }
#pragma unroll
    for (u32 j = 0; j < 8; ++j) bytes[j] = 0;
}

// Adds `weight` to the counts of the sources in `fresh`. `load` bounds every byte; both are the same in all lanes.
__device__ __forceinline__ void count_in(u32 (&bytes)[8], u32& load, u32 fresh, u32 weight, u32* counts) {
    const bool heavy = weight > 255;
    if (load + weight > 255) {
        flush(bytes, 1, counts);
        load = 0;
    }
#pragma unroll
    for (u32 j = 0; j < 8; ++j) bytes[j] += (fresh >> j & 0x01010101u) * (heavy ? 1 : weight);
    if (heavy) flush(bytes, weight, counts);
    else load += weight;
}

// Moves what arrived into `seen`, counts it for each source, and queues the next frontier.
// Threads: a warp takes 32 due vertices; lane i queues vertex i and counts its costs, and all lanes work on each mask in turn.
// Invariant: a vertex is due at most once, so one warp owns its masks.
// Bound by: two 128-byte loads and one store for each vertex.
extern "C" __global__ void __launch_bounds__(THREADS) settle(Batch batches, SegmentedCSR forward, SegmentedCSR backward, const u32* weight) {
    __shared__ u32 counts[GROUP];
    const Batch batch = own_group(batches);
    const u64 size = batch.state[DUE];
    if ((u64)blockIdx.x * THREADS >= size) return;
    for (u32 i = threadIdx.x; i < GROUP; i += THREADS) counts[i] = 0;
    __syncthreads();

    const u32 finished = batch.finished[lane_id()];
    u32 bytes[8] = {}, load = 0;
    u64 frontier_cost = 0, closed_cost = 0;
    for (u64 first = warp_in_row() * WARP; first < size; first += warps_in_row() * WARP) {
        const u32 vertices = (u32)min(size - first, (u64)WARP);
        const bool owns_one = lane_id() < vertices;
        const u32 own_vertex = batch.due[first + min(lane_id(), vertices - 1)];
        const u32 own_weight = weight[own_vertex];
        bool first_reached = false, closed = false;
        u32 v = __shfl_sync(ALL_LANES, own_vertex, 0);
        u32 next_seen = batch.seen[word_of(v)], next_arriving = batch.arriving[word_of(v)];
        for (u32 i = 0; i < vertices; ++i) {
            const u32 seen = next_seen, fresh = next_arriving & ~seen;
            batch.seen[word_of(v)] = seen | fresh;
            if (i + 1 < vertices) {  // load the next masks while these are counted
                v = __shfl_sync(ALL_LANES, own_vertex, i + 1);
                next_seen = batch.seen[word_of(v)];
                next_arriving = batch.arriving[word_of(v)];
            }
            count_in(bytes, load, fresh, __shfl_sync(ALL_LANES, own_weight, i), counts);
            const bool was_reached = __any_sync(ALL_LANES, seen != 0);
            const bool lacks = __any_sync(ALL_LANES, ~(seen | fresh | finished) != 0);
            if (lane_id() == i) {
                first_reached = !was_reached;
                closed = !lacks;
            }
        }
        warp_append(batch.reached, batch.state + REACHED, first_reached, own_vertex);

        const u32 segment = forward.first_segment[own_vertex];
        const u32 segments = owns_one ? forward.first_segment[own_vertex + 1] - segment : 0;
        const u64 index = warp_reserve(batch.state + NEXT_FRONTIER, segments);
        for (u32 i = 0; i < segments; ++i) batch.frontier[index + i] = segment + i;
        if (owns_one) batch.is_due[own_vertex] = 0;
        if (segments) frontier_cost += forward.end[own_vertex] - forward.begin[own_vertex] + VERTEX_COST;
        if (closed) closed_cost += backward.end[own_vertex] - backward.begin[own_vertex];
    }
    flush(bytes, 1, counts);
    frontier_cost = warp_sum(frontier_cost);
    closed_cost = warp_sum(closed_cost);
    if (lane_id() == 0 && frontier_cost) atomicAdd(batch.state + FRONTIER_COST, frontier_cost);
    if (lane_id() == 0 && closed_cost) atomicAdd(batch.state + CLOSED_COST, closed_cost);
    __syncthreads();
    for (u32 i = threadIdx.x; i < GROUP; i += THREADS)
        if (counts[i]) atomicAdd(batch.counts + i, counts[i]);
}

// The epilogue: adds one level's counts to each source's sums, then chooses the next level's direction.
// A level pulls only if the frontier holds a fixed share of what pulling reads, so none costs more than its frontier.
// Threads: one for each source; a block is a group.
extern "C" __global__ void __launch_bounds__(GROUP) tally(Batch batches, u64* sums, u32 level, u64 harmonic_term, u64 leaf_term, u64 arcs, u32 segments) {
    const Batch batch = own_group(batches);
    u32* own_count = batch.counts + lane_id() * WARP + threadIdx.x / WARP;
    const u64 count = *own_count;
    if (count) *own_count = 0;
    if (count && level) {
        const u64 sources = (u64)gridDim.y * GROUP, source = (u64)blockIdx.y * GROUP + threadIdx.x;
        sums[source] += count;
        sums[sources + source] += count * level;
        sums[2 * sources + source] += harmonic_term ? count * harmonic_term : 1;  // or else it counts the levels
        if (leaf_term) sums[3 * sources + source] += count * leaf_term;
    }
    const u32 finished = __ballot_sync(ALL_LANES, count == 0);
    if (lane_id() == 0) batch.finished[threadIdx.x / WARP] = finished;
    if (threadIdx.x == 0) {
        u64* state = batch.state;
        state[PULLING] = PUSH_COST * state[FRONTIER_COST] > arcs - state[CLOSED_COST] + (u64)VERTEX_COST * segments;
        state[FRONTIER] = state[NEXT_FRONTIER];
        state[NEXT_FRONTIER] = state[FRONTIER_COST] = state[DUE] = 0;
    }
}

// Clears the masks for the next batch, in time proportional to what this one reached.
// Threads: a warp takes one vertex.
extern "C" __global__ void __launch_bounds__(THREADS) wipe(Batch batches) {
    const Batch batch = own_group(batches);
    const u64 size = batch.state[REACHED];
    for (u64 i = warp_in_row(); i < size; i += warps_in_row()) {
        const u64 word = word_of(batch.reached[i]);
        batch.seen[word] = batch.arriving[word] = 0;
    }
}

// Rewrites the rows of some vertices. Row i's new arcs are those from bounds[i] up to bounds[i + 1].
// Threads: a warp takes one row.
extern "C" __global__ void __launch_bounds__(THREADS) patch(u64* begin, u64* end, u32* targets, const u32* vertices, u64 count, const u64* begins, const i64* bounds, const u32* arcs) {
    const u64 i = warp_in_row();
    if (i >= count) return;
    const u64 length = bounds[i + 1] - bounds[i];
    for (u64 arc = lane_id(); arc < length; arc += WARP) targets[begins[i] + arc] = arcs[bounds[i] + arc];
    if (lane_id() == 0) {
        begin[vertices[i]] = begins[i];
        end[vertices[i]] = begins[i] + length;
    }
}
