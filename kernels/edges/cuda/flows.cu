// Kernels that read arcs in any order: PageRank and weak components. Also the reduction of messages by segment.
// In capitals, from the host: THREADS; UNIT_BITS; TEAM, the lanes for a segment; and SUM and MIN, two kinds of reduction.

constexpr double UNIT = (double)(1ull << UNIT_BITS);

// The vertices whose ranks one device computes, with a number for each.
struct Interval {
    const double* inverse_strengths;  // 0 at a dangling vertex
    const double* restart;            // or one for all, if `uniform`
    const double* dangling;           // likewise
    u64* sums;                        // in fixed point; 0 between steps
    double* shares;
    u32 size;
    u32 uniform;
};

__device__ __forceinline__ u64 thread_id() { return (u64)blockIdx.x * THREADS + threadIdx.x; }

// Writes the arcs of undirected edge e at 2e and 2e + 1, so that a stable sort keeps each vertex's edges in order.
// A loop is one arc. Its second gets the head `n`, which sorts last, and is counted in `loops`.
// Threads: one for each edge.
// Bound by: 24 bytes for each edge, and twice that with weights.
extern "C" __global__ void __launch_bounds__(THREADS)
list_both_ways(const u32* sources, const u32* targets, const double* edge_weights, u32 weighted, u64 size, u32 n,
               u32* tails, u32* heads, double* weights, u64* loops) {
    const u64 edge = thread_id();
    if (edge >= size) return;
    const u32 u = sources[edge], v = targets[edge];
    tails[2 * edge] = u;
    heads[2 * edge] = v;
    tails[2 * edge + 1] = v;
    heads[2 * edge + 1] = u == v ? n : u;
    if (weighted) weights[2 * edge] = weights[2 * edge + 1] = edge_weights[edge];
    if (u == v) atomicAdd(loops, 1ull);
}

// Adds each tail's share to its head's sum. Sums are integers, so the order of the atomics does not matter.
// Threads: one for each arc. Each segment of lanes with the same head adds up first, and has one atomic. Held arcs are
// sorted by head, so they take at most one for each vertex and one for each warp. Streamed arcs come in any order.
// Bound by: one gather for each arc.
extern "C" __global__ void __launch_bounds__(THREADS)
flow(const u32* tails, const u32* heads, const double* weights, u32 weighted, u64 size, const double* shares, u32 first, u64* sums) {
    const u64 arc = thread_id();
    const u32 lane = lane_id();
    const u32 head = arc < size ? heads[arc] : ~0u;
    u64 sum = arc < size ? (u64)__double2ll_rn(shares[tails[arc]] * (weighted ? weights[arc] : 1.0)) : 0;
    const u32 below = __shfl_up_sync(ALL_LANES, head, 1);
    const u32 starts = __ballot_sync(ALL_LANES, lane == 0 || below != head);  // of runs of lanes with one head
    if (starts != ALL_LANES) {
        const u32 before = __clz(starts << (WARP - 1 - lane));  // earlier lanes of this run
        for (u32 step = 1; step < WARP; step *= 2) {
            const u64 other = __shfl_up_sync(ALL_LANES, sum, step);
            if (step <= before) sum += other;
        }
    }
    const bool ends_run = lane == WARP - 1 || (starts >> lane & 2);
    if (arc < size && ends_run && sum) atomicAdd(sums + (head - first), sum);
}

// Turns sums into ranks, which go over the previous ones. `totals` gain the change, and the dangling rank.
// Inexact products are kept from fusing with sums, so that the ranks have the CPU's bits.
// Threads: a grid-stride loop over the vertices, so that few warps add to the totals.
// Bound by: 56 bytes for each vertex.
extern "C" __global__ void __launch_bounds__(THREADS)
update_ranks(Interval s, const double* ranks, double* previous, double damping, double dangling_rank, double momentum, u64* totals) {
    u64 change = 0, new_dangling_rank = 0;
    for (u64 v = thread_id(); v < s.size; v += (u64)gridDim.x * THREADS) {
        const u64 own = s.uniform ? 0 : v;
        const double arrived = (double)(i64)s.sums[v] * (1 / UNIT) + __dmul_rn(dangling_rank, s.dangling[own]);
        double rank = __dmul_rn(damping, arrived) + __dmul_rn(1 - damping, s.restart[own]);
        change += (u64)__double2ll_rn(fabs(rank - ranks[v]) * UNIT);
        rank += __dmul_rn(momentum, rank - previous[v]);
        if (s.inverse_strengths[v] == 0) new_dangling_rank += (u64)__double2ll_rn(rank * UNIT);
        previous[v] = rank;
        s.shares[v] = rank * s.inverse_strengths[v];
        s.sums[v] = 0;
    }
    change = warp_sum(change);
    new_dangling_rank = warp_sum(new_dangling_rank);
    if (lane_id() == 0) {
        atomicAdd(totals, change);
        atomicAdd(totals + 1, new_dangling_rank);
    }
}

