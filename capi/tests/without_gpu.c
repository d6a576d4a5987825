/* The C interface on the CPU backend. capi/check.sh builds and runs it. */
#define _POSIX_C_SOURCE 200809L
#include <assert.h>
#include <math.h>
#include <steadyframe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAILS(call, words) assert((call) == STEADYFRAME_STATUS_ERROR && strstr(steadyframe_error(), words))
#define WORKS(call) assert((call) == STEADYFRAME_STATUS_OK)

static int enqueue(const SteadyframeEnqueue *given, void *context) { return given == context; }

static void mistakes_get_a_message(void) {
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    FAILS(steadyframe_pipeline_new((const char *[]){"--dedline", "1s", NULL}, &pipeline), "--deadline");
    FAILS(steadyframe_pipeline_new(NULL, &pipeline), "null");
    FAILS(steadyframe_start(NULL, &run), "null");
    char unset, *text = &unset;
    FAILS(steadyframe_stop(NULL, &text, NULL), "null");
    assert(!pipeline && !run && !text);
    FAILS(steadyframe_span(NULL, "a"), "null");
    steadyframe_finish(NULL);

    WORKS(steadyframe_pipeline_new((const char *[]){"--backend=cpu", NULL}, &pipeline));
    WORKS(steadyframe_add_cuda_branch(pipeline, "mine", 4, enqueue, NULL));
    FAILS(steadyframe_start(pipeline, &run), "mine needs a GPU");
}

static void fed_frames_come_back_with_their_results(void) {
    const char *flags[] = {"--source=fed", "--size=32x16", "--format=grey", "--backend=cpu",
                           "--tensor-size=16x16", "--tensor-type=f32", "--deadline=1h",
                           "--end-to-end-deadline=1ns", NULL};
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    SteadyframeFeeder *feeder;
    const SteadyframeFrame *frame;
    unsigned char pixels[512];
    char *json;
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    WORKS(steadyframe_start(pipeline, &run));
    WORKS(steadyframe_feeder_new(run, 0, &feeder));
    assert(steadyframe_wait(run, 1000, &frame) == STEADYFRAME_STATUS_TIMEOUT && !frame);
    FAILS(steadyframe_feed(feeder, pixels, 100, 0, 0), "has 100 bytes");

    for (int level = 51; level <= 255; level += 102) {
        memset(pixels, level, sizeof pixels);
        WORKS(steadyframe_feed(feeder, pixels, sizeof pixels, level, 0));
        WORKS(steadyframe_wait(run, UINT64_MAX, &frame));
        assert(frame->size == sizeof *frame);
        assert(frame->sequence == (unsigned)level && frame->histogram[level] == 512 && frame->is_on_time);
        assert((int)(((const float *)frame->tensor.host)[8 * 16] * 255 + 0.5f) == level);
        assert(frame->tensor.to_sensor_scale[0] == 2 && frame->tensor.to_sensor_offset[1] == -8);
        assert(frame->corner_count == 0);
        assert(!steadyframe_result(frame, "absent", 4) && strstr(steadyframe_error(), "absent"));
        WORKS(steadyframe_span(frame, "looking"));
        steadyframe_finish(frame);
    }
    WORKS(steadyframe_stop(run, NULL, &json));
    assert(steadyframe_feed(feeder, pixels, sizeof pixels, 0, 0) == STEADYFRAME_STATUS_END);
    steadyframe_feeder_free(feeder);
    assert(strstr(json, "\"lost\": 202") && strstr(json, "3 of 3 frames missed") && strstr(json, "looking"));
    steadyframe_text_free(json);
}

static void count_release(void *count) { ++*(int *)count; }

static void planes_are_read_in_place_and_released_once(void) {
    const char *flags[] = {"--source=fed-in-place", "--size=32x16", "--format=nv12", "--stride=48",
                           "--chroma-stride=64", "--backend=cpu", "--deadline=1h", NULL};
    _Alignas(16) static unsigned char chroma[8][64], luma[16][48];
    const void *planes[] = {luma, chroma};
    int refused = 0, read = 0;
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    SteadyframeFeeder *feeder;
    const SteadyframeFrame *frame;
    memset(luma, 77, sizeof luma);
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    WORKS(steadyframe_start(pipeline, &run));
    WORKS(steadyframe_feeder_new(run, 0, &feeder));
    FAILS(steadyframe_feed_planes(feeder, planes, 1, 0, 0, count_release, &refused), "nv12 has 2");
    FAILS(steadyframe_feed_planes(feeder, NULL, 2, 0, 0, count_release, &refused), "null");
    WORKS(steadyframe_feed_planes(feeder, planes, 2, 0, 0, count_release, &read));
    WORKS(steadyframe_wait(run, UINT64_MAX, &frame));
    assert(frame->histogram[77] == 512);
    steadyframe_release(frame);
    WORKS(steadyframe_stop(run, NULL, NULL));
    steadyframe_feeder_free(feeder);
    assert(refused == 2 && read == 1);
}

