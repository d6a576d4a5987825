// Times NPP from a 1080p frame in mapped host memory to an undistorted, letterboxed 640x640 planar
// f32 tensor in device memory, at 60 Hz.
//
// build: nvcc -O3 -std=c++17 -arch=native npp_undistort.cu -o npp_undistort
//             -lcuda -lnppc -lnppicc -lnppig -lnppidei
// usage: npp_undistort yuyv|nv12 FILE [--multiprocessors N] [--frames N] [--calibration OUT.yaml]
//                      [--once mapped|uploaded]
//
// --calibration writes the lens for `steadyframe run --undistort`. --once processes one untimed
// frame, for traffic.py. As in steadyframe, the maps and the tensor's padding are written once.

#include <cuda.h>
#include <cuda_runtime.h>
#include <npp.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

constexpr int WIDTH = 1920;
constexpr int HEIGHT = 1080;
constexpr int PIXELS = WIDTH * HEIGHT;
constexpr int SIDE = 640;
constexpr int FITTED_ROWS = SIDE * HEIGHT / WIDTH;
constexpr int TOP = (SIDE - FITTED_ROWS) / 2;
constexpr size_t MOST_BUFFERS = 4;
constexpr int WARM_UP_FRAMES = 4;
constexpr std::chrono::microseconds PERIOD{16667};

// A wide-angle lens in the plumb_bob model.
constexpr double FOCAL = 1400, CENTRE_X = 962.5, CENTRE_Y = 537.25;
constexpr double K1 = -0.28, K2 = 0.09, P1 = 0.0012, P2 = -0.0008, K3 = -0.011;

[[noreturn]] void fail(const std::string &message) {
    std::fprintf(stderr, "error: %s\n", message.c_str());
    std::exit(1);
}

void check(int status, const char *call) {
    if (status != 0) fail(std::string(call) + " returned " + std::to_string(status));
}

// NPP's positive statuses are only warnings.
void check(NppStatus status, const char *call) { check(std::min<int>(status, 0), call); }

#define CHECK(call) check(call, #call)

struct Options {
    bool is_nv12 = false;
    std::string footage;
    int multiprocessors = 0;
    int frames = 60;
    std::string calibration;
    std::string once;

    size_t frame_bytes() const { return is_nv12 ? PIXELS * 3 / 2 : PIXELS * 2; }
};

Options parse(const std::vector<std::string> &words) {
    const std::string usage = "the options are wrong: see the top of npp_undistort.cu";
    if (words.size() < 2 || words.size() % 2 != 0) fail(usage);
    if (words[0] != "yuyv" && words[0] != "nv12") fail(usage);

    Options options;
    options.is_nv12 = words[0] == "nv12";
    options.footage = words[1];
    for (size_t index = 2; index < words.size(); index += 2) {
        const std::string &name = words[index];
        const std::string &value = words[index + 1];
        if (name == "--multiprocessors")
            options.multiprocessors = std::atoi(value.c_str());
        else if (name == "--frames")
            options.frames = std::max(1, std::atoi(value.c_str()));
        else if (name == "--calibration")
            options.calibration = value;
        else if (name == "--once" && (value == "mapped" || value == "uploaded"))
            options.once = value;
        else
            fail(usage);
    }
    return options;
}

void write_calibration(const std::string &path) {
    std::ofstream file(path);
    auto write_matrix = [&](const char *name, int rows, const std::vector<double> &data) {
        file << name << ":\n  rows: " << rows << "\n  cols: " << data.size() / rows
             << "\n  data: [";
        for (size_t index = 0; index < data.size(); index++)
            file << (index ? ", " : "") << data[index];
        file << "]\n";
    };
    file << "image_width: " << WIDTH << "\nimage_height: " << HEIGHT << "\n";
    file << "camera_name: camera\ndistortion_model: plumb_bob\n";
    write_matrix("camera_matrix", 3, {FOCAL, 0, CENTRE_X, 0, FOCAL, CENTRE_Y, 0, 0, 1});
    write_matrix("distortion_coefficients", 1, {K1, K2, P1, P2, K3});
    write_matrix("rectification_matrix", 3, {1, 0, 0, 0, 1, 0, 0, 0, 1});
    write_matrix("projection_matrix", 3,
                 {FOCAL, 0, CENTRE_X, 0, 0, FOCAL, CENTRE_Y, 0, 0, 0, 1, 0});
    if (!file.flush()) fail("cannot write " + path + ": choose another path");
}

