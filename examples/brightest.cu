// Runs the program's own CUDA work on each frame's tensor, in device memory, under an end-to-end
// deadline. A real program would run its network in place of the `brightest` kernel.
//
//     nvcc brightest.cu $(pkg-config --cflags --libs steadyframe) -o brightest && ./brightest
#include <steadyframe.h>

#include <cstdio>
#include <cstdlib>

// Finds the highest level. Levels are never negative, so their bits sort as their values do.
__global__ void brightest(const float *levels, unsigned count, unsigned *bits) {
    unsigned most = 0;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        most = max(most, __float_as_uint(levels[i]));
    atomicMax(bits, most);
}

static SteadyframeStatus checked(SteadyframeStatus status) {
    if (status >= 0) return status;
    fprintf(stderr, "error: %s\n", steadyframe_error());
    _Exit(1);
}

int main() {
    const char *flags[] = {"--backend=cuda",     "--tensor-memory=device",     "--tensor-type=f32",
                           "--duration=2s",      "--end-to-end-deadline=10ms", nullptr};
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    cudaStream_t stream;
    float *level;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMalloc(&level, sizeof *level);
    cudaMemsetAsync(level, 0, sizeof *level, stream);
    checked(steadyframe_pipeline_new(flags, &pipeline));
    checked(steadyframe_start(pipeline, &run));

    const SteadyframeFrame *frame;
    while (checked(steadyframe_wait(run, UINT64_MAX, &frame)) == STEADYFRAME_STATUS_OK) {
        const SteadyframeTensor &tensor = frame->tensor;
        steadyframe_span(frame, "launch");
        brightest<<<32, 256, 0, stream>>>(static_cast<const float *>(tensor.device),
                                          3 * tensor.width * tensor.height,
                                          reinterpret_cast<unsigned *>(level));
        // The loan lasts, and the tensor stays unchanged, until the stream's work has ended.
        checked(steadyframe_finish_on(frame, stream));
    }

    char *report;
    float answer = 0;
    checked(steadyframe_stop(run, &report, nullptr));
    cudaMemcpy(&answer, level, sizeof answer, cudaMemcpyDeviceToHost);
    printf("%s\nThe brightest level was %.3f\n", report, answer);
    steadyframe_text_free(report);
}
