// A mock of NVIDIA's buffer libraries, for NV12 only. Its structs have the layout of those in
// nvbufsurface.h (JetPack 5 and 6), nvbuf_utils.h (JetPack 4.6) and cudaEGL.h.
//
// It reads these variables:
//     MOCK_JETPACK=4      buffers have JetPack 4's descriptor
//     MOCK_NO_DISPLAY=1   no EGL image can be made
//     MOCK_FULL_709=1     surfaces say that they are full-range BT.709
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { LAYOUT_PITCH, LAYOUT_BLOCK_LINEAR };

typedef struct {
    uint32_t num_planes;
    uint32_t width[4], height[4], pitch[4], offset[4], psize[4], bytesPerPix[4];
    void *reserved[16];
} NvBufSurfacePlaneParams;

typedef struct {
    void *addr[4];
    void *eglImage;
    void *reserved[4];
} NvBufSurfaceMappedAddr;

typedef struct {
    uint32_t width, height, pitch;
    int colorFormat, layout;
    uint64_t bufferDesc;
    uint32_t dataSize;
    void *dataPtr;
    NvBufSurfacePlaneParams planeParams;
    NvBufSurfaceMappedAddr mappedAddr;
    void *reserved[4];
} NvBufSurfaceParams;

typedef struct {
    uint32_t gpuId, batchSize, numFilled;
    bool isContiguous;
    int memType;
    NvBufSurfaceParams *surfaceList;
    void *reserved[4];
} NvBufSurface;

// A surface and its pixels, which only the mock elements and the mock CUDA calls can reach.
typedef struct {
    NvBufSurface surface;
    NvBufSurfaceParams params;
    // JetPack 4's opaque descriptor. Its first word is the dma-buf.
    int opaque[252];
    uint8_t *pixels;
    int images, registrations;
} MockSurface;

MockSurface *mock_create(uint32_t width, uint32_t height, int layout);
void mock_destroy(MockSurface *mock);
bool mock_is_jetpack_4(void);