// Makes a green context of at least `count` multiprocessors current, and returns how many it has.
int confine_to(int count) {
    CUdevice device;
    CHECK(cuDeviceGet(&device, 0));
    CUdevResource whole{};
    CHECK(cuDeviceGetDevResource(device, &whole, CU_DEV_RESOURCE_TYPE_SM));
    CUdevResource share{};
    unsigned shares = 1;
    CHECK(cuDevSmResourceSplitByCount(&share, &shares, &whole, nullptr, 0, count));
    CUdevResourceDesc description;
    CHECK(cuDevResourceGenerateDesc(&description, &share, 1));
    CUgreenCtx green;
    CHECK(cuGreenCtxCreate(&green, description, device, CU_GREEN_CTX_DEFAULT_STREAM));
    CUcontext context;
    CHECK(cuCtxFromGreenCtx(&context, green));
    CHECK(cuCtxSetCurrent(context));
    return share.sm.smCount;
}

// Returns NPP's context for a new stream, on the whole GPU if `multiprocessors` is 0.
NppStreamContext open_gpu(int multiprocessors) {
    CHECK(cudaFree(nullptr));
    cudaDeviceProp gpu;
    CHECK(cudaGetDeviceProperties(&gpu, 0));

    NppStreamContext npp{};
    npp.nMultiProcessorCount =
        multiprocessors ? confine_to(multiprocessors) : gpu.multiProcessorCount;
    npp.nMaxThreadsPerMultiProcessor = gpu.maxThreadsPerMultiProcessor;
    npp.nMaxThreadsPerBlock = gpu.maxThreadsPerBlock;
    npp.nSharedMemPerBlock = gpu.sharedMemPerBlock;
    npp.nCudaDevAttrComputeCapabilityMajor = gpu.major;
    npp.nCudaDevAttrComputeCapabilityMinor = gpu.minor;
    npp.nStreamFlags = cudaStreamNonBlocking;
    CHECK(cudaStreamCreateWithFlags(&npp.hStream, cudaStreamNonBlocking));
    std::printf("%s, %d multiprocessors\n", gpu.name, npp.nMultiProcessorCount);
    return npp;
}

// Returns the file's first frames, each in a buffer of mapped host memory.
std::vector<Npp8u *> read_frames(const Options &options) {
    std::ifstream file(options.footage, std::ios::binary);
    std::vector<Npp8u *> frames;
    while (frames.size() < MOST_BUFFERS) {
        Npp8u *frame;
        CHECK(cudaHostAlloc(&frame, options.frame_bytes(), cudaHostAllocMapped));
        if (!file.read(reinterpret_cast<char *>(frame), options.frame_bytes())) break;
        frames.push_back(frame);
    }
    if (frames.empty()) fail("cannot read a frame from " + options.footage + ": give raw 1080p");
    return frames;
}

template <class Element>
Element *on_device(const std::vector<Element> &contents) {
    const size_t bytes = contents.size() * sizeof(Element);
    Element *memory;
    CHECK(cudaMalloc(&memory, bytes));
    CHECK(cudaMemcpy(memory, contents.data(), bytes, cudaMemcpyHostToDevice));
    return memory;
}

// Returns where each corrected pixel lies in the frame: a plane of x, and then one of y.
std::vector<float> lens_maps() {
    std::vector<float> maps(2 * PIXELS);
    for (int pixel = 0; pixel < PIXELS; pixel++) {
        const double x = (pixel % WIDTH - CENTRE_X) / FOCAL;
        const double y = (pixel / WIDTH - CENTRE_Y) / FOCAL;
        const double r2 = x * x + y * y;
        const double radial = 1 + r2 * (K1 + r2 * (K2 + r2 * K3));
        const double distorted_x = x * radial + 2 * P1 * x * y + P2 * (r2 + 2 * x * x);
        const double distorted_y = y * radial + 2 * P2 * x * y + P1 * (r2 + 2 * y * y);
        maps[pixel] = FOCAL * distorted_x + CENTRE_X;
        maps[PIXELS + pixel] = FOCAL * distorted_y + CENTRE_Y;
    }
    return maps;
}

