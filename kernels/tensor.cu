// The bilinear kernels that read words in device memory. The work is in tensor.cuh, which faulty.cu
// also uses.
#include "tensor.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor(TensorParams params) {
    run_branch(params.stage, [&](const Job &job) { resize_words<StridedReader>(params, job); });
}

extern "C" __global__ void __launch_bounds__(BLOCK, 4) tensor_lens(TensorParams params) {
    run_branch(params.stage, [&](const Job &job) { resize_words<LensReader>(params, job); });
}
