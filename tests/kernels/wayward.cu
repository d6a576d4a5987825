// A custom kernel that misbehaves in one frame. It runs for `delay_us`, and if `index` is not zero it
// writes that word of its result, which may be out of bounds.
#include <steadyframe.cuh>

struct Wayward : steadyframe::Branch {
    struct Parameters {
        unsigned frame, delay_us;
        long long index;
    };
    struct State {
        unsigned frames = 100;
    };
    struct Result {
        unsigned words[4];
    };

    __device__ static void run(const steadyframe::Frame &, const Parameters &, State &, Result &) {}

    __device__ static void finish(const steadyframe::Frame &frame, const Parameters &parameters,
                                  State &state, Result &result) {
        uchar4 pixel = frame.rgb[frame.pitch + 1];
        result = {{state.frames, frame.luma[1], frame.previous_luma[1], pixel.y}};
        if (state.frames++ != 100 + parameters.frame) return;
        unsigned long long end = steadyframe::detail::gpu_time() + 1000ull * parameters.delay_us;
        for (unsigned turn = 0; turn < 1u << 28 && steadyframe::detail::gpu_time() < end; turn++) {}
        if (parameters.index) static_cast<volatile unsigned *>(result.words)[parameters.index] = 1;
    }
};

STEADYFRAME_BRANCH(Wayward)
