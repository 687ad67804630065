// PHAST from many sources at once, on a contraction hierarchy in preorder (Delling et al., IPDPS 2011).
//
// A thread has one source, and a warp walks the elimination forest by itself, so there is no barrier. The warp's rows
// of 32 distances, one row for each depth, lie together: the few that the walk is using stay in L1.
// The host defines THREADS, WHOLE, COARSE and FINE, and puts float or double in place of Length.

// Row v lists ancestors of v by their depths.
struct Arcs {
    const i64* offsets;
    const u32* depths;
    const Length* lengths;
};

struct Batch {
    Length* climbed;    // for each warp and depth, the sources' shortest climbs to their ancestors there
    Length* distances;  // likewise, the distances to the vertex that the walk visited there last
    double* sums;       // for each source, the two parts of a Term
    u32* next;          // for each warp, the vertex that its walk has come to
    u32 height;
};

struct Tree {
    const u32* parent;
    const u32* root;
    const u32* end;
    const u32* depth;
    const double* weight;
};

// As `hierarchy.Terms`.
struct Terms {
    u32 harmonic;
    double unit;
    double cutoff;
    double coarse;
    double fine;
};

__device__ __forceinline__ Length unreached() { return (Length)__uint_as_float(0x7f800000); }

// Returns a thread's own lane of its warp's first row.
__device__ __forceinline__ Length* own_lane(Length* rows, u64 thread, u32 height) { return rows + thread / WARP * height * WARP + lane_id(); }

// Finds the length of each source's shortest climb to each of its ancestors, and starts its warp's walk at a root.
// Threads: one for each source. Spare lanes of the last warp repeat the last source.
// Bound by: the latency of one load and store for each arc of an ancestor.
extern "C" __global__ void __launch_bounds__(THREADS) climb(Batch batch, Tree tree, Arcs upward, const u32* sources, u32 count) {
    const u64 thread = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (thread - lane_id() >= count) return;
    Length* climbed = own_lane(batch.climbed, thread, batch.height);
    u32 v = sources[min(thread, (u64)count - 1)];
    if (lane_id() == 0) batch.next[thread / WARP] = tree.root[v];
    batch.sums[2 * thread] = batch.sums[2 * thread + 1] = 0;
    for (u64 depth = 0; depth < tree.depth[v]; ++depth) climbed[depth * WARP] = unreached();
    climbed[(u64)tree.depth[v] * WARP] = 0;
    for (; tree.depth[v]; v = tree.parent[v]) {
        const Length own = climbed[(u64)tree.depth[v] * WARP];
        for (i64 arc = upward.offsets[v], last = upward.offsets[v + 1]; arc < last; ++arc) {
            Length* above = climbed + (u64)upward.depths[arc] * WARP;
            const Length through = own + upward.lengths[arc];
            if (through < *above) *above = through;
        }
    }
}

// What a distance adds to the column WHOLE, and to the other two.
struct Term {
    double whole;
    double rest;
};

__device__ __forceinline__ Term term_of(const Terms& terms, double distance) {
    if (distance > terms.cutoff) return {0.0, 0.0};
    if (!terms.harmonic) return {1.0, distance};
    if (distance == 0) return {0.0, 0.0};
    const double inverse = 1 / distance;
    if (terms.unit == 0) {
        const double whole = (inverse + terms.coarse) - terms.coarse;
        return {whole, inverse - whole};
    }
    // `whole` is near unit / distance, so the remainder is a small integer, and exact. The half keeps rounding from the floor.
    const double whole = (inverse * terms.unit + terms.coarse) - terms.coarse;
    return {whole, floor((terms.unit - whole * distance + 0.5) * inverse)};
}

// Returns one column's share of a sum of terms. It is a multiple of that column's step, so atomics change no bit.
__device__ __forceinline__ double share_of(const Terms& terms, u32 column, double whole, double rest) {
    const double coarse = (rest + terms.coarse) - terms.coarse;
    return column == WHOLE ? whole : column == COARSE ? coarse : (rest - coarse + terms.fine) - terms.fine;
}

