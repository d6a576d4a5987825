// The first stage: reads the frame once, from mapped host memory, into RGB and luma.
#pragma once
#include "canvas.cuh"

// The job's copy in device memory. Were every block to read the original, each would cost about a
// microsecond on the bus.
struct Relay {
    Job job;
    u32 ready;
};

struct UnpackParams {
    Stage stage;
    Geometry geometry;
    const Job *mapped_job;
    Relay *relay;
    u64 *channel_sums;  // For `stats`, summed here where the RGB is at hand. Null if it is off.
    const u8 *tones;
    Plane planes[3];
    Part part;
    Colour colour;
};

constexpr u32 JOB_WORDS = sizeof(Job) / 4;
constexpr u32 RELAY_SPINS = 4096;

// Block 0 fetches the job and hands it on. Nothing promises that block 0 runs first, so a block
// that has waited long enough reads the original.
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

// Asking for no more than BLOCKS a multiprocessor allows enough registers that nothing spills.
#define UNPACK(name, ...)                                                    \
    extern "C" __global__ void __launch_bounds__(BLOCK, __VA_ARGS__::BLOCKS) \
    unpack_##name(UnpackParams params) {                                     \
        unpack<__VA_ARGS__>(params);                                         \
    }
