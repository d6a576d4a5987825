/* The program that the tests of `watch` observe, through the scripted CUPTI. It loads the injected
   library as the driver would, and then runs the step that each of its arguments names. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

void scripted_call(uint32_t, const char *, const char *, const void *, int (*)(void));
void scripted_range(const char *);
int cuptiSubscribe(void **, void (*)(void), void *);
int pass_seconds(int);

static sem_t copying, launched;
static int call_seconds;

/* The bodies of scripted calls. Each returns the call's result. */
static int sleep_300_ms(void) { return usleep(300000); }
static int take_seconds(void) { return pass_seconds(call_seconds); }
static int fail(void) { return 700; }
static int await_a_line(void) { return getchar() == EOF; }
static int await_the_launch(void) { return sem_post(&copying) || sem_wait(&launched); }

static void launch(int (*body)(void)) { scripted_call(1, "cuLaunchKernel", "_Z4bluri", NULL, body); }
static void synchronize(int (*body)(void)) { scripted_call(2, "cuStreamSynchronize_ptsz", NULL, NULL, body); }

static void fail_a_call(void) { synchronize(fail); }
static void own_profiler(void) { abort(); }

/* Runs a frame on the scripted clock: a launch, a wait, and then time outside any call. It is
   followed by 40 s that belong to no frame. */
static void timed_frame(int wait_seconds, int tail_seconds) {
    pass_seconds(0);
    scripted_range("frame");
    launch(NULL);
    call_seconds = wait_seconds;
    synchronize(take_seconds);
    pass_seconds(tail_seconds);
    scripted_range(NULL);
    pass_seconds(40);
}

static void *copy(void *unused) {
    uint64_t arguments[] = {(uintptr_t)malloc(4096), 0, 4096};
    scripted_call(3, "cuMemcpyDtoH_v2", NULL, arguments, await_the_launch);
    return unused;
}

/* Runs 20 frames on the real clock. Frame 15 is slow. */
static void frames(void) {
    for (int frame = 0; frame < 20; frame++) {
        scripted_range("frame");
        scripted_range("inner");
        launch(NULL);
        scripted_range(NULL);
        synchronize(frame == 15 ? sleep_300_ms : NULL);
        scripted_range(NULL);
    }
}

/* Makes a launch that sleeps while another thread is inside a copy. */
static void blocked_launch(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, copy, NULL);
    sem_wait(&copying);
    launch(sleep_300_ms);
    sem_post(&launched);
    pthread_join(thread, NULL);
}

static void run_step(const char *step) {
#define ON(name) if (!strcmp(step, name))
    ON("frames") frames();
    ON("long-waits") {
        for (int frame = 0; frame < 5; frame++) timed_frame(12, 0);
    }
    ON("long-tail") {
        for (int frame = 0; frame < 3; frame++) timed_frame(1, 0);
        timed_frame(1, 50);
        timed_frame(3, 50);
    }
    ON("lesser-pause") timed_frame(12, 9);
    ON("blocked") blocked_launch();
    ON("no-files") setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    ON("no-descriptors") setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
    ON("copy-a-file") {
        uint64_t arguments[] = {0, (uintptr_t) "in the program's own file", 2};
        scripted_call(4, "cuMemcpyHtoD_v2", NULL, arguments, await_a_line);
    }
    ON("flood") {
        for (int call = 0; call < 1000000; call++) launch(NULL);
    }
    ON("hang") {
        launch(NULL);
        synchronize(await_a_line);
    }
    ON("error") fail_a_call();
    ON("at-exit") atexit(fail_a_call);
    ON("linger") usleep(200000);
    ON("say") {
        puts("still here");
        fflush(stdout);
    }
    ON("abort") {
        launch(NULL);
        abort();
    }
    ON("_exit") {
        launch(NULL);
        _exit(7);
    }
}

int main(int count, char **words) {
    void *injected = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
    int (*initialize)(void) = dlsym(injected, "InitializeInjection");
    void *subscriber;
    if (getenv("SCRIPTED_PROFILER")) cuptiSubscribe(&subscriber, own_profiler, NULL);
    initialize();
    for (int word = 1; word < count; word++) run_step(words[word]);
}
