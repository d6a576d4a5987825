// The `tensor` branch. Its body is in a header, which the self-test's faulty twin shares.
#include "tensor.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor(TensorParams params) {
    Job job = *params.stage.job;
    if (job.skip) return;
    u64 started_at = gpu_time();
    signal_start(params.stage, job, started_at);
    write_tensor(params, job, started_at);
}
