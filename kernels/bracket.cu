// The two kernels that are launched before and after a custom branch's own CUDA work, on its stream.
// They signal the start and the end of the stage. Each is launched as one block.
#include "stage.cuh"

extern "C" __global__ void before(Stage stage) { signal_start(stage, *stage.job, gpu_time()); }

extern "C" __global__ void after(Stage stage) {
    signal_done(stage, *stage.job, signal_of(stage, *stage.job).started_at);
}
