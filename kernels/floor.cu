// For `bench` alone: in place of `unpack`, it reads the frame and does nothing with it.
#include "unpack.cuh"

struct ReadOnly {
    static constexpr u32 BLOCKS = 6;

    // The part's width counts chunks of sixteen bytes.
    __device__ static void convert(const Window &frame, const Palette &, Canvas &canvas) {
        const uint4 *chunks = reinterpret_cast<const uint4 *>(frame.frame);
        u32 all = 0;
#pragma unroll 4
        for (u32 i = blockIdx.x * BLOCK + threadIdx.x; i < frame.width; i += gridDim.x * BLOCK) {
            uint4 chunk = __ldg(chunks + i);
            all ^= chunk.x ^ chunk.y ^ chunk.z ^ chunk.w;
        }
        // Or the compiler would drop the loads.
        if (all == 0x5eadf00d) *canvas.picture = 1;
    }
};

UNPACK(floor, ReadOnly)
