// The `tensor` branch. Its body is in a header, which the self-test's faulty twin shares.
#include "tensor.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK) tensor(TensorParams params) {
    Job job = *params.stage.job;
    if (job.skip) return;
    signal_start(params.stage, job, gpu_time());
    write_tensor(params, job);
}
