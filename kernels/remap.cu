// The second pass of the first stage, for a picture that is undistorted or rotated by a quarter turn.
// It makes the picture from the intermediate one that `unpack` has written.
//
// A block takes a cell at a time. The words that a cell needs lie close together whichever way it is
// turned, so the block's warps find most of them in the cache.
#include "readers.cuh"
#include "unpack.cuh"

struct RemapParams {
    UnpackParams pass;
    Reading reading;
};
ASSERT_SIZE(RemapParams, 232);
ASSERT_FIELD(RemapParams, pass, 0, 192);
ASSERT_FIELD(RemapParams, reading, 192, 40);

// For a frame whose picture is also wanted with the lens's distortion still in it.
struct RemapBothParams {
    RemapParams remap;
    Reading distorted;
    u32 offset;   // Of that picture's plane in the slot. It has the shape of the RGB plane.
    u32 tickets;  // It is written for each job whose ticket has any of these bits.
};
ASSERT_SIZE(RemapBothParams, 280);
ASSERT_FIELD(RemapBothParams, remap, 0, 232);
ASSERT_FIELD(RemapBothParams, distorted, 232, 40);
ASSERT_FIELD(RemapBothParams, offset, 272, 4);
ASSERT_FIELD(RemapBothParams, tickets, 276, 4);

// The quads in a row of a cell.
constexpr u32 QUADS = CELL / 4;
static_assert(QUADS * CELL == BLOCK, "a thread for each quad of a cell");

template <class Reader>
__device__ void paint(const Reading &reading, const Job &job, Canvas &canvas) {
    const Geometry &geometry = canvas.geometry;
    Reader reader(reading, job);
    TaskGrid grid(geometry.pitch / CELL);
    u32 cells = grid.across * ((geometry.height + CELL - 1) / CELL);
    for (u32 cell = blockIdx.x; cell < cells; cell += gridDim.x) {
        u32 x = grid.column(cell) * CELL + threadIdx.x % QUADS * 4;
        u32 y = grid.row(cell) * CELL + threadIdx.x / QUADS;
        if (x >= geometry.width || y >= geometry.height) continue;
        uint4 words = reader.four_at(x, y, geometry.width);
        constexpr u32 RGB = 0xffffff;
        u32 luma = __byte_perm(__byte_perm(words.x, words.y, 0x73),
                               __byte_perm(words.z, words.w, 0x73), 0x5410);
        canvas.put_anywhere({{words.x & RGB, words.y & RGB, words.z & RGB, words.w & RGB}, luma},
                            x, y);
        canvas.end_run();
    }
}

template <class Reader>
__device__ void remap(const RemapParams &params) {
    run_pass(params.pass,
             [&](const Job &job, Canvas &canvas) { paint<Reader>(params.reading, job, canvas); });
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) remap_turn(RemapParams params) {
    remap<StridedReader>(params);
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) remap_lens(RemapParams params) {
    remap<LensReader>(params);
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) remap_lens_both(RemapBothParams params) {
    const UnpackParams &pass = params.remap.pass;
    run_pass(pass, [&](const Job &job, Canvas &canvas) {
        paint<LensReader>(params.remap.reading, job, canvas);
        if (!(job.ticket & params.tickets)) return;
        const Targets only_rgb = {};
        u32 *plane = reinterpret_cast<u32 *>(job.picture + params.offset);
        Canvas distorted = {pass.geometry, pass.part, only_rgb, nullptr, plane};
        paint<StridedReader>(params.distorted, job, distorted);
    });
}
