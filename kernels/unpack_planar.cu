// The `unpack` kernels for the formats that have two planes or three.
#include "by_runs.cuh"

UNPACK(nv12, ByRuns<Planar<1, 1, 1>>)
UNPACK(nv21, ByRuns<Planar<1, 1, 1, 1>>)
UNPACK(nv16, ByRuns<Planar<1, 1, 0>>)
UNPACK(nv24, ByRuns<Planar<1, 0, 0>>)
UNPACK(yuv420, ByRuns<Planar<2, 1, 1>>)
UNPACK(yuv411, ByRuns<Planar<2, 2, 0>>)
UNPACK(yuv422, ByRuns<Planar<2, 1, 0>>)
UNPACK(yuv444, ByRuns<Planar<2, 0, 0>>)