static void a_frame_that_is_overdue_ends_like_any_other(void) {
    const char *flags[] = {"--backend=cpu", "--deadline=1ns", "--tell-overdue", "--frames=9999", NULL};
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    SteadyframeStatus status;
    const SteadyframeFrame *frame;
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    WORKS(steadyframe_start(pipeline, &run));
    while ((status = steadyframe_wait(run, UINT64_MAX, &frame)) == STEADYFRAME_STATUS_OK) {
        steadyframe_release(frame);
    }
    assert(status == STEADYFRAME_STATUS_OVERDUE);
    WORKS(steadyframe_finish_on(frame, NULL));
    WORKS(steadyframe_stop(run, NULL, NULL));
}

static void tensors_are_found_by_name_and_map_back_to_the_sensor(void) {
    const char *flags[] = {"--backend=cpu", "--size=64x32", "--rotate=90", "--frames=1", "--omit-picture",
                           "--tensor=a,size=8x8", "--tensor=b,size=16x32,type=u8,layout=nhwc,order=bgr",
                           NULL};
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    const SteadyframeFrame *frame;
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    WORKS(steadyframe_start(pipeline, &run));
    WORKS(steadyframe_wait(run, UINT64_MAX, &frame));
    assert(!frame->picture.rgb && frame->picture.width == 32);
    assert(frame->tensor_count == 2 && frame->tensors[0].tensor.host == frame->tensor.host);

    const SteadyframeNamedTensor *b = steadyframe_tensor(frame, "b");
    assert(b == &frame->tensors[1] && !strcmp(b->name, "b") && b->is_nhwc && b->is_bgr);
    assert(b->shape[1] == 32 && b->shape[3] == 3 && b->tensor.width == 16 && b->tensor.element_bytes == 1);
    assert(!steadyframe_tensor(frame, "c") && strstr(steadyframe_error(), "\"a\", \"b\""));

    /* A scale and an offset cannot undo a quarter turn. */
    assert(isnan(b->tensor.to_sensor_scale[0]));
    float x = 1, y = 5;
    WORKS(steadyframe_to_sensor(frame, "b", &x, &y));
    assert(x == 10 && y == 30);
    WORKS(steadyframe_to_sensor(frame, NULL, &x, &y));
    assert(x == 30 && y == 22);
    FAILS(steadyframe_to_sensor(frame, "b", NULL, &y), "null");
    steadyframe_release(frame);
    WORKS(steadyframe_stop(run, NULL, NULL));
}

static void a_config_file_and_a_limit_on_misses_work_as_in_the_command(void) {
    char path[] = "/tmp/steadyframe-test-XXXXXX";
    const char toml[] = "source = 'synthetic'\nsize = '64x48'\nframes = 3\nmax-missed = 2\ndeadline = '1h'\n";
    int file = mkstemp(path);
    assert(write(file, toml, strlen(toml)) > 0 && close(file) == 0);
    const char *flags[] = {"--config", path, "--backend=cpu", "--deadline=1ns", "--metrics=0", NULL};
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    const SteadyframeFrame *frame;
    char *json;
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    unlink(path);
    WORKS(steadyframe_start(pipeline, &run));
    while (steadyframe_wait(run, UINT64_MAX, &frame) == STEADYFRAME_STATUS_OK) {
        assert(frame->picture.width == 64);
        steadyframe_release(frame);
    }
    assert(steadyframe_stop(run, NULL, &json) == STEADYFRAME_STATUS_TOO_MANY_MISSES);
    assert(strstr(steadyframe_error(), "--max-missed allows 2") && strstr(json, "3 of 3 frames missed"));
    steadyframe_text_free(json);
}