// The device memory that the steps hand on to each other.
struct Buffers {
    Npp8u *uploaded = on_device(std::vector<Npp8u>(2 * PIXELS));
    Npp8u *rgb = on_device(std::vector<Npp8u>(3 * PIXELS));
    Npp32f *maps = on_device(lens_maps());
    Npp8u *corrected = on_device(std::vector<Npp8u>(3 * PIXELS));
    Npp8u *fitted = on_device(std::vector<Npp8u>(3 * SIDE * FITTED_ROWS));
    Npp32f *scaled = on_device(std::vector<Npp32f>(3 * SIDE * FITTED_ROWS));
    Npp32f *tensor = on_device(std::vector<Npp32f>(3 * SIDE * SIDE, 114 / 255.f));
};

struct Step {
    const char *name;
    std::function<void(const Npp8u *frame)> enqueue;
};

std::vector<Step> make_steps(const Options &options, const Buffers &buffers, NppStreamContext npp,
                             bool uploads) {
    const NppiSize full{WIDTH, HEIGHT};
    const NppiRect all_of_full{0, 0, WIDTH, HEIGHT};
    const NppiSize fitted{SIDE, FITTED_ROWS};
    const NppiRect all_of_fitted{0, 0, SIDE, FITTED_ROWS};

    auto upload = [=](const Npp8u *frame) {
        CHECK(cudaMemcpyAsync(buffers.uploaded, frame, options.frame_bytes(),
                              cudaMemcpyHostToDevice, npp.hStream));
    };
    auto convert = [=](const Npp8u *frame) {
        const Npp8u *input = uploads ? buffers.uploaded : frame;
        if (options.is_nv12) {
            // This call takes the samples for full range, which changes the colours but not the
            // work.
            const Npp8u *planes[2] = {input, input + PIXELS};
            CHECK(nppiNV12ToRGB_8u_P2C3R_Ctx(planes, WIDTH, buffers.rgb, 3 * WIDTH, full, npp));
        } else {
            CHECK(nppiYCbCr422ToRGB_8u_C2C3R_Ctx(input, 2 * WIDTH, buffers.rgb, 3 * WIDTH, full,
                                                 npp));
        }
    };
    auto remap = [=](const Npp8u *) {
        const int map_stride = WIDTH * sizeof(Npp32f);
        CHECK(nppiRemap_8u_C3R_Ctx(buffers.rgb, full, 3 * WIDTH, all_of_full, buffers.maps,
                                   map_stride, buffers.maps + PIXELS, map_stride, buffers.corrected,
                                   3 * WIDTH, full, NPPI_INTER_LINEAR, npp));
    };
    auto tensor = [=](const Npp8u *) {
        const int stride = SIDE * sizeof(Npp32f);
        Npp32f *red = buffers.tensor + TOP * SIDE;
        Npp32f *planes[3] = {red, red + SIDE * SIDE, red + 2 * SIDE * SIDE};
        CHECK(nppiResize_8u_C3R_Ctx(buffers.corrected, 3 * WIDTH, full, all_of_full, buffers.fitted,
                                    3 * SIDE, fitted, all_of_fitted, NPPI_INTER_LINEAR, npp));
        CHECK(nppiScale_8u32f_C3R_Ctx(buffers.fitted, 3 * SIDE, buffers.scaled, 3 * stride, fitted,
                                      0, 1, npp));
        CHECK(nppiCopy_32f_C3P3R_Ctx(buffers.scaled, 3 * stride, planes, stride, fitted, npp));
    };

    std::vector<Step> steps = {{"convert", convert}, {"remap", remap}, {"tensor", tensor}};
    if (uploads) steps.insert(steps.begin(), {"upload", upload});
    return steps;
}

