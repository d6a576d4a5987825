// The first stage: reads the frame once, from mapped host memory, into RGB and luma.
#include "formats.cuh"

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
    Plane planes[3];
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

struct ChannelSums {
    u32 sums[3] = {0, 0, 0};

    __device__ void add(const Quad &quad) {
        u32 red_blue = 0, all = 0;
#pragma unroll
        for (u32 rgb : quad.rgb) {
            red_blue += rgb & 0xff00ff;
            all += rgb;
        }
        sums[0] += red_blue & 0xffff;
        sums[1] += (all - red_blue) >> 8;
        sums[2] += red_blue >> 16;
    }

    __device__ void add_block_to(u64 *totals) const {
        __shared__ u64 of_warp[WARPS][3];
#pragma unroll
        for (u32 channel = 0; channel < 3; channel++) {
            u64 sum = warp_sum<u64>(sums[channel]);
            if (lane() == 0) of_warp[warp()][channel] = sum;
        }
        __syncthreads();
        if (threadIdx.x < 3) {
            u64 sum = 0;
            for (u32 i = 0; i < WARPS; i++) sum += of_warp[i][threadIdx.x];
            atomicAdd(totals + threadIdx.x, sum);
        }
    }
};

// `inside` counts the pixels from this quad to the row's end.
__device__ inline void blank_past_edge(Quad &quad, u32 inside) {
    quad.luma &= first_bytes(inside);
#pragma unroll
    for (u32 i = 1; i < 4; i++) quad.rgb[i] = i < inside ? quad.rgb[i] : 0;
}

template <class Format>
__device__ void convert_frame(const UnpackParams &params, const Job &job) {
    __shared__ typename Format::Tiles tiles[WARPS];
    const Geometry &geometry = params.geometry;
    u32 *luma = reinterpret_cast<u32 *>(job.picture);
    uint4 *rgb = reinterpret_cast<uint4 *>(job.picture + geometry.rgb_offset);
    u32 across = (geometry.width + RUN - 1) / RUN;
    u32 runs = across * ((geometry.height + Format::ROWS - 1) / Format::ROWS);
    ChannelSums sums;

    for (u32 run = first_warp_task(); run < runs; run += warps_in_grid()) {
        u32 left = run % across * RUN, top = run / across * Format::ROWS;
        Window window = {job.input, params.planes, left, top,
                         min(RUN, geometry.width - left), geometry.height - top};
        Format format;
        format.read(window, tiles[warp()]);
        __syncwarp();
#pragma unroll
        for (u32 row = 0; row < Format::ROWS; row++) {
            if (row >= window.rows) break;
#pragma unroll 1
            for (u32 x = 4 * lane(); x < window.width; x += 4 * WARP) {
                Quad quad = format.quad(tiles[warp()], params.colour, row, x);
                if (window.width - x < 4) blank_past_edge(quad, window.width - x);
                u32 at = ((top + row) * geometry.pitch + left + x) / 4;
                luma[at] = quad.luma;
                rgb[at] = make_uint4(quad.rgb[0], quad.rgb[1], quad.rgb[2], quad.rgb[3]);
                sums.add(quad);
            }
        }
        __syncwarp();
    }
    if (params.channel_sums) sums.add_block_to(params.channel_sums);
}

template <class Format>
__device__ void unpack(const UnpackParams &params) {
    u64 started_at = gpu_time();
    Job job = receive_job(params);
    if (!job.skip) {
        signal_start(params.stage, job, started_at);
        convert_frame<Format>(params, job);
    }
    if (is_last_block(params.stage, Wrote::DeviceMemory)) {
        if (threadIdx.x == 0) params.relay->ready = 0;
        if (!job.skip) signal_done(params.stage, job, started_at);
    }
}

// Asking for four blocks a multiprocessor allows enough registers that nothing spills.
#define UNPACK(name, ...)                                   \
    extern "C" __global__ void __launch_bounds__(BLOCK, 4)  \
    unpack_##name(UnpackParams params) {                    \
        unpack<__VA_ARGS__>(params);                        \
    }

UNPACK(yuyv, Packed422<0x6420, 0x51, 0x73>)
UNPACK(uyvy, Packed422<0x7531, 0x40, 0x62>)
UNPACK(nv12, Planar<1, 1, 1>)
UNPACK(yuv420, Planar<2, 1, 1>)
UNPACK(yuv411, Planar<2, 2, 0>)
UNPACK(yuv422, Planar<2, 1, 0>)
UNPACK(yuv444, Planar<2, 0, 0>)
UNPACK(grey, Grey)
UNPACK(rgb24, Packed24<0x4210>)
UNPACK(bgr24, Packed24<0x4012>)
