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
  // It was done.
  STEADYFRAME_STATUS_OK = 0,
  // The run has ended, well or badly: `steadyframe_stop` says which.
  STEADYFRAME_STATUS_END = 1,
  // Nothing new came in time.
  STEADYFRAME_STATUS_TIMEOUT = 2,
  // The frame has only the results so far, since a branch of `--early` is done.
  STEADYFRAME_STATUS_EARLY = 3,
  // With `--tell-overdue`: its deadline has passed. Only `source` and `number` are set.
  STEADYFRAME_STATUS_OVERDUE = 4,
  // `steadyframe_error` says why.
  STEADYFRAME_STATUS_ERROR = -1,
  // The same; and a thread or a stream is stuck in the driver, so leave through `_exit`.
  STEADYFRAME_STATUS_HANG = -2,
  // You hold as many frames as you may. The run goes on: end one, and wait again.
  STEADYFRAME_STATUS_TOO_MANY_LOANS = -3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum SteadyframeStatus SteadyframeStatus;
#else
typedef int32_t SteadyframeStatus;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Feeds one source, from any one thread at a time.
typedef struct SteadyframeFeeder SteadyframeFeeder;

// Settings, which `steadyframe_start` turns into a run.
typedef struct SteadyframePipeline SteadyframePipeline;

// A running pipeline, for one thread at a time.
typedef struct SteadyframeRun SteadyframeRun;

// The unpacked picture, where the GPU has it.
typedef struct SteadyframePicture {
  uint32_t width;
  uint32_t height;
  // The pixels from one row to the next, in both planes.
  uint32_t pitch;
  // A byte a pixel.
  const void *luma;
  // Four bytes a pixel: red, green, blue, and one to ignore.
  const void *rgb;
  uint64_t reserved[4];
} SteadyframePicture;

// A network's input: 1 x 3 x height x width, RGB.
typedef struct SteadyframeTensor {
  // Null if it is in device memory.
  const void *host;
  const void *device;
  uint32_t width;
  uint32_t height;
  // 2 for a half, and 4 for a float.
  uint32_t element_bytes;
  // A point of the tensor, times this and plus the next, is one of the sensor. Each is x, y.
  float to_sensor_scale[2];
  float to_sensor_offset[2];
  uint64_t reserved[4];
} SteadyframeTensor;

// The best corner of a cell.
typedef struct SteadyframeCorner {
  uint32_t x;
  uint32_t y;
  uint32_t score;
  uint32_t reserved;
} SteadyframeCorner;

// All that it points to is for reading, and holds until its loan ends. What is not there is zero.
typedef struct SteadyframeFrame {
  // Of this struct in the library that made it. Later releases may add fields at its end.
  size_t size;
  size_t source;
  uint64_t number;
  // The camera's own number for it.
  uint64_t sequence;
  uint64_t captured_at_monotonic_ns;
  uint64_t captured_at_unix_ns;
  uint64_t latency_ns;
  bool is_on_time;
  struct SteadyframePicture picture;
  struct SteadyframeTensor tensor;
  const struct SteadyframeCorner *corners;
  size_t corner_count;
  // 256 counts of luma.
  const uint32_t *histogram;
  double mean_rgb[3];
  double sharpness;
} SteadyframeFrame;

// What a branch of your own CUDA code is given. The addresses are the GPU's.
typedef struct SteadyframeEnqueue {
  // Of this struct in the library that made it. Later releases may add fields at its end.
  size_t size;
  // Counted from 0. The calls for several sources come from several threads, and overlap.
  size_t source;
  // The `cudaStream_t` that all the work must go to, or be joined to.
  void *stream;
  // The frame's number, or -1 for a scratch frame of the warm-up.
  int64_t number;
  // To read.
  struct SteadyframePicture picture;
  // To read. Null if that branch is off.
  const void *tensor;
  // To write. It is mapped host memory.
  void *result;
} SteadyframeEnqueue;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The cause and the remedy of this thread's last error. It holds until the next one.
const char *steadyframe_error(void);

// Sends warnings to `write`, on any thread, rather than to standard error. Call it before all else.
//
// # Safety
// `write` must not throw, and it and `context` must last as long as the process.
SteadyframeStatus steadyframe_log_to(void (*write)(const char *message, void *context),
                                     void *context);

// The one feeder of a `--source fed` or `--source fed-in-place`. Sources are counted from 0.
SteadyframeStatus steadyframe_feeder_new(const struct SteadyframeRun *run,
                                         size_t source,
                                         struct SteadyframeFeeder **feeder);

// Copies a frame from host memory, and returns when it has had its fate, or with `END`. Gaps in
// `sequence` count as lost. `complete_at_ns` is on `CLOCK_MONOTONIC`, and 0 is now.
//
// # Safety
// `frame` must have `bytes`.
SteadyframeStatus steadyframe_feed(struct SteadyframeFeeder *feeder,
                                   const void *frame,
                                   size_t bytes,
                                   uint64_t sequence,
                                   uint64_t complete_at_ns);

