// The `tensor` branch. Its body is in a header, which the self-test's faulty twin shares.
#include "tensor.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor(TensorParams params) {
    run_branch(params.stage, [&](const Job &job) { write_tensor(params, job); });
}
