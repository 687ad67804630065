
// Epilogues that look at each arrival. They run between expand and settle. Sums are integers, so atomics keep their bits.

// Threads: a warp takes one due vertex.
// Bound by: two 128-byte loads for each vertex.
extern "C" __global__ void __launch_bounds__(THREADS) add_arrivals(Batch batches, u64 level, u64 share, u64* sums) {
    const Batch batch = own_group(batches);
    const u64 size = batch.state[DUE];
    for (u64 i = warp_in_row(); i < size; i += warps_in_row()) {
        const u32 v = batch.due[i];
        const u64 count = warp_sum((u32)__popc(batch.arriving[word_of(v)] & ~batch.seen[word_of(v)]));
        if (lane_id() < 3) atomicAdd(sums + (u64)lane_id() * batch.n + v, count * (lane_id() == 0 ? 1 : lane_id() == 1 ? level : share));
    }
}

struct Side {
    const u32* vertices;
    const i64* depths;
    const i64* bounds;
    const i64* counts;
    u64* changes;  // three for each class
    u64 size;
};

// Credits both ends of each pair that the edge brings nearer: those that meet in this level or, if `unreached`, never.
// Threads: a warp takes one target, and a lane 32 of the sources. The target's sums go through the warp first.
// Bound by: up to three atomics for each such pair.
extern "C" __global__ void __launch_bounds__(THREADS, 3) add_shortcuts(Batch batches, Side sources, Side targets, u64 first, const u32* slots, const i64* shares, i64 level, u32 unreached) {
    const Batch batch = own_group(batches);
    const u64 size = unreached ? targets.size : batch.state[DUE], own = first + (u64)blockIdx.y * GROUP + lane_id() * WARP;
    const u32 used = own >= sources.size ? 0 : sources.size - own >= WARP ? ALL_LANES : (1u << (sources.size - own)) - 1;
    for (u64 place = warp_in_row(); place < size; place += warps_in_row()) {
        const u32 v = unreached ? targets.vertices[place] : batch.due[place];
        if (!slots[v]) continue;
        const u32 target = slots[v] - 1;
        const i64 beyond = targets.depths[target] + 1;
        if (beyond >= level) continue;
        u32 nearer = 0;
        for (u32 bits = used & ~batch.seen[word_of(v)] & (unreached ? ALL_LANES : batch.arriving[word_of(v)]); bits; bits &= bits - 1)
            if (sources.depths[own + __ffs(bits) - 1] + beyond < level) nearer |= bits & -bits;
        if (!__any_sync(ALL_LANES, nearer)) continue;
        for (i64 theirs = targets.bounds[target]; theirs < targets.bounds[target + 1]; ++theirs) {
            const i64 members = targets.counts[theirs];
            i64 reached = 0, total = 0, harmonic = 0;
            for (u32 bits = nearer; bits; bits &= bits - 1) {
                const u64 source = own + __ffs(bits) - 1;
                const i64 through = sources.depths[source] + beyond;
                i64 further = theirs - targets.bounds[target];
                for (i64 ours = sources.bounds[source]; ours < sources.bounds[source + 1]; ++ours, ++further) {
                    const i64 longer = unreached ? through + further : through - level;
                    const i64 share = shares[through + further] - (unreached ? 0 : shares[level + further]);
                    const i64 count = sources.counts[ours];
                    reached += unreached * count, total += longer * count, harmonic += share * count;
                    if (unreached) atomicAdd(sources.changes + 3 * ours, (u64)members);
                    atomicAdd(sources.changes + 3 * ours + 1, (u64)(longer * members));
                    atomicAdd(sources.changes + 3 * ours + 2, (u64)(share * members));
                }
            }
            reached = warp_sum(reached), total = warp_sum(total), harmonic = warp_sum(harmonic);
            if (lane_id() < 3) atomicAdd(targets.changes + 3 * theirs + lane_id(), (u64)(lane_id() == 0 ? reached : lane_id() == 1 ? total : harmonic));
        }
    }
}