static void a_monitor_counts_the_frames_of_our_own_loop(void) {
    SteadyframeMonitor *monitor;
    SteadyframeMonitoredFrame *frame;
    char *text;
    FAILS(steadyframe_monitor_start((const char *[]){NULL}, &monitor), "needs a --deadline");
    WORKS(steadyframe_monitor_start((const char *[]){"--deadline=1h", NULL}, &monitor));
    FAILS(steadyframe_monitor_frame(monitor, UINT64_MAX, &frame), "CLOCK_MONOTONIC");
    void (*const endings[])(SteadyframeMonitoredFrame *) = {
        steadyframe_monitor_finish, steadyframe_monitor_fail, steadyframe_monitor_discard};
    for (unsigned number = 0; number < 3; number++) {
        WORKS(steadyframe_monitor_frame(monitor, 0, &frame));
        assert(steadyframe_monitor_number(frame) == number);
        FAILS(steadyframe_monitor_captured_at(frame, UINT64_MAX), "CLOCK_MONOTONIC");
        WORKS(steadyframe_monitor_span(frame, "detect"));
        endings[number](frame);
    }
    WORKS(steadyframe_monitor_frame(monitor, 0, &frame));
    WORKS(steadyframe_monitor_stop(monitor, &text, NULL));
    steadyframe_monitor_finish(frame);
    assert(strstr(text, "1 on time, 0 late, 0 skipped, 0 lost, 0 corrupt, 1 failed") && strstr(text, "  detect"));
    steadyframe_text_free(text);
}

static void the_frames_of_a_set_are_of_one_moment(void) {
    const char *flags[] = {"--source=fed", "--source=fed", "--size=32x16", "--format=grey", "--triggered",
                           "--backend=cpu", "--tensor-size=16x16", "--deadline=1h",
                           "--sync-tolerance=60s", "--sync-timeout=60s", NULL};
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    SteadyframeFeeder *feeders[2];
    const SteadyframeFrameSet *set;
    const SteadyframeFrame *frame;
    unsigned char pixels[512];
    char *text;
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    WORKS(steadyframe_start(pipeline, &run));
    FAILS(steadyframe_wait(run, 0, &frame), "wait_set");
    FAILS(steadyframe_frame_set_span(NULL, "a"), "null");
    steadyframe_frame_set_release(NULL);
    for (int source = 0; source < 2; source++) {
        assert(steadyframe_wait_set(run, 1000, &set) == STEADYFRAME_STATUS_TIMEOUT && !set);
        WORKS(steadyframe_feeder_new(run, source, &feeders[source]));
        memset(pixels, 10 + source, sizeof pixels);
        WORKS(steadyframe_feed(feeders[source], pixels, sizeof pixels, 0, 0));
    }
    WORKS(steadyframe_wait_set(run, UINT64_MAX, &set));
    assert(set->size == sizeof *set && set->source_count == 2 && set->is_complete);
    assert(set->frames[0]->histogram[10] == 512 && set->frames[1]->histogram[11] == 512);
    assert(set->captured_at_monotonic_ns + set->skew_ns == set->frames[1]->captured_at_monotonic_ns);
    WORKS(steadyframe_frame_set_span(set, "depth"));
    steadyframe_frame_set_finish(set);
    for (int source = 0; source < 2; source++) steadyframe_feeder_free(feeders[source]);
    assert(steadyframe_wait_set(run, UINT64_MAX, &set) == STEADYFRAME_STATUS_END);
    WORKS(steadyframe_stop(run, &text, NULL));
    assert(strstr(text, "1 frame set was complete") && strstr(text, "  depth"));
    steadyframe_text_free(text);

    flags[9] = "--sync-timeout=1ms";
    WORKS(steadyframe_pipeline_new(flags, &pipeline));
    WORKS(steadyframe_start(pipeline, &run));
    WORKS(steadyframe_feeder_new(run, 1, &feeders[1]));
    WORKS(steadyframe_feed(feeders[1], pixels, sizeof pixels, 0, 0));
    WORKS(steadyframe_wait_set(run, UINT64_MAX, &set));
    assert(!set->is_complete && !set->frames[0] && set->frames[1]->source == 1);
    FAILS(steadyframe_frame_set_finish_on(set, NULL), "no streams");
    steadyframe_feeder_free(feeders[1]);
    WORKS(steadyframe_stop(run, NULL, NULL));
}

int main(void) {
    mistakes_get_a_message();
    fed_frames_come_back_with_their_results();
    planes_are_read_in_place_and_released_once();
    a_frame_that_is_overdue_ends_like_any_other();
    tensors_are_found_by_name_and_map_back_to_the_sensor();
    a_config_file_and_a_limit_on_misses_work_as_in_the_command();
    a_monitor_counts_the_frames_of_our_own_loop();
    the_frames_of_a_set_are_of_one_moment();
    puts("The C interface works");
}