// Whether a subtree without sources can be skipped: it is a whole tree, or has gates that are all beyond the cutoff.
__device__ __forceinline__ bool is_out_of_reach(const Arcs& gates, const Length* distances, u32 v, u32 depth, double cutoff) {
    const i64 first = gates.offsets[v], last = gates.offsets[v + 1];
    for (i64 gate = last - 1; gate >= first; --gate)
        if (__any_sync(ALL_LANES, distances[(u64)gates.depths[gate] * WARP] <= cutoff)) return false;
    return first < last || depth == 0;
}

// Takes each warp's walk on by up to `steps` vertices, and adds their terms to its sources' sums.
// If `symmetric`, a source counts only the vertices before it, and each of those gets its share in `sums`, by row.
// Threads: as in `climb`.
// Invariant: for each ancestor of the walk's vertex, the row of its depth holds its distances.
// Bound by: the latency of one load from L1 or L2 for each arc, which the other warps hide.
extern "C" __global__ void __launch_bounds__(THREADS) sweep(Batch batch, Tree tree, Arcs downward, Arcs gates, Terms terms, const u32* sources, u32 count, u32 symmetric, u32 steps, double* sums) {
    const u64 thread = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (thread - lane_id() >= count) return;
    const Length* climbed = own_lane(batch.climbed, thread, batch.height);
    Length* distances = own_lane(batch.distances, thread, batch.height);
    const u32 source = sources[min(thread, (u64)count - 1)];
    const u32 last_source = __shfl_sync(ALL_LANES, source, WARP - 1);
    const u32 end = symmetric ? last_source : tree.end[tree.root[last_source]];
    const double own_weight = thread < count ? tree.weight[source] : 0.0;
    double whole = batch.sums[2 * thread], rest = batch.sums[2 * thread + 1];
    u32 v = batch.next[thread / WARP];
    for (; v < end && steps; --steps) {
        const u32 depth = tree.depth[v], subtree_end = tree.end[v];
        const bool is_ancestor = v <= source && source < subtree_end;
        if (!__any_sync(ALL_LANES, is_ancestor) && is_out_of_reach(gates, distances, v, depth, terms.cutoff)) {
            v = subtree_end;
            continue;
        }
        Length least = is_ancestor ? climbed[(u64)depth * WARP] : unreached();
        for (i64 arc = downward.offsets[v], last = downward.offsets[v + 1]; arc < last; ++arc) {
            const Length through = distances[(u64)downward.depths[arc] * WARP] + downward.lengths[arc];
            least = through < least ? through : least;
        }
        distances[(u64)depth * WARP] = least;
        const Term term = term_of(terms, (symmetric ? v < source : v != source) ? least : unreached());
        whole += term.whole * tree.weight[v];
        rest += term.rest * tree.weight[v];
        if (symmetric) {
            const double share = share_of(terms, lane_id(), warp_sum(term.whole * own_weight), warp_sum(term.rest * own_weight));
            if (lane_id() <= FINE && share != 0) atomicAdd(sums + 3 * (u64)v + lane_id(), share);
        }
        ++v;
    }
    batch.sums[2 * thread] = whole;
    batch.sums[2 * thread + 1] = rest;
    __syncwarp();
    if (lane_id() == 0) batch.next[thread / WARP] = v;
}

// Adds the sources' own sums to the rows of `sums` from `first_row` on.
// Threads: one for each source.
extern "C" __global__ void __launch_bounds__(THREADS) credit(Batch batch, Terms terms, u32 count, u64 first_row, double* sums) {
    const u64 thread = (u64)blockIdx.x * THREADS + threadIdx.x;
    if (thread >= count) return;
    for (u32 column = WHOLE; column <= FINE; ++column)
        sums[3 * (first_row + thread) + column] += share_of(terms, column, batch.sums[2 * thread], batch.sums[2 * thread + 1]);
}
