// Small programs that stall, each in one way, and know nothing of steadyframe. tests/watch/on_gpu.py
// runs them.
#include <cuda.h>
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

__device__ void spin(unsigned microseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    for (unsigned turn = 0; turn < 1u << 30; turn++) {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        if (now - start >= 1000ull * microseconds) break;
    }
}

__global__ void step(unsigned microseconds) { spin(microseconds); }
__global__ void grind(unsigned microseconds) { spin(microseconds); }
__global__ void newcomer() { spin(1); }

static void frame() {
    nvtxRangePushA("frame");
    for (int kernel = 0; kernel < 4; kernel++) step<<<1, 32>>>(2);
    cudaDeviceSynchronize();
    nvtxRangePop();
}

static void keep_on_this_cpu() {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(sched_getcpu(), &set);
    sched_setaffinity(0, sizeof set, &set);
}

// Runs frames at a low priority, on the same CPU as a thread that spins now and then.
static void preempted() {
    frame();
    keep_on_this_cpu();
    std::thread([] {
        for (;;) {
            std::this_thread::sleep_for(milliseconds(37));
            for (auto end = Clock::now() + milliseconds(5); Clock::now() < end;) {}
        }
    }).detach();
    setpriority(PRIO_PROCESS, gettid(), 19);
    for (auto end = Clock::now() + milliseconds(2000); Clock::now() < end;) frame();
}

// Evicts a mapped file from memory twice: before a copy from it, and before the program reads it.
static void cold_file(const char *path) {
    const size_t BYTES = 64 << 20;
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    std::vector<char> contents(BYTES, 1);
    if (write(file, contents.data(), BYTES) != (ssize_t)BYTES || fsync(file)) exit(1);
    char *device, *mapped = (char *)mmap(nullptr, BYTES, PROT_READ, MAP_SHARED, file, 0);
    cudaMalloc(&device, BYTES);
    for (int turn = 0; turn < 24; turn++) {
        if (turn == 10 || turn == 22) {
            madvise(mapped, BYTES, MADV_DONTNEED);
            posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        }
        cudaDeviceSynchronize();
        bool reads_first = turn >= 12;
        for (size_t at = 0; reads_first && at < BYTES; at += 4096) contents[0] += ((volatile char *)mapped)[at];
        cudaMemcpy(device, mapped, reads_first ? 4096 : BYTES, cudaMemcpyHostToDevice);
    }
    usleep(50000);
}

// Makes a copy to pageable memory that has to wait for a kernel of the given length.
static void copy_behind(unsigned microseconds) {
    static char pageable[1 << 20];
    char *device;
    cudaMalloc(&device, sizeof pageable);
    grind<<<1, 32>>>(microseconds);
    cudaMemcpy(pageable, device, sizeof pageable, cudaMemcpyDeviceToHost);
}

// Launches a kernel for the first time while another thread's copy is waiting.
static void blocked() {
    cudaStream_t stream;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    copy_behind(1);
    std::thread a(copy_behind, 300000);
    std::this_thread::sleep_for(milliseconds(50));
    newcomer<<<1, 32, 0, stream>>>();
    a.join();
}

// Prints the nanoseconds that a trivial driver call takes, in the fastest of many batches.
static void cost() {
    const int CALLS = 2000, ROUNDS = 200;
    CUcontext context;
    cudaFree(nullptr);
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        auto start = Clock::now();
        for (int call = 0; call < CALLS; call++) cuCtxGetCurrent(&context);
        best = std::min(best, std::chrono::duration<double, std::nano>(Clock::now() - start).count());
        usleep(2000);
    }
    printf("%.1f\n", best / CALLS);
}

int main(int, char **arguments) {
    std::string what = arguments[1];
    if (what == "preempted") preempted();
    if (what == "cold-file") cold_file(arguments[2]);
    if (what == "blocked") blocked();
    if (what == "hang") copy_behind(3000000);
    if (what == "cost") cost();
    if (what == "frames") {
        for (int turn = 0; turn < 1500; turn++) {
            frame();
            usleep(2000);
        }
    }
    if (what == "hog") {
        for (int turn = 0; turn < 20; turn++) {
            grind<<<1024, 256>>>(30000);
            cudaDeviceSynchronize();
            usleep(170000);
        }
    }
    if (what == "_exit" || what == "abort") {
        frame();
        step<<<1, 32>>>(2);
        if (what == "abort") abort();
        _exit(7);
    }
}