// Keeps the stream busy while the host enqueues, so that events time the GPU and not the calls.
__global__ void hold_stream() {
    constexpr long long CYCLES = 1000000;
    const long long start = clock64();
    while (clock64() - start < CYCLES) {
    }
}

// Times the steps on the frames of one file.
struct Bench {
    std::vector<Npp8u *> frames;
    int count;
    cudaStream_t stream;

    // Returns the median of what `measure` returns for a frame, at the camera's pace.
    double paced_median(const std::function<double(const Npp8u *)> &measure) const {
        std::vector<double> times;
        for (int number = 0; number < WARM_UP_FRAMES + count; number++) {
            const Clock::time_point next = Clock::now() + PERIOD;
            const double time = measure(frames[number % frames.size()]);
            if (number >= WARM_UP_FRAMES) times.push_back(time);
            std::this_thread::sleep_until(next);
        }
        std::sort(times.begin(), times.end());
        return times[times.size() / 2];
    }

    // Returns the microseconds from the first call until the host knows that the tensor is ready.
    double on_host(const std::function<void(const Npp8u *)> &enqueue) const {
        return paced_median([&](const Npp8u *frame) {
            const Clock::time_point start = Clock::now();
            enqueue(frame);
            CHECK(cudaStreamSynchronize(stream));
            return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
        });
    }

    // Returns the microseconds that the GPU spends on the steps from `first` up to `end`. All the
    // steps run, so that the timed ones find the caches as they are in a real frame.
    double on_gpu(const std::vector<Step> &steps, size_t first, size_t end) const {
        cudaEvent_t started;
        cudaEvent_t ended;
        CHECK(cudaEventCreate(&started));
        CHECK(cudaEventCreate(&ended));
        return paced_median([&](const Npp8u *frame) {
            hold_stream<<<1, 1, 0, stream>>>();
            for (size_t index = 0; index < steps.size(); index++) {
                if (index == first) CHECK(cudaEventRecord(started, stream));
                steps[index].enqueue(frame);
                if (index + 1 == end) CHECK(cudaEventRecord(ended, stream));
            }
            CHECK(cudaStreamSynchronize(stream));
            float milliseconds;
            CHECK(cudaEventElapsedTime(&milliseconds, started, ended));
            return 1000.0 * milliseconds;
        });
    }
};

// Returns the mean of the tensor's elements, which shows that the steps wrote a picture.
double tensor_mean(const Buffers &buffers) {
    std::vector<float> tensor(3 * SIDE * SIDE);
    const size_t bytes = tensor.size() * sizeof(float);
    CHECK(cudaMemcpy(tensor.data(), buffers.tensor, bytes, cudaMemcpyDeviceToHost));
    double sum = 0;
    for (float element : tensor) sum += element;
    return sum / tensor.size();
}

}  // namespace

int main(int argc, char **argv) {
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    const Options options = parse({argv + 1, argv + argc});
    if (!options.calibration.empty()) write_calibration(options.calibration);
    const NppStreamContext npp = open_gpu(options.multiprocessors);
    const Bench bench{read_frames(options), options.frames, npp.hStream};
    const Buffers buffers;
    CHECK(cudaDeviceSynchronize());

    for (const std::string route : {"mapped", "uploaded"}) {
        const std::vector<Step> steps = make_steps(options, buffers, npp, route == "uploaded");
        auto enqueue_all = [&](const Npp8u *frame) {
            for (const Step &step : steps) step.enqueue(frame);
        };
        if (!options.once.empty()) {
            if (route == options.once) enqueue_all(bench.frames[0]);
            CHECK(cudaStreamSynchronize(npp.hStream));
            continue;
        }

        std::printf("%-8s p50 in µs:", route.c_str());
        for (size_t index = 0; index < steps.size(); index++) {
            std::printf(" %s %.1f,", steps[index].name, bench.on_gpu(steps, index, index + 1));
        }
        std::printf(" all on the GPU %.1f,", bench.on_gpu(steps, 0, steps.size()));
        std::printf(" processing %.1f", bench.on_host(enqueue_all));
        std::printf(" (the tensor's mean is %.3f)\n", tensor_mean(buffers));
    }
}