// Returns the root of a vertex's tree, and points each vertex on the way at its grandparent.
// Invariant: a parent is in its child's component, and lower unless it is the child itself. Only a root gets a parent
// from outside its tree, and only by compare-and-swap; so a stale parent is still a true ancestor.
__device__ __forceinline__ u32 root_of(volatile u32* parents, u32 v) {
    for (u32 parent = parents[v]; parent != v;) {
        const u32 grandparent = parents[parent];
        if (grandparent != parent) parents[v] = grandparent;
        v = parent;
        parent = grandparent;
    }
    return v;
}

// Joins the trees of each arc's ends (as in ECL-CC: Jaiganesh and Burtscher, HPDC 2018).
// Threads: one for each arc.
// Bound by: the latency of two short chains of gathers.
extern "C" __global__ void __launch_bounds__(THREADS) unite(const u32* tails, const u32* heads, u64 size, u32* parents) {
    if (thread_id() >= size) return;
    u32 u = root_of(parents, tails[thread_id()]), v = root_of(parents, heads[thread_id()]);
    while (u != v) {
        const u32 high = max(u, v), low = min(u, v);
        const u32 parent = atomicCAS(parents + high, high, low);
        if (parent == high) break;
        u = root_of(parents, parent);
        v = low;
    }
}

// Writes the root of each vertex, once all arcs are united.
// Threads: one for each vertex. Results go to another array, since other threads still shorten paths.
extern "C" __global__ void __launch_bounds__(THREADS) find_roots(u32* parents, u32 n, u32* roots) {
    if (thread_id() < n) roots[thread_id()] = root_of(parents, (u32)thread_id());
}

// Integers add as unsigned, for which wrapping around is defined. The host detects it.
__device__ __forceinline__ double plus(double a, double b) { return a + b; }
__device__ __forceinline__ i64 plus(i64 a, i64 b) { return (i64)((u64)a + (u64)b); }

template <class Number> __device__ __forceinline__ Number combine(Number a, Number b, u32 how) {
    if (how == SUM) return plus(a, b);
    const bool is_better = how == MIN ? b < a : b > a;
    return is_better || b != b ? b : a;  // NaN wins
}

// Reduces segments of rows. The host cuts long ones, and reduces their pieces in a further launch.
// Threads: a team takes one cell, which is one column of one segment. Its lanes stride over the rows, and then combine
// in a fixed tree.
// Bound by: reading the messages.
template <class Number>
__device__ __forceinline__ void reduce(const Number* messages, const i64* offsets, u64 cells, u32 width, u32 how, Number* out) {
    const u64 cell = thread_id() / TEAM, column = cell % width;
    const u32 lane = threadIdx.x % TEAM;
    const i64 first = cell < cells ? offsets[cell / width] : 0;
    const i64 last = cell < cells ? offsets[cell / width + 1] : 0;
    Number so_far = first + lane < last ? messages[(first + lane) * width + column] : 0;
    for (i64 row = first + lane + TEAM; row < last; row += TEAM) so_far = combine(so_far, messages[row * width + column], how);
    for (u32 step = 1; step < TEAM; step *= 2) {
        const Number other = __shfl_xor_sync(ALL_LANES, so_far, step);
        if (first + (lane ^ step) < last) so_far = combine(so_far, other, how);  // holds for every lane that feeds lane 0
    }
    if (lane == 0 && cell < cells) out[cell] = so_far;
}

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_f64(const double* messages, const i64* offsets, u64 cells, u32 width, u32 how, double* out) {
    reduce(messages, offsets, cells, width, how, out);
}

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_i64(const i64* messages, const i64* offsets, u64 cells, u32 width, u32 how, i64* out) {
    reduce(messages, offsets, cells, width, how, out);
}
