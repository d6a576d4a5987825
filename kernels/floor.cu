// A stand-in for `unpack` that reads the frame and does nothing with it. `steadyframe bench` times
// this kernel to show the least time that `unpack` could take.
#include "unpack.cuh"

struct ReadOnly {
    static constexpr u32 BLOCKS = 6;

    __device__ static void begin_frame(const Job &) {}

    // For this kernel, the host gives the frame's width in chunks of sixteen bytes.
    __device__ static void convert(const UnpackParams &, const Window &frame, const Conversion &,
                                   Canvas &canvas) {
        const uint4 *chunks = reinterpret_cast<const uint4 *>(frame.frame);
        u32 checksum = 0;
#pragma unroll 4
        for (u32 i = blockIdx.x * BLOCK + threadIdx.x; i < frame.width; i += gridDim.x * BLOCK) {
            uint4 chunk = __ldg(chunks + i);
            checksum ^= chunk.x ^ chunk.y ^ chunk.z ^ chunk.w;
        }
        // Without a use of the checksum, the compiler would drop the loads.
        if (checksum == 0x5eadf00d) *canvas.luma_plane = 1;
    }
};

UNPACK(floor, ReadOnly)
