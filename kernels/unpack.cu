// The first stage: reads the frame once, from mapped host memory, into RGB and luma.
#include "bayer.cuh"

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

// For the formats in which a pixel needs no neighbours: a warp takes a run of a row.
template <class Format>
struct ByRuns {
    static constexpr u32 BLOCKS = 4;

    __device__ static void convert(const Window &frame, const Palette &palette, Canvas &canvas) {
        __shared__ typename Format::Tiles tiles[WARPS];
        u32 across = (frame.width + RUN - 1) / RUN;
        u32 runs = across * ((frame.rows + Format::ROWS - 1) / Format::ROWS);

        for (u32 run = first_warp_task(); run < runs; run += warps_in_grid()) {
            u32 left = run % across * RUN, top = run / across * Format::ROWS;
            Window window = {frame.frame, frame.planes, left, top,
                             min(RUN, frame.width - left), frame.rows - top};
            Format format;
            format.read(window, tiles[warp()]);
            __syncwarp();
#pragma unroll
            for (u32 row = 0; row < Format::ROWS; row++) {
                if (row >= window.rows) break;
#pragma unroll 1
                for (u32 x = 4 * lane(); x < window.width; x += 4 * WARP) {
                    canvas.put(format.quad(tiles[warp()], palette, row, x), left + x, top + row);
                }
            }
            __syncwarp();
        }
    }
};

template <class Converter>
__device__ void unpack(const UnpackParams &params) {
    u64 started_at = gpu_time();
    Job job = receive_job(params);
    if (!job.skip) {
        signal_start(params.stage, job, started_at);
        Window frame = {job.input, params.planes, 0, 0, params.part.width, params.part.height};
        Canvas canvas = {params.geometry, params.part, job.picture, {0, 0, 0}};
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

UNPACK(yuyv, ByRuns<Packed422<0x6420, 0x51, 0x73>>)
UNPACK(uyvy, ByRuns<Packed422<0x7531, 0x40, 0x62>>)
UNPACK(nv12, ByRuns<Planar<1, 1, 1>>)
UNPACK(yuv420, ByRuns<Planar<2, 1, 1>>)
UNPACK(yuv411, ByRuns<Planar<2, 2, 0>>)
UNPACK(yuv422, ByRuns<Planar<2, 1, 0>>)
UNPACK(yuv444, ByRuns<Planar<2, 0, 0>>)
UNPACK(grey, ByRuns<Grey>)
UNPACK(rgb24, ByRuns<Packed24<0x4210>>)
UNPACK(bgr24, ByRuns<Packed24<0x4012>>)
UNPACK(deep_grey, ByRuns<DeepGrey>)
UNPACK(bayer, Bayer<1>)
UNPACK(deep_bayer, Bayer<2>)
