// The mock's libraries: libnvbufsurface, libnvbuf_utils, and the EGL calls of libcuda. A call that
// breaks the order in NVIDIA's headers aborts.
//
// If the process has a real CUDA driver, a registered surface is mapped into the GPU, so that the
// real kernels read it.
#define _GNU_SOURCE
#include "mock_nvbuf.h"

#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

_Static_assert(offsetof(NvBufSurfaceParams, mappedAddr.eglImage) == 312, "as in nvbufsurface.h");
_Static_assert(sizeof(NvBufSurfaceParams) == 384 && sizeof(NvBufSurface) == 64, "as there");

enum { NV12 = 6, NV12_709_ER = 34, MEM_SURFACE_ARRAY = 4, FIRST_FD = 1000, MAX_SURFACES = 64 };

// As with real descriptors, a new surface gets the lowest number that is free.
static MockSurface *by_fd[MAX_SURFACES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic int registrations_made, surfaces_alive;

int mock_registrations_made(void) { return registrations_made; }
int mock_surfaces_alive(void) { return surfaces_alive; }

bool mock_is_jetpack_4(void) {
    const char *release = getenv("MOCK_JETPACK");
    return release && !strcmp(release, "4");
}

static uint32_t rounded_up(uint32_t value, uint32_t unit) { return (value + unit - 1) / unit * unit; }

MockSurface *mock_create(uint32_t width, uint32_t height, int layout) {
    MockSurface *mock = calloc(1, sizeof *mock);
    NvBufSurfaceParams *params = &mock->params;
    NvBufSurfacePlaneParams *planes = &params->planeParams;
    planes->num_planes = 2;
    // A Jetson pads each row to 256 bytes, and each plane to 128 KiB.
    for (int plane = 0; plane < 2; plane++) {
        planes->width[plane] = (width + plane) >> plane;
        planes->height[plane] = (height + plane) >> plane;
        planes->bytesPerPix[plane] = 1 + plane;
        planes->pitch[plane] = rounded_up(width + 1, 256);
        planes->offset[plane] = params->dataSize;
        planes->psize[plane] = rounded_up(planes->pitch[plane] * planes->height[plane], 128 << 10);
        params->dataSize += planes->psize[plane];
    }
    params->width = width;
    params->height = height;
    params->pitch = planes->pitch[0];
    params->colorFormat = getenv("MOCK_FULL_709") ? NV12_709_ER : NV12;
    params->layout = layout;
    mock->surface = (NvBufSurface){
        .batchSize = 1, .numFilled = 1, .memType = MEM_SURFACE_ARRAY, .surfaceList = params};
    mock->pixels =
        mmap(NULL, params->dataSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    pthread_mutex_lock(&lock);
    int index = 0;
    while (by_fd[index]) index++;
    assert(index < MAX_SURFACES - 1);
    by_fd[index] = mock;
    pthread_mutex_unlock(&lock);
    params->bufferDesc = mock->opaque[0] = FIRST_FD + index;
    surfaces_alive++;
    return mock;
}

void mock_destroy(MockSurface *mock) {
    assert(!mock->images && !mock->registrations);
    pthread_mutex_lock(&lock);
    by_fd[mock->params.bufferDesc - FIRST_FD] = NULL;
    pthread_mutex_unlock(&lock);
    munmap(mock->pixels, mock->params.dataSize);
    free(mock);
    surfaces_alive--;
}

// An EGL image is its surface's address.
static void *create_image(MockSurface *mock) {
    if (getenv("MOCK_NO_DISPLAY")) return NULL;
    mock->images++;
    return mock;
}

static int destroy_image(MockSurface *mock) {
    assert(mock->images > 0 && !mock->registrations);
    mock->images--;
    return 0;
}

int NvBufSurfaceMapEglImage(NvBufSurface *surface, int index) {
    void **image = &surface->surfaceList[index].mappedAddr.eglImage;
    assert(!mock_is_jetpack_4() && index == 0 && !*image);
    *image = create_image((MockSurface *)surface);
    return *image ? 0 : -1;
}

int NvBufSurfaceUnMapEglImage(NvBufSurface *surface, int index) {
    surface->surfaceList[index].mappedAddr.eglImage = NULL;
    return destroy_image((MockSurface *)surface);
}

typedef struct {
    uint32_t dmabuf_fd;
    void *nv_buffer;
    int payloadType;
    int32_t memsize;
    uint32_t nv_buffer_size;
    int pixel_format;
    uint32_t num_planes;
    uint32_t width[4], height[4], pitch[4], offset[4], psize[4], layout[4];
} NvBufferParams;

int NvBufferGetSize(void) { return sizeof((MockSurface *)0)->opaque; }

int ExtractFdFromNvBuffer(void *buffer, int *fd) {
    assert(mock_is_jetpack_4());
    *fd = *(int *)buffer;
    return 0;
}

int NvBufferGetParams(int fd, NvBufferParams *params) {
    MockSurface *mock = by_fd[fd - FIRST_FD];
    const NvBufSurfacePlaneParams *planes = &mock->params.planeParams;
    *params = (NvBufferParams){.dmabuf_fd = fd, .nv_buffer = mock->opaque, .num_planes = 2};
    for (int plane = 0; plane < 2; plane++) {
        params->width[plane] = planes->width[plane];
        params->height[plane] = planes->height[plane];
        params->pitch[plane] = planes->pitch[plane];
        params->offset[plane] = planes->offset[plane];
        params->psize[plane] = planes->psize[plane];
        params->layout[plane] = mock->params.layout;
    }
    return 0;
}

void *NvEGLImageFromFd(void *display, int fd) {
    assert(!display);
    return create_image(by_fd[fd - FIRST_FD]);
}

int NvDestroyEGLImage(void *display, void *image) {
    assert(!display);
    return destroy_image(image);
}

typedef struct {
    void *pPitch[3];
    unsigned width, height, depth, pitch, planeCount, numChannels;
    int frameType, eglColorFormat, cuFormat;
} CUeglFrame;

// Returns a function of the real driver, if the process has loaded one.
static void *real(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

int cuGraphicsEGLRegisterImage(MockSurface **resource, MockSurface *image, unsigned flags) {
    enum { DEVICE_MAP = 2, INVALID_VALUE = 1 };
    assert(image->images > 0 && !image->registrations);
    // The read-only flag is reported to fail on a TX2.
    if (flags) return INVALID_VALUE;
    int (*pin)(void *, size_t, unsigned) = real("cuMemHostRegister_v2");
    int status = pin ? pin(image->pixels, image->params.dataSize, DEVICE_MAP) : 0;
    if (status) return status;
    image->registrations++;
    registrations_made++;
    *resource = image;
    return 0;
}

int cuGraphicsResourceGetMappedEglFrame(CUeglFrame *frame, MockSurface *resource, unsigned index,
                                        unsigned level) {
    assert(resource->registrations && !index && !level);
    const NvBufSurfaceParams *params = &resource->params;
    uint8_t *start = resource->pixels;
    int (*on_gpu)(uint8_t **, void *, unsigned) = real("cuMemHostGetDevicePointer_v2");
    int status = on_gpu ? on_gpu(&start, resource->pixels, 0) : 0;
    *frame = (CUeglFrame){.pPitch = {start, start + params->planeParams.offset[1]},
                          .width = params->width,
                          .height = params->height,
                          .pitch = params->pitch,
                          .planeCount = 2,
                          .numChannels = 1,
                          .frameType = params->layout == LAYOUT_PITCH};
    return status;
}

int cuGraphicsUnregisterResource(MockSurface *resource) {
    assert(resource->registrations == 1);
    resource->registrations = 0;
    int (*unpin)(void *) = real("cuMemHostUnregister");
    return unpin ? unpin(resource->pixels) : 0;
}
