// The middle of all that is brighter than a threshold: a laser spot, say.
//
//     steadyframe run --kernel examples/centroid.cu,THRESHOLD=200 --dump out
#include <steadyframe.cuh>

#ifndef THRESHOLD
#define THRESHOLD 128
#endif

__device__ void add_once_a_warp(unsigned long long &sum, unsigned long long part) {
    for (unsigned step = 16; step; step /= 2) part += __shfl_down_sync(~0u, part, step);
    if (threadIdx.x % 32 == 0 && part) atomicAdd(&sum, part);
}

struct Centroid : steadyframe::Branch {
    struct Parameters {
        unsigned threshold = THRESHOLD;
    };
    // In device memory, where atomics are allowed. It lasts from frame to frame.
    struct State {
        unsigned long long x, y, pixels;
        unsigned frames;
    };
    struct Result {
        float x, y;
        unsigned pixels, frames;
    };

    __device__ static void run(const steadyframe::Frame &frame, const Parameters &parameters,
                               State &sums, Result &) {
        unsigned long long sum_x = 0, sum_y = 0, pixels = 0;
        frame.for_each_pixel([&](unsigned x, unsigned y) {
            if (frame.luma[y * frame.pitch + x] > parameters.threshold) {
                sum_x += x, sum_y += y, pixels++;
            }
        });
        add_once_a_warp(sums.x, sum_x);
        add_once_a_warp(sums.y, sum_y);
        add_once_a_warp(sums.pixels, pixels);
    }

    __device__ static void finish(const steadyframe::Frame &, const Parameters &, State &sums,
                                  Result &result) {
        float pixels = max(sums.pixels, 1ull);
        result = {sums.x / pixels, sums.y / pixels, unsigned(sums.pixels), ++sums.frames};
        sums.x = sums.y = sums.pixels = 0;
    }
};

STEADYFRAME_BRANCH(Centroid)
