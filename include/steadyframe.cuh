// Lets a kernel of your own run as a branch of steadyframe: see docs/api/custom-branches.md. This
// header includes no other, so NVRTC can compile it without the toolkit's headers.
//
//     struct Brightest : steadyframe::Branch {
//         struct Result { unsigned luma; };
//         __device__ static void run(const steadyframe::Frame &, const Parameters &, State &, Result &);
//     };
//     STEADYFRAME_BRANCH(Brightest)
#pragma once

namespace steadyframe {

// The unpacked picture, in device memory. In all three planes, rows are `pitch` pixels apart.
struct Frame {
    unsigned width, height, pitch;
    const unsigned char *luma;
    const uchar4 *rgb;  // Red is x, green y and blue z.
    // The luma of the last frame that was processed. In the first frame it equals `luma`.
    const unsigned char *previous_luma;

    // Calls `visit(x, y)` for this thread's share of the pixels.
    template <class Visit>
    __device__ void for_each_pixel(Visit visit) const {
        for (unsigned y = blockIdx.x; y < height; y += gridDim.x)
            for (unsigned x = threadIdx.x; x < width; x += blockDim.x) visit(x, y);
    }
};

// The base of every custom branch. It supplies defaults for the parts that a branch may leave out.
struct Branch {
    struct Parameters {};
    struct State {};

    // One thread calls `finish`, after every thread has returned from `run`.
    template <class... Arguments>
    __device__ static void finish(const Frame &, Arguments &...) {}
};

// The `detail` namespace is not for users. It ends up in their PTX, which must keep working, so a
// change to the layout of these structs needs a new name for the entry point. The host declares the
// same structs in Rust, and kernels/offsets.cuh asserts the offset of every field.
namespace detail {

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

// The number of threads in a block.
constexpr u32 BLOCK = 256;

// The constants that convert a raw sample to linear light. See `Levels` in src/image/.
struct Levels {
    u32 shift, most, black;
    u32 factors[3];
};

// Everything that changes from frame to frame. A CUDA graph fixes its kernels' arguments, so the
// kernels read these values from memory.
struct Job {
    u32 ticket;          // Never zero. Each stage stores it in its done word.
    u32 skip;            // If this is not zero, the kernels touch no buffer.
    const u8 *input;     // The capture buffer, in mapped host memory.
    u8 *picture;         // The slot's device memory: luma, then RGB.
    const u8 *previous;  // The last frame's picture, or null.
    u8 *results;         // The slot's mapped host memory: signals, then results.
    // A raw frame has only one plane, so no frame needs both of these.
    union {
        Levels levels;
        // How far the second and the third plane lie from their offsets: a multiple of 16 bytes.
        long long plane_shifts[2];
    };
};

// A stage's progress, in mapped host memory. Kernels write it with plain stores, because Nano and
// TX2 have no atomics there. The times are from `gpu_time`.
struct __align__(64) Signal {
    u64 started_at;
    u64 last_block_at;  // The start time of the block that ended last.
    u64 ended_at;
    u32 started;  // The job's ticket, once the stage has started.
    u32 done;     // The done word: the job's ticket, once the results are visible to the host.
};

// The first part of every kernel's argument.
struct Stage {
    const Job *job;     // The copy of the job that `unpack` makes in device memory.
    u32 *blocks_done;   // Counts the blocks that have finished, and wraps to zero with the last.
    u32 index;          // The stage's index, which is also the index of its signal.
    u32 result_offset;  // Where the stage's result starts in the slot, in bytes.
};

// The shape of the unpacked picture. Luma has one byte per pixel, and RGB one word with red lowest.
// Rows of both are `pitch` pixels apart, a multiple of 32, and the pixels past `width` are zero.
struct Geometry {
    u32 width;
    u32 height;
    u32 pitch;
    u32 rgb_offset;
};

// Returns true in exactly one thread of the launch.
__device__ inline bool leads_grid() { return blockIdx.x == 0 && threadIdx.x == 0; }

// Returns the GPU's clock, in nanoseconds. One 64-bit read of the timer can tear on older Jetsons,
// so this reads the high half before and after the low half.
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

// Marks the stage as started, so that the host can name the stage in which a hang or fault occurred.
__device__ inline void signal_start(const Stage &stage, const Job &job, u64 started_at) {
    if (leads_grid()) {
        signal_of(stage, job).started_at = started_at;
        signal_of(stage, job).started = job.ticket;
    }
}

enum class Wrote { DeviceMemory, HostMemory };

// Fences this block's writes and counts the block as finished. Returns true in all the threads of
// the block that finishes last.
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

// Stores the done word. Only the last block may call this. The fence orders every block's results
// before the done word.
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

// Runs a branch, built-in or custom. All threads call `work(job)`, and then the threads of the last
// block call `conclude(job)`.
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

// The argument of a custom branch's kernel.
struct OwnParams {
    Stage stage;
    Geometry geometry;
};

// Runs the custom branch `Own`, which is the user's struct.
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

// Defines the entry point and the variables that steadyframe looks for. Use this macro once in a
// file, outside any namespace.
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
