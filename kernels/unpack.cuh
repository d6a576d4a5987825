// The common part of every kernel of the first stage, `unpack`. That stage reads the frame once, from
// mapped host memory, and writes to device memory what the branches need of it.
//
// The stage is one kernel, or two that run one after the other, which are called its *passes*.
#pragma once
#include "canvas.cuh"

// A copy of the job in device memory, for the other blocks and the later stages. If every block
// read the original in host memory, each read would cost about a microsecond on the bus.
struct Relay {
    Job job;
    u64 first_pass_ran;  // The run time of the first pass, for the second pass's stamp.
    u32 ready;           // Not zero while the first pass runs and `job` is complete.
};
ASSERT_SIZE(Relay, 80);
ASSERT_FIELD(Relay, job, 0, 64);
ASSERT_FIELD(Relay, first_pass_ran, 64, 8);
ASSERT_FIELD(Relay, ready, 72, 4);

// The rows of the part that share a row of chroma. Most formats have one row in a group.
struct __align__(4) RowGroup {
    u16 top;
    u16 kept;  // One bit for each row, which is set if that row is copied for the tensors.
};
ASSERT_SIZE(RowGroup, 4);
ASSERT_FIELD(RowGroup, top, 0, 2);
ASSERT_FIELD(RowGroup, kept, 2, 2);

struct UnpackParams {
    Stage stage;
    Geometry geometry;
    const Job *mapped_job;  // The job as the host wrote it, in mapped memory. Null in a second pass.
    Relay *relay;
    u64 *channel_sums;  // Null unless `stats` is on. Summed here, where the RGB is in registers.
    const u8 *tones;    // For raw formats: the table from linear light to an 8-bit level.
    const RowGroup *row_groups;  // The rows that this pass converts. Bayer always converts them all.
    u8 *kept_frame;              // Takes the kept rows. See KEPT_PLANE_GAP for their places.
    Targets targets;
    Plane planes[3];
    Part part;
    Colour colour;
    u32 row_group_count;
    u32 is_last_pass;
    u32 unused;  // Explicit padding.
};
ASSERT_SIZE(UnpackParams, 192);
ASSERT_FIELD(UnpackParams, stage, 0, 24);
ASSERT_FIELD(UnpackParams, geometry, 24, 16);
ASSERT_FIELD(UnpackParams, mapped_job, 40, 8);
ASSERT_FIELD(UnpackParams, relay, 48, 8);
ASSERT_FIELD(UnpackParams, channel_sums, 56, 8);
ASSERT_FIELD(UnpackParams, tones, 64, 8);
ASSERT_FIELD(UnpackParams, row_groups, 72, 8);
ASSERT_FIELD(UnpackParams, kept_frame, 80, 8);
ASSERT_FIELD(UnpackParams, targets, 88, 16);
ASSERT_FIELD(UnpackParams, planes, 104, 24);
ASSERT_FIELD(UnpackParams, part, 128, 28);
ASSERT_FIELD(UnpackParams, colour, 156, 24);
ASSERT_FIELD(UnpackParams, row_group_count, 180, 4);
ASSERT_FIELD(UnpackParams, is_last_pass, 184, 4);
ASSERT_FIELD(UnpackParams, unused, 188, 4);

constexpr u32 JOB_WORDS = sizeof(Job) / 4;
constexpr u32 RELAY_SPINS = 4096;

// Returns the job, in every thread. Block 0 reads it from host memory and copies it to the relay,
// where the other blocks read it. CUDA does not promise that block 0 runs first, so a block that
// has polled the relay RELAY_SPINS times reads the original.
__device__ Job receive_job(const UnpackParams &params) {
    __shared__ Job job;
    if (warp() == 0) {
        volatile u32 &ready = params.relay->ready;
        volatile u32 *copy = reinterpret_cast<volatile u32 *>(&params.relay->job);
        const volatile u32 *from = reinterpret_cast<const volatile u32 *>(params.mapped_job);
        for (u32 spin = 0; blockIdx.x != 0 && spin < RELAY_SPINS; spin++) {
            if (ready) {
                __threadfence();
                from = copy;
                break;
            }
        }
        if (lane() < JOB_WORDS) {
            u32 word = from[lane()];
            reinterpret_cast<u32 *>(&job)[lane()] = word;
            if (blockIdx.x == 0) {
                copy[lane()] = word;
                __threadfence();
            }
        }
        __syncwarp();
        if (leads_grid()) ready = 1;
    }
    __syncthreads();
    return job;
}

// Runs one pass. `paint(job, canvas)` does its work. The first pass signals the stage's start, and
// the last pass its end.
template <class Paint>
__device__ void run_pass(const UnpackParams &params, Paint paint) {
    u64 started_at = gpu_time();
    bool is_first_pass = params.mapped_job;
    Job job = is_first_pass ? receive_job(params) : *params.stage.job;
    if (!job.skip) {
        if (is_first_pass) signal_start(params.stage, job, started_at);
        Canvas canvas = Canvas::on(params.geometry, params.part, params.targets, job);
        paint(job, canvas);
        if (params.channel_sums) canvas.add_block_to(params.channel_sums);
    }
    if (!is_last_block(params.stage, Wrote::DeviceMemory)) return;
    if (!is_first_pass) {
        // The host takes the time from this stamp to the end as the stage's run time, and all time
        // before it as waiting for the GPU. A wait between the passes must count as waiting too.
        started_at -= params.relay->first_pass_ran;
    } else if (threadIdx.x == 0) {
        params.relay->first_pass_ran = gpu_time() - started_at;
        params.relay->ready = 0;
    }
    if (params.is_last_pass && !job.skip) signal_done(params.stage, job, started_at);
}

// The body of a kernel that reads the frame. `Converter::convert` does what depends on the format.
template <class Converter>
__device__ void unpack(const UnpackParams &params) {
    run_pass(params, [&](const Job &job, Canvas &canvas) {
        Converter::begin_frame(job);
        Window frame = {job.input, params.planes, 0, 0, params.part.width, params.part.height};
        Converter::convert(params, frame, {params.colour, job.levels, params.tones}, canvas);
    });
}

// Defines the kernel `unpack_<name>` for a converter. The launch bounds ask for only BLOCKS blocks
// per multiprocessor, which leaves each thread enough registers that nothing spills.
#define UNPACK(name, ...)                                                    \
    extern "C" __global__ void __launch_bounds__(BLOCK, __VA_ARGS__::BLOCKS) \
    unpack_##name(UnpackParams params) {                                     \
        unpack<__VA_ARGS__>(params);                                         \
    }
