// The conversion of every format but Bayer. In these formats a pixel needs no neighbours, so each warp
// converts one run of a row on its own.
//
// The kernels are in two files, because the driver compiles a whole file to run one of its kernels.
// The host finds a kernel by the name of its pixel format.
#pragma once
#include "unpack.cuh"

// Converts a frame run by run. `Format` is one of the structs in formats.cuh.
template <class Format>
struct ByRuns {
    static constexpr u32 BLOCKS = Format::BLOCKS;

    // A run whose bytes are on their way into the warp's registers.
    struct Run {
        u32 left;
        RowGroup group;
        Format format;

        __device__ Window window_in(const Window &frame) const {
            return {frame.frame, frame.planes, left, group.top, min(RUN, frame.width - left),
                    frame.rows - group.top};
        }
    };

    __device__ static void begin_frame(const Job &job) { Format::begin_frame(job.plane_shifts); }

    __device__ static void convert(const UnpackParams &params, const Window &frame,
                                   const Conversion &conversion, Canvas &canvas) {
        __shared__ typename Format::Tiles all_tiles[WARPS];
        typename Format::Tiles &tiles = all_tiles[warp()];
        // A `TaskGrid` would take one register more than the planar formats have to spare.
        u32 runs_across = (frame.width + RUN - 1) / RUN;
        u32 runs = runs_across * params.row_group_count;
        Run next;
        auto fetch = [&](u32 index) {
            if (index >= runs) return;
            next.left = index % runs_across * RUN;
            next.group = params.row_groups[index / runs_across];
            next.format.fetch(next.window_in(frame));
        };

        fetch(first_warp_task());
        for (u32 index = first_warp_task(); index < runs; index += warps_in_grid()) {
            Run run = next;
            Window window = run.window_in(frame);
            run.format.share(tiles);
            if (run.group.kept) {
                // The copy is as far from a multiple of 16 as the frame is.
                Window copy = window;
                copy.frame = params.kept_frame + (u64)frame.frame % 16;
                run.format.keep(copy, run.group.kept, tiles);
            }
            // Fetching the next run early lets it cross the bus while this one is converted.
            fetch(index + warps_in_grid());
            if (!canvas.has_planes()) continue;
            __syncwarp();
#pragma unroll
            for (u32 row = 0; row < Format::ROWS; row++) {
                canvas.put_run(window.x, window.y + row, window.width, [&](u32 turn) {
                    return run.format.quad(tiles, conversion, row, turn);
                });
            }
            __syncwarp();
        }
    }
};
