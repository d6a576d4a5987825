// The whole first stage if every branch reads the capture buffer itself. It only relays the job.
#include "unpack.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK) unpack_nothing(UnpackParams params) {
    run_pass(params, [](const Job &, Canvas &) {});
}
