// The common part of every `unpack` kernel. `unpack` is the first stage: it reads the frame once,
// from mapped host memory, and writes RGB and luma to device memory.
#pragma once
#include "canvas.cuh"

// A copy of the job in device memory, for the other blocks and the later stages. If every block
// read the original in host memory, each read would cost about a microsecond on the bus.
struct Relay {
    Job job;
    u32 ready;  // Not zero while `unpack` runs and `job` is complete.
};
ASSERT_SIZE(Relay, 72);
ASSERT_FIELD(Relay, job, 0, 64);
ASSERT_FIELD(Relay, ready, 64, 4);

struct UnpackParams {
    Stage stage;
    Geometry geometry;
    const Job *mapped_job;  // The job as the host wrote it, in mapped host memory.
    Relay *relay;
    u64 *channel_sums;  // Null unless `stats` is on. Summed here, where the RGB is in registers.
    const u8 *tones;    // For raw formats: the table from linear light to an 8-bit level.
    Plane planes[3];
    Part part;
    Colour colour;
};
ASSERT_SIZE(UnpackParams, 144);
ASSERT_FIELD(UnpackParams, stage, 0, 24);
ASSERT_FIELD(UnpackParams, geometry, 24, 16);
ASSERT_FIELD(UnpackParams, mapped_job, 40, 8);
ASSERT_FIELD(UnpackParams, relay, 48, 8);
ASSERT_FIELD(UnpackParams, channel_sums, 56, 8);
ASSERT_FIELD(UnpackParams, tones, 64, 8);
ASSERT_FIELD(UnpackParams, planes, 72, 24);
ASSERT_FIELD(UnpackParams, part, 96, 24);
ASSERT_FIELD(UnpackParams, colour, 120, 24);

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

// The body of an `unpack` kernel. `Converter::convert` does the work that depends on the format.
template <class Converter>
__device__ void unpack(const UnpackParams &params) {
    u64 started_at = gpu_time();
    Job job = receive_job(params);
    if (!job.skip) {
        signal_start(params.stage, job, started_at);
        Window frame = {job.input, params.planes, 0, 0, params.part.width, params.part.height};
        Canvas canvas = {params.geometry, params.part, job.picture};
        Converter::convert(frame, {params.colour, job.levels, params.tones}, canvas);
        if (params.channel_sums) canvas.add_block_to(params.channel_sums);
    }
    if (is_last_block(params.stage, Wrote::DeviceMemory)) {
        if (threadIdx.x == 0) params.relay->ready = 0;
        if (!job.skip) signal_done(params.stage, job, started_at);
    }
}

// Defines the kernel `unpack_<name>` for a converter. The launch bounds ask for only BLOCKS blocks
// per multiprocessor, which leaves each thread enough registers that nothing spills.
#define UNPACK(name, ...)                                                    \
    extern "C" __global__ void __launch_bounds__(BLOCK, __VA_ARGS__::BLOCKS) \
    unpack_##name(UnpackParams params) {                                     \
        unpack<__VA_ARGS__>(params);                                         \
    }
