// The `unpack` kernels for the formats that have one plane, other than Bayer.
#include "by_runs.cuh"

UNPACK(yuyv, ByRuns<Packed422<0x6420, 0x51, 0x73>>)
UNPACK(uyvy, ByRuns<Packed422<0x7531, 0x40, 0x62>>)
UNPACK(yvyu, ByRuns<Packed422<0x6420, 0x73, 0x51>>)
UNPACK(grey, ByRuns<Grey>)
UNPACK(rgb24, ByRuns<PackedRgb<3, 0x4210>>)
UNPACK(bgr24, ByRuns<PackedRgb<3, 0x4012>>)
UNPACK(rgba, ByRuns<PackedRgb<4, 0x4210>>)
UNPACK(bgrx, ByRuns<PackedRgb<4, 0x4012>>)
UNPACK(deep_grey, ByRuns<DeepGrey>)
