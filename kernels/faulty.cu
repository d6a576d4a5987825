// For the self-test alone: the `tensor` branch with a fault that the host can switch on, and a hog.
#include "tensor.cuh"

// In mapped host memory; mirrored in src/tools/selftest/faulty.rs.
struct Fault {
    u32 signal_early;
    u32 trap;
    u32 delay_us;
};

struct FaultyParams {
    TensorParams tensor;
    const volatile Fault *fault;
};

constexpr u32 LONGEST_DELAY_US = 4000000;

__device__ void spin_for(u32 microseconds) {
    u64 end = gpu_time() + 1000ull * min(microseconds, LONGEST_DELAY_US);
    // The count ends the loop even if the timer stands still.
    for (u32 turn = 0; turn < 1u << 30 && gpu_time() < end; turn++) {}
}

extern "C" __global__ void __launch_bounds__(BLOCK, 3) faulty_tensor(FaultyParams faulty) {
    const TensorParams &params = faulty.tensor;
    const volatile Fault *fault = faulty.fault;
    run_branch(params.stage, [&](const Job &job) {
        if (leads_grid()) {
            u32 signal_early = fault->signal_early, trap = fault->trap;
            spin_for(fault->delay_us);
            if (trap) __trap();
            if (signal_early) {
                signal_of(params.stage, job).done = job.ticket;
                // Or this block's results could still beat a slow host to it.
                spin_for(20);
            }
        }
        write_tensor(params, job);
    });
}

// Holds its share of the GPU for a while, as somebody else's long kernel would.
extern "C" __global__ void __launch_bounds__(BLOCK) hog(u64 microseconds) {
    spin_for(microseconds);
}
