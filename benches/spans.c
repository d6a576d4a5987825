/* Measures what a span costs a C program. benches/python_loop.py builds and runs it. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <steadyframe.h>
#include <time.h>

enum { SPANS = 2000, LONG_SPAN_US = 200 };

static const SteadyframeFrame *loan;
static SteadyframeMonitoredFrame *frame;

static void switch_in_loan(const char *name) { steadyframe_span(loan, name); }
static void switch_in_monitor(const char *name) { steadyframe_monitor_span(frame, name); }

static double now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Returns the median of what a span adds to work of this length. */
static double span_cost_us(double length_us, void (*switch_to)(const char *)) {
    static double costs[SPANS];
    for (int span = 0; span < SPANS; span++) {
        double start = now_us(), inside = 0;
        switch_to("a");
        double work_start = now_us();
        while (inside < length_us) inside = now_us() - work_start;
        switch_to(NULL);
        costs[span] = now_us() - start - inside;
    }
    qsort(costs, SPANS, sizeof *costs, compare);
    return costs[SPANS / 2];
}

int main(void) {
    SteadyframePipeline *pipeline;
    SteadyframeRun *run;
    SteadyframeMonitor *monitor;
    if (steadyframe_pipeline_new((const char *[]){"--frames=1", NULL}, &pipeline) ||
        steadyframe_start(pipeline, &run) || steadyframe_wait(run, UINT64_MAX, &loan) ||
        steadyframe_monitor_start((const char *[]){"--deadline=60s", NULL}, &monitor) ||
        steadyframe_monitor_frame(monitor, 0, &frame)) {
        fprintf(stderr, "%s\n", steadyframe_error());
        return 1;
    }
    printf("{\"empty span of a loan\": %f, ", span_cost_us(0, switch_in_loan));
    printf("\"long span of a loan\": %f, ", span_cost_us(LONG_SPAN_US, switch_in_loan));
    printf("\"empty span of a monitor\": %f, ", span_cost_us(0, switch_in_monitor));
    printf("\"long span of a monitor\": %f}\n", span_cost_us(LONG_SPAN_US, switch_in_monitor));
    return steadyframe_monitor_stop(monitor, NULL, NULL) || steadyframe_stop(run, NULL, NULL);
}
