// A custom branch that finds the centroid of all pixels brighter than a threshold, such as a laser
// spot.
//
//     steadyframe run --kernel examples/centroid.cu,THRESHOLD=200 --dump out
#include <steadyframe.cuh>

#ifndef THRESHOLD
#define THRESHOLD 128
#endif

// Adds every lane's `part` to `sum`, with one atomic operation for the whole warp.
__device__ void add_per_warp(unsigned long long &sum, unsigned long long part) {
    for (unsigned step = 16; step; step /= 2) part += __shfl_down_sync(~0u, part, step);
    if (threadIdx.x % 32 == 0 && part) atomicAdd(&sum, part);
}

struct Centroid : steadyframe::Branch {
    struct Parameters {
        unsigned threshold = THRESHOLD;
    };
    // The state is in device memory, where atomics are allowed. It lasts from frame to frame.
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
                sum_x += x;
                sum_y += y;
                pixels++;
            }
        });
        add_per_warp(sums.x, sum_x);
        add_per_warp(sums.y, sum_y);
        add_per_warp(sums.pixels, pixels);
    }

    __device__ static void finish(const steadyframe::Frame &, const Parameters &, State &sums,
                                  Result &result) {
        float pixels = max(sums.pixels, 1ull);
        sums.frames++;
        result = {sums.x / pixels, sums.y / pixels, unsigned(sums.pixels), sums.frames};
        sums.x = sums.y = sums.pixels = 0;
    }
};

STEADYFRAME_BRANCH(Centroid)
