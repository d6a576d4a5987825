// The `unpack` kernels for every format but Bayer. In these formats a pixel needs no neighbours, so
// each warp converts one run of a row on its own.
#include "unpack.cuh"

// Converts a frame run by run. `Format` is one of the structs in formats.cuh.
template <class Format>
struct ByRuns {
    static constexpr u32 BLOCKS = 4;

    __device__ static void convert(const UnpackParams &params, const Window &frame,
                                   const Conversion &conversion, Canvas &canvas) {
        __shared__ typename Format::Tiles tiles[WARPS];
        u32 runs_across = (frame.width + RUN - 1) / RUN;
        u32 runs = runs_across * params.row_group_count;

        for (u32 run = first_warp_task(); run < runs; run += warps_in_grid()) {
            u32 left = run % runs_across * RUN;
            RowGroup group = params.row_groups[run / runs_across];
            Window window = {frame.frame, frame.planes, left, group.top,
                             min(RUN, frame.width - left), frame.rows - group.top};
            Format format;
            format.read(window, tiles[warp()]);
            if (group.kept) {
                // The copy is as far from a multiple of 16 as the frame is.
                Window copy = window;
                copy.frame = params.kept_frame + (u64)frame.frame % 16;
                format.keep(copy, group.kept, tiles[warp()]);
            }
            if (!canvas.has_planes()) continue;
            __syncwarp();
#pragma unroll
            for (u32 row = 0; row < Format::ROWS; row++) {
                canvas.put_run(left, group.top + row, window.width, [&](u32 turn) {
                    return format.quad(tiles[warp()], conversion, row, turn);
                });
            }
            __syncwarp();
        }
    }
};

// The whole first stage if every branch reads the capture buffer itself. It only relays the job.
extern "C" __global__ void __launch_bounds__(BLOCK) unpack_nothing(UnpackParams params) {
    run_pass(params, [](const Job &, Canvas &) {});
}

// The host finds a kernel by the name of its pixel format.
UNPACK(yuyv, ByRuns<Packed422<0x6420, 0x51, 0x73>>)
UNPACK(uyvy, ByRuns<Packed422<0x7531, 0x40, 0x62>>)
UNPACK(yvyu, ByRuns<Packed422<0x6420, 0x73, 0x51>>)
UNPACK(nv12, ByRuns<Planar<1, 1, 1>>)
UNPACK(nv21, ByRuns<Planar<1, 1, 1, 1>>)
UNPACK(nv16, ByRuns<Planar<1, 1, 0>>)
UNPACK(nv24, ByRuns<Planar<1, 0, 0>>)
UNPACK(yuv420, ByRuns<Planar<2, 1, 1>>)
UNPACK(yuv411, ByRuns<Planar<2, 2, 0>>)
UNPACK(yuv422, ByRuns<Planar<2, 1, 0>>)
UNPACK(yuv444, ByRuns<Planar<2, 0, 0>>)
UNPACK(grey, ByRuns<Grey>)
UNPACK(rgb24, ByRuns<PackedRgb<3, 0x4210>>)
UNPACK(bgr24, ByRuns<PackedRgb<3, 0x4012>>)
UNPACK(rgba, ByRuns<PackedRgb<4, 0x4210>>)
UNPACK(bgrx, ByRuns<PackedRgb<4, 0x4012>>)
UNPACK(deep_grey, ByRuns<DeepGrey>)
