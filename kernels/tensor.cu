// The entry point of the `tensor` branch. The work is in tensor.cuh, which faulty.cu also uses.
#include "tensor.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor(TensorParams params) {
    run_branch(params.stage, [&](const Job &job) { write_tensor(params, job); });
}
