// A kernel of your own as a branch of steadyframe: see docs/api/custom-branches.md. It needs no other header.
//
//     struct Brightest : steadyframe::Branch {
//         struct Result { unsigned luma; };
//         __device__ static void run(const steadyframe::Frame &, const Parameters &, State &, Result &);
//     };
//     STEADYFRAME_BRANCH(Brightest)
#pragma once

namespace steadyframe {

// The unpacked picture, in device memory. Rows of all three are `pitch` pixels apart.
struct Frame {
    unsigned width, height, pitch;
    const unsigned char *luma;
    const uchar4 *rgb;  // Red is x, green y and blue z.
    // Of the last frame that was processed. In the first frame it is `luma`.
    const unsigned char *previous_luma;

    // Calls `visit(x, y)` for this thread's share of the pixels.
    template <class Visit>
    __device__ void for_each_pixel(Visit visit) const {
        for (unsigned y = blockIdx.x; y < height; y += gridDim.x)
            for (unsigned x = threadIdx.x; x < width; x += blockDim.x) visit(x, y);
    }
};

// What a branch has unless it declares its own.
struct Branch {
    struct Parameters {};
    struct State {};

    // One thread calls it, when every thread has returned from `run`.
    template <class... Arguments>
    __device__ static void finish(const Frame &, Arguments &...) {}
};

// Not for users. PTX that was compiled with it must keep working, so a change in these structs needs
// a new name for the entry point. They are mirrored in src/backend/cuda/params.rs and
// src/plan/.
namespace detail {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 BLOCK = 256;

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
// multiple of 32, and the pixels past `width` are zero.
struct Geometry {
    u32 width;
    u32 height;
    u32 pitch;
    u32 rgb_offset;
};

__device__ inline bool leads_grid() { return blockIdx.x == 0 && threadIdx.x == 0; }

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

__device__ inline u8 *result_of(const Stage &stage, const Job &job) {
    return job.results + stage.result_offset;
}

// Every branch runs through this, ours and yours. All threads call `work(job)`, and then those of the
// last block `conclude(job)`.
template <class Work, class Conclude>
__device__ inline void run_branch(const Stage &stage, Work work, Conclude conclude) {
    Job job = *stage.job;
    if (job.skip) return;
    u64 started_at = gpu_time();
    signal_start(stage, job, started_at);
    work(job);
    if (is_last_block(stage, Wrote::HostMemory)) {
        conclude(job);
        signal_done(stage, job, started_at);
    }
}

template <class Work>
__device__ inline void run_branch(const Stage &stage, Work work) {
    run_branch(stage, work, [](const Job &) {});
}

struct OwnParams {
    Stage stage;
    Geometry geometry;
};

template <class Own>
__device__ inline void run_own(const OwnParams &params, const typename Own::Parameters &parameters,
                               typename Own::State &state) {
    static_assert(alignof(typename Own::Result) <= 256, "a result is aligned to 256 bytes");
    auto frame = [&](const Job &job) -> Frame {
        const Geometry &geometry = params.geometry;
        const uchar4 *rgb = reinterpret_cast<const uchar4 *>(job.picture + geometry.rgb_offset);
        const u8 *previous = job.previous ? job.previous : job.picture;
        return {geometry.width, geometry.height, geometry.pitch, job.picture, rgb, previous};
    };
    auto result = [&](const Job &job) {
        return reinterpret_cast<typename Own::Result *>(result_of(params.stage, job));
    };
    auto work = [&](const Job &job) { Own::run(frame(job), parameters, state, *result(job)); };
    run_branch(params.stage, work, [&](const Job &job) {
        if (threadIdx.x != 0) return;
        __threadfence();
        Own::finish(frame(job), parameters, state, *result(job));
    });
}

}  // namespace detail
}  // namespace steadyframe

// Once in a file, outside any namespace.
#define STEADYFRAME_BRANCH(Own)                                                               \
    extern "C" {                                                                              \
    __device__ Own::Parameters steadyframe_parameters = {};                                   \
    __device__ Own::State steadyframe_state = {};                                             \
    __device__ unsigned long long steadyframe_result_bytes = sizeof(Own::Result);             \
    __global__ void __launch_bounds__(steadyframe::detail::BLOCK)                             \
    steadyframe_branch_1(steadyframe::detail::OwnParams params) {                             \
        steadyframe::detail::run_own<Own>(params, steadyframe_parameters, steadyframe_state); \
    }                                                                                         \
    }
