/* The C interface of steadyframe: see docs/api/c.md. It is generated from capi/src by `make header`. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. Later releases may add values; all errors are below zero.
enum SteadyframeStatus
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The call succeeded.
  STEADYFRAME_STATUS_OK = 0,
  // The run has ended. `steadyframe_stop` says whether it failed.
  STEADYFRAME_STATUS_END = 1,
  // No new frame came within the timeout.
  STEADYFRAME_STATUS_TIMEOUT = 2,
  // A branch named in `--early` is done. The frame has only the results that are ready so far.
  STEADYFRAME_STATUS_EARLY = 3,
  // With `--tell-overdue`: a frame has no results at its deadline. Only the frame's `source` and
  // `number` are set.
  STEADYFRAME_STATUS_OVERDUE = 4,
  // The call failed, and `steadyframe_error` says why.
  STEADYFRAME_STATUS_ERROR = -1,
  // As `ERROR`, and a thread or a stream is stuck in the driver, so end the process with `_exit`.
  STEADYFRAME_STATUS_HANG = -2,
  // You hold as many frames as `--max-loans` allows. The run goes on: end a loan, and wait again.
  STEADYFRAME_STATUS_TOO_MANY_LOANS = -3,
  // The run ended well, but missed more frames than `--max-missed` or
  // `--max-consecutive-missed` allows.
  STEADYFRAME_STATUS_TOO_MANY_MISSES = -4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SteadyframeStatus SteadyframeStatus;
#else
typedef int32_t SteadyframeStatus;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Feeds frames to one source. Use it from one thread at a time.
typedef struct SteadyframeFeeder SteadyframeFeeder;

// Holds the frames of your own loop against a deadline. Any threads may use it at once.
typedef struct SteadyframeMonitor SteadyframeMonitor;

// One frame of a monitored loop. It may be passed to another thread.
typedef struct SteadyframeMonitoredFrame SteadyframeMonitoredFrame;

// The settings of a pipeline, which `steadyframe_start` turns into a run.
typedef struct SteadyframePipeline SteadyframePipeline;

// A running pipeline. Use it from one thread at a time.
typedef struct SteadyframeRun SteadyframeRun;

// Is called with its `context` once nothing will read a frame's planes again.
typedef void (*SteadyframeReleaseCallback)(void *context);

// The unpacked picture. The addresses are the GPU's. They are null with `--omit-picture`.
typedef struct SteadyframePicture {
  uint32_t width;
  uint32_t height;
  // The number of pixels from one row to the next, in both planes.
  uint32_t pitch;
  // The luma plane, with one byte a pixel.
  const void *luma;
  // The colour plane, with four bytes a pixel: red, green, blue, and one to ignore.
  const void *rgb;
  uint64_t reserved[4];
} SteadyframePicture;

// A neural network's input. Unless `--tensor` says otherwise, it is 1 x 3 x height x width, RGB.
typedef struct SteadyframeTensor {
  // The host's address of the tensor. It is null if the tensor is in device memory.
  const void *host;
  // The GPU's address of the tensor.
  const void *device;
  uint32_t width;
  uint32_t height;
  // 1 for `uint8_t`, 2 for half precision, and 4 for `float`.
  uint32_t element_bytes;
  // Maps a point of the tensor to the sensor: `sensor = point * to_sensor_scale +
  // to_sensor_offset`. Both arrays hold x and then y. They are NaN if the picture is undistorted or
  // rotated by a quarter turn: use `steadyframe_to_sensor` then.
  float to_sensor_scale[2];
  float to_sensor_offset[2];
  uint64_t reserved[4];
} SteadyframeTensor;

// The strongest corner in one cell of the picture.
typedef struct SteadyframeCorner {
  uint32_t x;
  uint32_t y;
  uint32_t score;
  uint32_t reserved;
} SteadyframeCorner;

// A tensor with its name and its arrangement.
typedef struct SteadyframeNamedTensor {
  const char *name;
  struct SteadyframeTensor tensor;
  // The lengths of the four axes, in the order of the layout.
  uint32_t shape[4];
  // 1 for grey, and otherwise 3.
  uint32_t channels;
  bool is_nhwc;
  bool is_bgr;
  uint64_t reserved[4];
} SteadyframeNamedTensor;

// The results of one frame. Everything that it points to is read-only, and stays valid until the
// frame's loan ends. The fields of a result that the frame does not have are zero.
typedef struct SteadyframeFrame {
  // The size of this struct in the library that made it. Later releases may add fields at its end.
  size_t size;
  size_t source;
  uint64_t number;
  // The camera's own number for the frame.
  uint64_t sequence;
  uint64_t captured_at_monotonic_ns;
  uint64_t captured_at_unix_ns;
  uint64_t latency_ns;
  bool is_on_time;
  struct SteadyframePicture picture;
  // The first tensor.
  struct SteadyframeTensor tensor;
  const struct SteadyframeCorner *corners;
  size_t corner_count;
  // The number of pixels with each of the 256 levels of luma.
  const uint32_t *histogram;
  double mean_rgb[3];
  double sharpness;
  // All the tensors, in the order of the `--tensor` flags. `steadyframe_tensor` finds one by name.
  // An early frame has only its own.
  const struct SteadyframeNamedTensor *tensors;
  size_t tensor_count;
} SteadyframeFrame;

// One frame of each source, whose stamps are within `--sync-tolerance`. The frames belong to the
// set: end them with it, and never one by one.
typedef struct SteadyframeFrameSet {
  // The size of this struct in the library that made it. Later releases may add fields at its end.
  size_t size;
  // An entry for each source, in their order. It is null while that source is silent, and once it
  // has ended.
  const struct SteadyframeFrame *const *frames;
  size_t source_count;
  // Whether no entry is null.
  bool is_complete;
  // The earliest of the frames' stamps.
  uint64_t captured_at_monotonic_ns;
  // The time from the earliest stamp to the latest.
  uint64_t skew_ns;
} SteadyframeFrameSet;

// What the callback of `steadyframe_add_cuda_branch` gets. The addresses are the GPU's.
typedef struct SteadyframeEnqueue {
  // The size of this struct in the library that made it. Later releases may add fields at its end.
  size_t size;
  // The source, counted from 0. Each source calls from its own thread, so calls can overlap.
  size_t source;
  // The `cudaStream_t` that all the work must go to, or be joined to.
  void *stream;
  // The frame's number, or -1 for a scratch frame of the warm-up.
  int64_t number;
  // The unpacked picture, to read.
  struct SteadyframePicture picture;
  // The first tensor, to read. It is null if there is none.
  const void *tensor;
  // The branch's result, to write. It is in mapped host memory.
  void *result;
  // The address of each tensor, to read, in the order of the `--tensor` flags.
  const void *const *tensors;
  size_t tensor_count;
} SteadyframeEnqueue;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Returns the cause and the remedy of this thread's last error. The text stays valid until the
// thread's next error.
const char *steadyframe_error(void);

// Gets the feeder of a `--source fed` or `--source fed-in-place`. Each such source has only one.
// Sources are counted from 0.
SteadyframeStatus steadyframe_feeder_new(const struct SteadyframeRun *run,
                                         size_t source,
                                         struct SteadyframeFeeder **feeder);

// Copies a frame from host memory, and blocks until the pipeline has processed or skipped it.
// Returns `END` if the run has ended.
//
// Numbers that `sequence` leaves out count as lost frames. `complete_at_ns` is the time at which
// the frame was complete, on `CLOCK_MONOTONIC`, or 0 for now.
//
// # Safety
// `frame` must point to `bytes` readable bytes.
SteadyframeStatus steadyframe_feed(struct SteadyframeFeeder *feeder,
                                   const void *frame,
                                   size_t bytes,
                                   uint64_t sequence,
                                   uint64_t complete_at_ns);

// Like `steadyframe_feed`, but without a copy. `frame` is in device memory, or is the GPU's address
// of mapped host memory.
//
// # Safety
// A whole frame must lie at that address, all writes to it must have ended, and it must stay
// unchanged until this returns. After an error it must stay until `steadyframe_stop` has returned,
// and for ever if that returns `HANG`.
//
// The GPU reads in aligned units of 16 bytes, so the memory must be readable from the multiple
// of 16 at or below the frame's start to the one at or above its end. The extra bytes affect no
// result, and may change meanwhile. They lie in the frame's own pages, so any mapping has them.
SteadyframeStatus steadyframe_feed_in_place(struct SteadyframeFeeder *feeder,
                                            const void *frame,
                                            uint64_t sequence,
                                            uint64_t complete_at_ns);

// Like `steadyframe_feed_in_place`, but each plane has an address of its own, and the call waits only
// until the frame before has been read. The planes' strides are `--stride` and `--chroma-stride`.
// They must lie directly after one another, or have addresses and strides that are multiples of 16.
//
// `release`, unless it is null, is called exactly once: on a thread of the library's, or on this one
// if the frame is refused. Only if the GPU faults or hangs while it has the frame is it never called.
//
// # Safety
// `planes` must point to `plane_count` addresses. For each, the contract of
// `steadyframe_feed_in_place` holds until `release` is called.
SteadyframeStatus steadyframe_feed_planes(struct SteadyframeFeeder *feeder,
                                          const void *const *planes,
                                          size_t plane_count,
                                          uint64_t sequence,
                                          uint64_t complete_at_ns,
                                          SteadyframeReleaseCallback release,
                                          void *context);

// Frees the feeder, which ends its source. Null is ignored.
void steadyframe_feeder_free(struct SteadyframeFeeder *feeder);

// Returns the result of your branch called `name`, whose size must be `bytes`. Returns null after
// an error, and `steadyframe_error` then says why.
//
// # Safety
// The frame must be on loan.
const void *steadyframe_result(const struct SteadyframeFrame *frame,
                               const char *name,
                               size_t bytes);

// Counts the loan's time from now on towards the span called `name`. If `name` is null, the time
// counts towards no named span.
//
// # Safety
// The frame must be on loan.
SteadyframeStatus steadyframe_span(const struct SteadyframeFrame *frame, const char *name);

// Ends the loan, and with it the frame's end-to-end time. Null is ignored.
//
// # Safety
// The frame must be on loan, and must not be used again.
void steadyframe_finish(const struct SteadyframeFrame *frame);

// Like `steadyframe_finish`, but the loan ends once all the work that is now on the `cudaStream_t`
// has ended. The call does not wait for that.
//
// # Safety
// As for `steadyframe_finish`. The stream must be valid and not being captured, and all work that
// reads this frame must be on the stream, or joined to it.
SteadyframeStatus steadyframe_finish_on(const struct SteadyframeFrame *frame, void *stream);

// Ends the loan. The frame's end-to-end time is measured only with `--end-to-end-deadline`, or if
// `steadyframe_span` was called on it. Null is ignored.
//
// # Safety
// As for `steadyframe_finish`.
void steadyframe_release(const struct SteadyframeFrame *frame);

// Waits for the newest frame set of a run with `--sync-tolerance`. With `OK` there is a set, which
// must be finished or released; otherwise `*set` is null.
SteadyframeStatus steadyframe_wait_set(struct SteadyframeRun *run,
                                       uint64_t timeout_ns,
                                       const struct SteadyframeFrameSet **set);

// As `steadyframe_span`, for all the frames of a set.
//
// # Safety
// The set must be on loan.
SteadyframeStatus steadyframe_frame_set_span(const struct SteadyframeFrameSet *set,
                                             const char *name);

// As `steadyframe_finish`, for all the frames of a set. Null is ignored.
//
// # Safety
// The set must be on loan, and neither it nor its frames may be used again.
void steadyframe_frame_set_finish(const struct SteadyframeFrameSet *set);

// As `steadyframe_finish_on`, for all the frames of a set.
//
// # Safety
// As for `steadyframe_frame_set_finish`, and for `steadyframe_finish_on`.
SteadyframeStatus steadyframe_frame_set_finish_on(const struct SteadyframeFrameSet *set,
                                                  void *stream);

// As `steadyframe_release`, for all the frames of a set. Null is ignored.
//
// # Safety
// As for `steadyframe_frame_set_finish`.
void steadyframe_frame_set_release(const struct SteadyframeFrameSet *set);

// Sends warnings to `write` instead of standard error. `write` may be called on any thread. Call
// this function once, before any other.
//
// # Safety
// `write` must not throw. Both `write` and `context` must stay valid as long as the process runs.
SteadyframeStatus steadyframe_log_to(void (*write)(const char *message, void *context),
                                     void *context);

// Starts a monitor from flags, as in `{"--deadline", "60ms", "--fps", "30", NULL}`.
//
// # Safety
// The list must end in null.
SteadyframeStatus steadyframe_monitor_start(const char *const *flags,
                                            struct SteadyframeMonitor **monitor);

// Begins a frame, which must then be finished, failed or discarded. `captured_at_ns` is the time
// from which its latency counts, on `CLOCK_MONOTONIC`, or 0 for now.
SteadyframeStatus steadyframe_monitor_frame(const struct SteadyframeMonitor *monitor,
                                            uint64_t captured_at_ns,
                                            struct SteadyframeMonitoredFrame **frame);

// Returns the number by which the log and the report know the frame. Null gives 0.
uint64_t steadyframe_monitor_number(const struct SteadyframeMonitoredFrame *frame);

// Counts the frame's latency from this time on `CLOCK_MONOTONIC`. Use it if the time is known only
// once the camera has been read.
SteadyframeStatus steadyframe_monitor_captured_at(const struct SteadyframeMonitoredFrame *frame,
                                                  uint64_t captured_at_ns);

// Counts the frame's time from now on towards the span called `name`. If `name` is null, the time
// counts towards no named span.
//
// # Safety
// `name` must be null, or end in a zero byte.
SteadyframeStatus steadyframe_monitor_span(const struct SteadyframeMonitoredFrame *frame,
                                           const char *name);

// Ends the frame, holds its time against the deadline, and frees it. Null is ignored.
void steadyframe_monitor_finish(struct SteadyframeMonitoredFrame *frame);

// Like `steadyframe_monitor_finish`, but the frame counts as `failed`.
void steadyframe_monitor_fail(struct SteadyframeMonitoredFrame *frame);

// Takes the frame back, as if it had never begun, and frees it. Null is ignored.
void steadyframe_monitor_discard(struct SteadyframeMonitoredFrame *frame);

// Ends the monitor, and frees it. `text` and `json` are as in `steadyframe_stop`. A frame that you
// still hold must be ended too, which then only frees it.
SteadyframeStatus steadyframe_monitor_stop(struct SteadyframeMonitor *monitor,
                                           char **text,
                                           char **json);

// Makes a pipeline from flags, as in `{"--source", "/dev/video0", "--deadline", "8ms", NULL}`.
//
// # Safety
// The list must end in null. Any `--kernel` is trusted as in `steadyframe_add_kernel`.
SteadyframeStatus steadyframe_pipeline_new(const char *const *flags,
                                           struct SteadyframePipeline **pipeline);

// Frees a pipeline that was not passed to `steadyframe_start`. Null is ignored.
void steadyframe_pipeline_free(struct SteadyframePipeline *pipeline);

// Adds a `.cu` or `.ptx` file as a branch of each source. The branch is named after the file. If
// `parameters` is null, the kernel keeps its default parameters.
//
// # Safety
// The kernel is trusted to write only to its own result and state. Unless it is null, `parameters`
// must point to `bytes` readable bytes.
SteadyframeStatus steadyframe_add_kernel(struct SteadyframePipeline *pipeline,
                                         const char *path,
                                         const void *parameters,
                                         size_t bytes);

// Adds your own CUDA code as a branch of each source. The source's frame thread calls `enqueue` for
// each frame. If `enqueue` returns anything but 0, the run ends.
//
// # Safety
// The work is trusted to write to none of the pipeline's memory but `result_bytes` of its result.
// `enqueue` must not throw, and `context` must be valid for it on any thread until the run has been
// stopped. If `steadyframe_stop` returns `HANG`, no call begins after that, but a call that was
// stuck may go on.
SteadyframeStatus steadyframe_add_cuda_branch(struct SteadyframePipeline *pipeline,
                                              const char *name,
                                              size_t result_bytes,
                                              int (*enqueue)(const struct SteadyframeEnqueue *given,
                                                             void *context),
                                              void *context);

// Sets everything up, and starts the sources. It frees `pipeline`, even if it fails.
SteadyframeStatus steadyframe_start(struct SteadyframePipeline *pipeline,
                                    struct SteadyframeRun **run);

// Waits for the newest results. With `OK`, `EARLY` and `OVERDUE` there is a frame, which must be
// finished or released; otherwise `*frame` is null.
SteadyframeStatus steadyframe_wait(struct SteadyframeRun *run,
                                   uint64_t timeout_ns,
                                   const struct SteadyframeFrame **frame);

// Ends the run, and frees it. Frames that you hold stay valid.
//
// `text` and `json` may each be null. Otherwise they receive the report, even if the run failed, or
// null if there is no report. Free each with `steadyframe_text_free`.
SteadyframeStatus steadyframe_stop(struct SteadyframeRun *run, char **text, char **json);

// Frees a report. Null is ignored.
//
// # Safety
// `text` must come from `steadyframe_stop` or `steadyframe_monitor_stop`, unchanged.
void steadyframe_text_free(char *text);

// Returns the tensor called `name`. Returns null after an error, and `steadyframe_error` then says
// why.
//
// # Safety
// The frame must be on loan.
const struct SteadyframeNamedTensor *steadyframe_tensor(const struct SteadyframeFrame *frame,
                                                        const char *name);

// Maps a point of the tensor called `tensor` back to the sensor's pixels, in place. If `tensor` is
// null, the point is one of the picture. Points count from the corner of the first pixel.
//
// # Safety
// The frame must be on loan.
SteadyframeStatus steadyframe_to_sensor(const struct SteadyframeFrame *frame,
                                        const char *tensor,
                                        float *x,
                                        float *y);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
