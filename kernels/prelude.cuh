// Types and warp-level steps for all kernels. `Program` puts this text before each .cu file. NVRTC has no standard headers.

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffffu;

__device__ __forceinline__ u32 lane_id() { return threadIdx.x % WARP; }

// Casts between float and double that keep denormals, as the CPU does. CuPy compiles with -ftz=true, under which a
// plain cast turns a denormal float into 0.
#ifdef __CUDA_ARCH__
__device__ __forceinline__ double widened(float value) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
}

__device__ __forceinline__ float narrowed(double value) {
    float narrow;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
    return narrow;
}
#endif

__device__ __forceinline__ double widened(double value) { return value; }

// The functions below must be reached by all lanes of a warp. A sum or a maximum is returned to every lane.

template <class Number> __device__ __forceinline__ Number warp_sum(Number value) {
    for (u32 step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

template <class Number> __device__ __forceinline__ Number warp_max(Number value) {
    for (u32 step = WARP / 2; step; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// Appends `value` to a queue from each lane that `wants` to, with one atomic for the warp.
__device__ __forceinline__ void warp_append(u32* queue, u64* size, bool wants, u32 value) {
    const u32 lanes = __ballot_sync(ALL_LANES, wants);
    if (!lanes) return;
    u64 first = 0;
    if (lane_id() == 0) first = atomicAdd(size, (u64)__popc(lanes));
    first = __shfl_sync(ALL_LANES, first, 0);
    if (wants) queue[first + __popc(lanes & ((1u << lane_id()) - 1))] = value;
}

// The sum of `count` over this lane and those below it.
__device__ __forceinline__ u32 warp_prefix(u32 count) {
    for (u32 step = 1; step < WARP; step *= 2) {
        const u32 below = __shfl_up_sync(ALL_LANES, count, step);
        if (lane_id() >= step) count += below;
    }
    return count;
}

// Reserves `count` slots in a queue for each lane, with one atomic for the warp, and returns the lane's first slot.
__device__ __forceinline__ u64 warp_reserve(u64* size, u32 count) {
    const u32 through = warp_prefix(count);
    u64 first = 0;
    if (lane_id() == WARP - 1) first = atomicAdd(size, (u64)through);
    return __shfl_sync(ALL_LANES, first, WARP - 1) + through - count;
}