// The same with no copy, for device memory or the GPU's address of mapped host memory.
//
// # Safety
// It is trusted that a whole frame lies there, that all writes to it have ended, and that it stays
// unchanged until this returns. After an error it must stay until `steadyframe_stop` has returned,
// and for good if that gives `HANG`.
//
// The GPU reads in aligned units of 16 bytes, so the memory must be readable from the multiple
// of 16 at or below the frame's start to the one at or above its end. The extra bytes affect no
// result, and may change meanwhile. They lie in the frame's own pages, so any mapping has them.
SteadyframeStatus steadyframe_feed_in_place(struct SteadyframeFeeder *feeder,
                                            const void *frame,
                                            uint64_t sequence,
                                            uint64_t complete_at_ns);

// Ends its source. Null is ignored.
void steadyframe_feeder_free(struct SteadyframeFeeder *feeder);

// The result of a branch of your own, which must have so many `bytes`; or null, after an error.
//
// # Safety
// The frame must be on loan.
const void *steadyframe_result(const struct SteadyframeFrame *frame,
                               const char *name,
                               size_t bytes);

// Has the loan's time count towards this span from now on, or with null towards no named one.
//
// # Safety
// The frame must be on loan.
SteadyframeStatus steadyframe_span(const struct SteadyframeFrame *frame, const char *name);

// Ends the loan, and with it the frame's end-to-end time. Null is ignored.
//
// # Safety
// The frame must be on loan, and not be used again.
void steadyframe_finish(const struct SteadyframeFrame *frame);

// The same, when all the work that is now on a `cudaStream_t` has ended. It does not wait.
//
// # Safety
// As for `steadyframe_finish`. It is trusted that the stream is live and not being captured, and that
// all work which reads this frame is on it, or joined to it.
SteadyframeStatus steadyframe_finish_on(const struct SteadyframeFrame *frame,
                                        void *stream);

// Ends the loan. That counts only with `--end-to-end-deadline`, or after a span. Null is ignored.
//
// # Safety
// As for `steadyframe_finish`.
void steadyframe_release(const struct SteadyframeFrame *frame);

// Makes a pipeline from flags, as in `{"--source", "/dev/video0", "--deadline", "8ms", NULL}`.
//
// # Safety
// The list must end in null. Any `--kernel` is trusted as in `steadyframe_add_kernel`.
SteadyframeStatus steadyframe_pipeline_new(const char *const *flags,
                                           struct SteadyframePipeline **pipeline);

// For one that is not started after all. Null is ignored.
void steadyframe_pipeline_free(struct SteadyframePipeline *pipeline);

// Adds a `.cu` or `.ptx` file as a branch of each source, named after the file. With null
// `parameters` it keeps its defaults.
//
// # Safety
// The kernel is trusted to write only to its own result and state. `parameters` must have `bytes`.
SteadyframeStatus steadyframe_add_kernel(struct SteadyframePipeline *pipeline,
                                         const char *path,
                                         const void *parameters,
                                         size_t bytes);

// Adds your own CUDA code as a branch of each source, whose frame thread calls `enqueue` for each
// frame. Anything but 0 from that ends the run.
//
// # Safety
// The work is trusted to write to none of the pipeline's memory but `result_bytes` of its result.
// `enqueue` must not throw, and `context` must suit it on any thread until the run has been stopped.
// If stopping it gives `HANG`, no call begins after that, but one that was stuck may go on.
SteadyframeStatus steadyframe_add_cuda_branch(struct SteadyframePipeline *pipeline,
                                              const char *name,
                                              size_t result_bytes,
                                              int (*enqueue)(const struct SteadyframeEnqueue *given,
                                                             void *context),
                                              void *context);

// Sets everything up, and starts the sources. It frees `pipeline`, whatever comes of it.
SteadyframeStatus steadyframe_start(struct SteadyframePipeline *pipeline,
                                    struct SteadyframeRun **run);

// Waits for the newest results. With `OK`, `EARLY` and `OVERDUE` there is a frame, which must be
// finished or released; otherwise `*frame` is null.
SteadyframeStatus steadyframe_wait(struct SteadyframeRun *run,
                                   uint64_t timeout_ns,
                                   const struct SteadyframeFrame **frame);

// Ends the run, and frees it. Frames that you hold stay valid. Unless they are null, `text` and
// `json` get the report, even if the run failed, or null if there is none; free each with
// `steadyframe_text_free`.
SteadyframeStatus steadyframe_stop(struct SteadyframeRun *run, char **text, char **json);

// Null is ignored.
//
// # Safety
// It must come from `steadyframe_stop`, unchanged.
void steadyframe_text_free(char *text);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus
