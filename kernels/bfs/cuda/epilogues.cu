
// The epilogues that need to know which source reached which vertex. This text is appended to levels.cu.
// They run between expand and settle, while `arriving & ~seen` holds the sources that are new in this level.
// Sums are integers, so the order of the atomics changes no bit.

// Adds to each vertex's sums the sources that reach it in this level. `sums` has three rows of n.
// Threads: a warp takes one due vertex; lanes 0 to 2 each write one of its sums.
// Bound by: two 128-byte loads for each vertex.
extern "C" __global__ void __launch_bounds__(THREADS) add_arrivals(Batch batches, u64 level, u64 harmonic_term, u64* sums) {
    const Batch batch = own_group(batches);
    const u64 size = batch.state[DUE];
    for (u64 i = warp_in_row(); i < size; i += warps_in_row()) {
        const u32 v = batch.due[i];
        const u64 count = warp_sum((u32)__popc(batch.arriving[word_of(v)] & ~batch.seen[word_of(v)]));
        if (lane_id() < 3) atomicAdd(sums + (u64)lane_id() * batch.n + v, count * (lane_id() == 0 ? 1 : lane_id() == 1 ? level : harmonic_term));
    }
}

// Adds the leaves of the due vertices to the four sums of each source that reaches them, at `distance`.
// Threads: a warp looks up 32 due vertices, and all lanes work on the mask of each that has leaves, as in settle.
// Bound by: two 128-byte loads for each vertex with leaves.
extern "C" __global__ void __launch_bounds__(THREADS) add_leaves(Batch batches, const u32* leaves, u64 distance, u64 harmonic_term, u64 leaf_term, u64* sums) {
    __shared__ u32 counts[GROUP];
    const Batch batch = own_group(batches);
    const u64 size = batch.state[DUE];
    if ((u64)blockIdx.x * THREADS >= size) return;
    for (u32 i = threadIdx.x; i < GROUP; i += THREADS) counts[i] = 0;
    __syncthreads();

    u32 bytes[8] = {}, load = 0;
    for (u64 first = warp_in_row() * WARP; first < size; first += warps_in_row() * WARP) {
        const u32 own_vertex = batch.due[min(first + lane_id(), size - 1)];
        const u32 own_weight = first + lane_id() < size ? leaves[own_vertex] : 0;
        for (u32 parents = __ballot_sync(ALL_LANES, own_weight != 0); parents; parents &= parents - 1) {
            const u32 i = __ffs(parents) - 1;
            const u64 word = word_of(__shfl_sync(ALL_LANES, own_vertex, i));
            count_in(bytes, load, batch.arriving[word] & ~batch.seen[word], __shfl_sync(ALL_LANES, own_weight, i), counts);
        }
    }
    flush(bytes, 1, counts);
    __syncthreads();
    const u64 sources = (u64)gridDim.y * GROUP;
    for (u32 i = threadIdx.x; i < GROUP; i += THREADS) {
        const u64 count = counts[i % WARP * WARP + i / WARP];
        if (!count) continue;
        u64* own = sums + (u64)blockIdx.y * GROUP + i;
        atomicAdd(own, count);
        atomicAdd(own + sources, count * distance);
        atomicAdd(own + 2 * sources, count * harmonic_term);
        atomicAdd(own + 3 * sources, count * leaf_term);
    }
}

// As `bfs.EdgeSide`, with the output.
struct EdgeSide {
    const u32* vertices;
    const i64* depths;
    const i64* bounds;
    const i64* counts;
    u64* changes;  // three for each class
    u64 size;
};

// Adds what `members` pairs gain to the three changes of a class, which lie `stride` apart.
__device__ __forceinline__ void credit(u64* changes, u32 stride, bool unreached, i64 longer, i64 harmonic_term, i64 members) {
    if (unreached) atomicAdd(changes, (u64)members);
    atomicAdd(changes + stride, (u64)(longer * members));
    atomicAdd(changes + 2 * stride, (u64)(harmonic_term * members));
}

// Credits both ends of each pair that the edge brings nearer: those that meet in this level or, if `stop` is not 0,
// those that never met, among the targets from `start` up to `stop`.
// Threads: a warp takes one target, and a lane 32 of the sources. The target's sums go through the warp first, and
// those of a source's first class through shared memory, where bit k of lane i is at k * WARP + i.
// `first` is the batch's first source. slots[v] is 1 + the index of v among the targets, or 0.
// Bound by: up to three shared atomics for each such pair, and as many global ones for each further class.
extern "C" __global__ void __launch_bounds__(THREADS, 3) add_shortcuts(Batch batches, EdgeSide sources, EdgeSide targets, u64 first, const u32* slots, const i64* harmonic_terms, i64 level, u64 start, u64 stop) {
    __shared__ u32 depths[GROUP];
    __shared__ u32 classes[GROUP];
    __shared__ u32 first_counts[GROUP];
    __shared__ u64 first_changes[3 * GROUP];
    const Batch batch = own_group(batches);
    const bool unreached = stop;
    const u64 size = unreached ? stop : batch.state[DUE];
    const u64 first_own = first + (u64)blockIdx.y * GROUP + lane_id() * WARP;
    if (start + (u64)blockIdx.x * (THREADS / WARP) >= size) return;
    for (u32 i = threadIdx.x; i < GROUP; i += THREADS) {
        const u64 source = first_own + i / WARP;
        first_changes[i] = first_changes[GROUP + i] = first_changes[2 * GROUP + i] = 0;
        if (source >= sources.size) continue;
        depths[i] = (u32)sources.depths[source];
        classes[i] = (u32)(sources.bounds[source + 1] - sources.bounds[source]);
        first_counts[i] = classes[i] ? (u32)sources.counts[sources.bounds[source]] : 0;
    }
    __syncthreads();

    // The bits of this lane's word that stand for a source.
    const u32 used = first_own >= sources.size ? 0 : sources.size - first_own >= WARP ? ALL_LANES : (1u << (sources.size - first_own)) - 1;
    for (u64 index = start + warp_in_row(); index < size; index += warps_in_row()) {
        const u32 v = unreached ? targets.vertices[index] : batch.due[index];
        if (!slots[v]) continue;
        const u32 target = slots[v] - 1;
        const i64 beyond = targets.depths[target] + 1;
        if (beyond >= level) continue;
        u32 nearer = 0;  // this lane's sources whose path through the edge is shorter
        for (u32 bits = used & ~batch.seen[word_of(v)] & (unreached ? ALL_LANES : batch.arriving[word_of(v)]); bits; bits &= bits - 1)
            if (depths[(__ffs(bits) - 1) * WARP + lane_id()] + beyond < level) nearer |= bits & -bits;
        if (!__any_sync(ALL_LANES, nearer)) continue;
        for (i64 target_class = targets.bounds[target]; target_class < targets.bounds[target + 1]; ++target_class) {
            const i64 members = targets.counts[target_class];
            i64 reached = 0, total = 0, harmonic = 0;
            for (u32 bits = nearer; bits; bits &= bits - 1) {
                const u32 bit = __ffs(bits) - 1, i = bit * WARP + lane_id();
                const i64 through = depths[i] + beyond;
                i64 further = target_class - targets.bounds[target];
                for (u32 j = 0; j < classes[i]; ++j, ++further) {
                    const i64 longer = unreached ? through + further : through - level;
                    const i64 harmonic_term = harmonic_terms[through + further] - (unreached ? 0 : harmonic_terms[level + further]);
                    i64 count = first_counts[i];
                    if (j == 0) {
                        credit(first_changes + i, GROUP, unreached, longer, harmonic_term, members);
                    } else {
                        const i64 source_class = sources.bounds[first_own + bit] + j;
                        count = sources.counts[source_class];
                        credit(sources.changes + 3 * source_class, 1, unreached, longer, harmonic_term, members);
                    }
                    reached += unreached * count;
                    total += longer * count;
                    harmonic += harmonic_term * count;
                }
            }
            reached = warp_sum(reached);
            total = warp_sum(total);
            harmonic = warp_sum(harmonic);
            if (lane_id() < 3) atomicAdd(targets.changes + 3 * target_class + lane_id(), (u64)(lane_id() == 0 ? reached : lane_id() == 1 ? total : harmonic));
        }
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < GROUP; i += THREADS)
        for (u32 row = 0; row < 3; ++row)
            if (first_changes[row * GROUP + i]) atomicAdd(sources.changes + 3 * sources.bounds[first_own + i / WARP] + row, first_changes[row * GROUP + i]);
}
