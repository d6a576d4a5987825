// What goes before and after a user's own CUDA work on its stream. Each is one block.
#include "stage.cuh"

extern "C" __global__ void before(Stage stage) { signal_start(stage, *stage.job, gpu_time()); }

extern "C" __global__ void after(Stage stage) {
    signal_done(stage, *stage.job, signal_of(stage, *stage.job).started_at);
}
