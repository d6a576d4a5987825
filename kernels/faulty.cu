// Kernels for the self-test: the `tensor` branch with faults that the host can switch on, and a
// kernel that keeps the GPU busy.
#include "tensor.cuh"

// The faults to inject. The self-test writes this struct in mapped host memory.
struct Fault {
    u32 signal_early;
    u32 trap;
    u32 delay_us;
};
ASSERT_SIZE(Fault, 12);
ASSERT_FIELD(Fault, signal_early, 0, 4);
ASSERT_FIELD(Fault, trap, 4, 4);
ASSERT_FIELD(Fault, delay_us, 8, 4);

struct FaultyParams {
    TensorParams tensor;
    const volatile Fault *fault;
};
ASSERT_SIZE(FaultyParams, 168);
ASSERT_FIELD(FaultyParams, tensor, 0, 160);
ASSERT_FIELD(FaultyParams, fault, 160, 8);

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
            u32 signal_early = fault->signal_early;
            u32 trap = fault->trap;
            spin_for(fault->delay_us);
            if (trap) __trap();
            if (signal_early) {
                signal_of(params.stage, job).done = job.ticket;
                // Without a delay, the results could still be complete before a slow host looks.
                spin_for(20);
            }
        }
        resize_words<StridedReader>(params, job);
    });
}

// Occupies the GPU for a while, as a long kernel of another program would.
extern "C" __global__ void __launch_bounds__(BLOCK) hog(u64 microseconds) {
    spin_for(microseconds);
}
