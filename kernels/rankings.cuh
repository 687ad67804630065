// Top-k lists as min-heaps of 64-bit keys, with the worst entry at the root. rankings.py describes the keys.

// Makes the bits of a float sort as a signed integer, and back.
__device__ __forceinline__ u32 flipped(u32 bits) { return bits ^ (bits >> 31) * 0x7fffffffu; }

// Packs a score and an index. -0 counts as 0.
__device__ __forceinline__ i64 key_of(float score, u32 index) {
    const u32 bits = __float_as_uint(score);  // a comparison of floats would take a denormal for 0
    return (i64)((u64)flipped(bits == 0x80000000u ? 0u : bits) << 32 | ~index);
}

// Replaces the root of the heap by `key`, sifts that down, and returns the new root.
__device__ __forceinline__ i64 sink(i64* heap, u32 size, i64 key) {
    u32 slot = 0;
    while (2 * slot + 1 < size) {
        u32 child = 2 * slot + 1;
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= key) break;
        heap[slot] = heap[child];
        slot = child;
    }
    heap[slot] = key;
    return heap[0];
}

// Offers each lane's key to a heap whose root is `worst`, and returns the new root. All lanes of a warp must call it.
__device__ __forceinline__ i64 warp_offer(i64* heap, u32 size, i64 own, i64 worst) {
    u32 lanes = __ballot_sync(ALL_LANES, own > worst);
    if (!lanes) return worst;
    for (; lanes; lanes &= lanes - 1) {
        const i64 key = __shfl_sync(ALL_LANES, own, __ffs(lanes) - 1);
        if (lane_id() == 0 && key > worst) worst = sink(heap, size, key);
    }
    return __shfl_sync(ALL_LANES, worst, 0);
}
