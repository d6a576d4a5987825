// What every stage shares: the job, the picture's geometry, and the fences that publish results.
// The structs are mirrored in src/backend/cuda/params.rs and src/memory/layout.rs.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 BLOCK = 256;
constexpr u32 WARP = 32;
constexpr u32 WARPS = BLOCK / WARP;
constexpr u32 ALL_LANES = 0xffffffff;
// The side of a corner's cell, and of a tile of `stats`.
constexpr u32 CELL = 32;

// From a raw sample to linear light; see src/image/levels.rs.
struct Levels {
    u32 shift, most, black;
    u32 factors[3];
};

// Everything that changes from frame to frame. A graph freezes kernel arguments, so it lives here.
struct Job {
    u32 ticket;          // Never zero; stored in each stage's done word.
    u32 skip;            // Non-zero: touch no buffer.
    const u8 *input;     // The capture buffer, in mapped host memory.
    u8 *picture;         // The slot's device memory: luma, then RGB.
    const u8 *previous;  // The last frame's picture, or null.
    u8 *results;         // The slot's mapped host memory: signals, then results.
    Levels levels;
};

// A stage's progress, in mapped host memory. Plain stores only: Nano and TX2 have no atomics there.
struct __align__(64) Signal {
    u64 started_at;
    u64 last_block_at;  // When the block that ended last began.
    u64 ended_at;
    u32 started;
    u32 done;
};

struct Stage {
    const Job *job;    // The copy that `unpack` hands on in device memory.
    u32 *blocks_done;  // Wraps to zero with the last block.
    u32 index;         // Of this stage's signal.
    u32 result_offset;
};

// Luma is a byte a pixel and RGB a word (R lowest). Rows of both are `pitch` pixels apart, a
// multiple of CELL, and the pixels past `width` are zero.
struct Geometry {
    u32 width;
    u32 height;
    u32 pitch;
    u32 rgb_offset;
};

__device__ inline u32 lane() { return threadIdx.x % WARP; }
__device__ inline u32 warp() { return threadIdx.x / WARP; }
__device__ inline u32 first_warp_task() { return blockIdx.x * WARPS + warp(); }
__device__ inline u32 warps_in_grid() { return gridDim.x * WARPS; }
__device__ inline bool leads_grid() { return blockIdx.x == 0 && threadIdx.x == 0; }
__device__ inline u32 byte_of(u32 word, u32 index) { return __byte_perm(word, 0, 0x4440 + index); }

// A small whole number plus BIAS is a float whose low bits are that number, which saves a
// conversion.
constexpr float BIAS = 1 << 23;
constexpr u32 BIAS_BITS = 0x4b000000;
__device__ inline float biased(u32 word, u32 index) {
    return __uint_as_float(__byte_perm(word, BIAS_BITS, 0x7440 + index));
}

// A mask over the first `count` bytes of a word; `count` may lie outside 0..4.
__device__ inline u32 first_bytes(int count) {
    return count >= 4 ? ~0u : count <= 0 ? 0 : (1u << 8 * count) - 1;
}

template <class T>
__device__ inline T warp_sum(T value) {
    for (u32 step = WARP / 2; step; step /= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// One 64-bit read of the timer can tear on older Jetsons, so read high, low, high.
__device__ inline u64 gpu_time() {
    u32 high, low, high_again;
    asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(high));
    asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(low));
    asm volatile("mov.u32 %0, %%globaltimer_hi;" : "=r"(high_again));
    return (u64)high_again << 32 | (high == high_again ? low : 0);
}

__device__ inline volatile Signal &signal_of(const Stage &stage, const Job &job) {
    return reinterpret_cast<volatile Signal *>(job.results)[stage.index];
}

// Tells the host that the stage runs, so that a hang or a fault can be laid at its door.
__device__ inline void signal_start(const Stage &stage, const Job &job, u64 started_at) {
    if (leads_grid()) {
        signal_of(stage, job).started_at = started_at;
        signal_of(stage, job).started = job.ticket;
    }
}

enum class Wrote { DeviceMemory, HostMemory };

// Fences this block's writes and counts it done. True, for all its threads, in the last block.
__device__ inline bool is_last_block(const Stage &stage, Wrote wrote) {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
        if (wrote == Wrote::HostMemory) __threadfence_system();
        else __threadfence();
        last = atomicInc(stage.blocks_done, gridDim.x - 1) == gridDim.x - 1;
    }
    return __syncthreads_or(last);
}

// For the last block alone. The fence orders every block's results before the done word.
__device__ inline void signal_done(const Stage &stage, const Job &job, u64 started_at) {
    __syncthreads();
    if (threadIdx.x == 0) {
        signal_of(stage, job).last_block_at = started_at;
        signal_of(stage, job).ended_at = gpu_time();
        __threadfence_system();
        signal_of(stage, job).done = job.ticket;
    }
}
