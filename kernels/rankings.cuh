// Top-k lists as heaps of 64-bit keys, the worst first. rankings.py describes the keys.

// Makes the bits of a float sort as a signed integer, and back.
__device__ __forceinline__ u32 flipped(u32 bits) { return bits ^ (bits >> 31) * 0x7fffffffu; }

__device__ __forceinline__ i64 key_of(float score, u32 number) {
    const u32 bits = __float_as_uint(score);  // a comparison of floats would take a denormal for 0
    return (i64)((u64)flipped(bits == 0x80000000u ? 0u : bits) << 32 | ~number);
}

// Puts a key in the place of the heap's first, and returns the new first.
__device__ __forceinline__ i64 sink(i64* heap, u32 size, i64 key) {
    u32 slot = 0;
    while (2 * slot + 1 < size) {
        u32 child = 2 * slot + 1;
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= key) break;
        heap[slot] = heap[child], slot = child;
    }
    heap[slot] = key;
    return heap[0];
}

