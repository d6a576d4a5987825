// Mocks of a Jetson's `nvvidconv` and `nvarguscamerasrc`, for NV12 only.
//
// As in NVIDIA's published source of nvvidconv: it takes the last NVMM caps on offer, drops the
// colorimetry, and writes block-linear surfaces by default. With that default, it passes a buffer through
// if the memory stays the same. Its pool has four buffers, whose memory is of the type "nvfilter".
// Mapping such a buffer gives its descriptor, and it has no video meta.
#include <gst/base/gstbasetransform.h>
#include <gst/video/video.h>
#include <stdlib.h>

#include "mock_nvbuf.h"

#define PACKAGE "steadyframe"
#define CAPS \
    GST_VIDEO_CAPS_MAKE_WITH_FEATURES("memory:NVMM", "NV12") ";" GST_VIDEO_CAPS_MAKE("NV12")

enum { POOL_SIZE = 4, ONLY_PROPERTY = 1 };

// The allocator of surfaces.

typedef struct {
    GstMemory memory;
    MockSurface *mock;
} SurfaceMemory;

typedef GstAllocator MockAllocator;
typedef GstAllocatorClass MockAllocatorClass;
G_DEFINE_TYPE(MockAllocator, mock_allocator, GST_TYPE_ALLOCATOR)

static gpointer map_descriptor(GstMemory *memory, gsize size, GstMapFlags flags) {
    MockSurface *mock = ((SurfaceMemory *)memory)->mock;
    return mock_is_jetpack_4() ? (gpointer)mock->opaque : &mock->surface;
}

static void unmap_descriptor(GstMemory *memory) {}

static void free_surface(GstAllocator *allocator, GstMemory *memory) {
    mock_destroy(((SurfaceMemory *)memory)->mock);
    g_free(memory);
}

static void mock_allocator_class_init(MockAllocatorClass *class) { class->free = free_surface; }

static void mock_allocator_init(MockAllocator *allocator) {
    allocator->mem_type = "nvfilter";
    allocator->mem_map = map_descriptor;
    allocator->mem_unmap = unmap_descriptor;
    GST_OBJECT_FLAG_SET(allocator, GST_ALLOCATOR_FLAG_CUSTOM_ALLOC);
}

static gsize descriptor_size(void) {
    return mock_is_jetpack_4() ? sizeof((MockSurface *)0)->opaque : sizeof(NvBufSurface);
}

// The pool of surfaces.

typedef struct {
    GstBufferPool pool;
    int width, height, layout;
} MockPool;
typedef GstBufferPoolClass MockPoolClass;
G_DEFINE_TYPE(MockPool, mock_pool, GST_TYPE_BUFFER_POOL)

static GstFlowReturn allocate_buffer(GstBufferPool *pool, GstBuffer **buffer,
                                     GstBufferPoolAcquireParams *params) {
    MockPool *self = (MockPool *)pool;
    GstAllocator *allocator = gst_object_ref_sink(g_object_new(mock_allocator_get_type(), NULL));
    SurfaceMemory *memory = g_new0(SurfaceMemory, 1);
    gst_memory_init(&memory->memory, GST_MEMORY_FLAG_NO_SHARE, allocator, NULL, descriptor_size(), 0,
                    0, descriptor_size());
    gst_object_unref(allocator);
    memory->mock = mock_create(self->width, self->height, self->layout);
    *buffer = gst_buffer_new();
    gst_buffer_append_memory(*buffer, &memory->memory);
    return GST_FLOW_OK;
}

static void mock_pool_class_init(MockPoolClass *class) { class->alloc_buffer = allocate_buffer; }
static void mock_pool_init(MockPool *pool) {}

// nvvidconv.

typedef struct {
    GstBaseTransform transform;
    gboolean is_block_linear;
    GstVideoInfo info;
    // Null unless the output is NVMM.
    GstBufferPool *pool;
} MockConverter;
typedef GstBaseTransformClass MockConverterClass;
G_DEFINE_TYPE(MockConverter, mock_converter, GST_TYPE_BASE_TRANSFORM)

static GstCaps *transform_caps(GstBaseTransform *transform, GstPadDirection direction, GstCaps *caps,
                               GstCaps *filter) {
    GstCaps *other = gst_caps_new_empty();
    for (int is_nvmm = 1; is_nvmm >= 0; is_nvmm--) {
        for (guint index = 0; index < gst_caps_get_size(caps); index++) {
            GstStructure *structure = gst_structure_copy(gst_caps_get_structure(caps, index));
            gst_structure_remove_fields(structure, "colorimetry", "chroma-site", NULL);
            gst_caps_append_structure_full(
                other, structure, is_nvmm ? gst_caps_features_new("memory:NVMM", NULL) : NULL);
        }
    }
    if (!filter) return other;
    GstCaps *filtered = gst_caps_intersect_full(other, filter, GST_CAPS_INTERSECT_FIRST);
    gst_caps_unref(other);
    return filtered;
}

static gboolean is_in_nvmm(GstCaps *caps, guint index) {
    return gst_caps_features_contains(gst_caps_get_features(caps, index), "memory:NVMM");
}

static GstCaps *fixate_caps(GstBaseTransform *transform, GstPadDirection direction, GstCaps *caps,
                            GstCaps *offered) {
    guint chosen = 0;
    for (guint index = 0; index < gst_caps_get_size(offered); index++) {
        if (is_in_nvmm(offered, index)) chosen = index;
    }
    GstCaps *fixed = gst_caps_fixate(gst_caps_copy_nth(offered, chosen));
    gst_caps_unref(offered);
    return fixed;
}

static gboolean drop_pool(GstBaseTransform *transform) {
    MockConverter *self = (MockConverter *)transform;
    if (self->pool) gst_buffer_pool_set_active(self->pool, FALSE);
    g_clear_object(&self->pool);
    return TRUE;
}

static gboolean set_caps(GstBaseTransform *transform, GstCaps *input, GstCaps *output) {
    MockConverter *self = (MockConverter *)transform;
    drop_pool(transform);
    if (!gst_video_info_from_caps(&self->info, output)) return FALSE;
    gboolean passes_through = self->is_block_linear && is_in_nvmm(input, 0) == is_in_nvmm(output, 0);
    gst_base_transform_set_passthrough(transform, passes_through);
    if (passes_through || !is_in_nvmm(output, 0)) return TRUE;

    MockPool *pool = gst_object_ref_sink(g_object_new(mock_pool_get_type(), NULL));
    pool->width = self->info.width;
    pool->height = self->info.height;
    pool->layout = self->is_block_linear ? LAYOUT_BLOCK_LINEAR : LAYOUT_PITCH;
    self->pool = &pool->pool;
    GstStructure *config = gst_buffer_pool_get_config(self->pool);
    gst_buffer_pool_config_set_params(config, output, descriptor_size(), POOL_SIZE, POOL_SIZE);
    return gst_buffer_pool_set_config(self->pool, config) &&
           gst_buffer_pool_set_active(self->pool, TRUE);
}

static GstFlowReturn prepare_output(GstBaseTransform *transform, GstBuffer *input,
                                    GstBuffer **output) {
    MockConverter *self = (MockConverter *)transform;
    if (gst_base_transform_is_passthrough(transform)) {
        *output = input;
        return GST_FLOW_OK;
    } else if (!self->pool) {
        *output = gst_buffer_new_allocate(NULL, self->info.size, NULL);
    } else if (gst_buffer_pool_acquire_buffer(self->pool, output, NULL) != GST_FLOW_OK) {
        return GST_FLOW_FLUSHING;
    }
    gst_buffer_copy_into(*output, input, GST_BUFFER_COPY_TIMESTAMPS, 0, -1);
    return GST_FLOW_OK;
}

// A frame's planes, in a surface or in system memory.
typedef struct {
    GstVideoFrame frame;
    guint8 *planes[2];
    int strides[2];
    // A block-linear surface has its bytes inverted, so that reading it as it lies is noticed.
    guint8 mask;
} Planes;

static Planes planes_of(GstBuffer *buffer, GstVideoInfo *info, GstMapFlags flags) {
    Planes found = {0};
    GstMemory *memory = gst_buffer_peek_memory(buffer, 0);
    MockSurface *mock = gst_memory_is_type(memory, "nvfilter") ? ((SurfaceMemory *)memory)->mock : NULL;
    if (!mock && !gst_video_frame_map(&found.frame, info, buffer, flags)) g_error("cannot map");
    for (int plane = 0; plane < 2; plane++) {
        found.planes[plane] =
            mock ? mock->pixels + mock->params.planeParams.offset[plane] : found.frame.data[plane];
        found.strides[plane] =
            mock ? (int)mock->params.planeParams.pitch[plane] : found.frame.info.stride[plane];
    }
    // An element that reads a surface through CUDA destroys the descriptor's EGL image afterwards.
    if (mock && mock->params.mappedAddr.eglImage && getenv("MOCK_UNMAPS")) {
        mock->params.mappedAddr.eglImage = NULL;
        mock->images--;
    }
    found.mask = mock && mock->params.layout == LAYOUT_BLOCK_LINEAR ? 0xff : 0;
    return found;
}

static GstFlowReturn convert(GstBaseTransform *transform, GstBuffer *input, GstBuffer *output) {
    GstVideoInfo *info = &((MockConverter *)transform)->info;
    Planes from = planes_of(input, info, GST_MAP_READ);
    Planes to = planes_of(output, info, GST_MAP_WRITE);
    for (int plane = 0; plane < 2; plane++) {
        for (int y = 0; y < (info->height + plane) >> plane; y++) {
            for (int x = 0; x < GST_ROUND_UP_2(info->width); x++) {
                guint8 byte = from.planes[plane][y * from.strides[plane] + x];
                to.planes[plane][y * to.strides[plane] + x] = byte ^ from.mask ^ to.mask;
            }
        }
    }
    if (from.frame.buffer) gst_video_frame_unmap(&from.frame);
    if (to.frame.buffer) gst_video_frame_unmap(&to.frame);
    return GST_FLOW_OK;
}

static void set_layout(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    ((MockConverter *)object)->is_block_linear = g_value_get_boolean(value);
}

static void mock_converter_class_init(MockConverterClass *class) {
    GstElementClass *element = GST_ELEMENT_CLASS(class);
    GstCaps *caps = gst_caps_from_string(CAPS);
    G_OBJECT_CLASS(class)->set_property = set_layout;
    g_object_class_install_property(G_OBJECT_CLASS(class), ONLY_PROPERTY,
                                    g_param_spec_boolean("bl-output", "", "", TRUE, G_PARAM_WRITABLE));
    gst_element_class_set_static_metadata(element, "Mock", "Filter/Converter/Video", "Mock", "Mock");
    gst_element_class_add_pad_template(element,
                                       gst_pad_template_new("sink", GST_PAD_SINK, GST_PAD_ALWAYS, caps));
    gst_element_class_add_pad_template(element,
                                       gst_pad_template_new("src", GST_PAD_SRC, GST_PAD_ALWAYS, caps));
    class->transform_caps = transform_caps;
    class->fixate_caps = fixate_caps;
    class->set_caps = set_caps;
    class->prepare_output_buffer = prepare_output;
    class->transform = convert;
    class->stop = drop_pool;
}

static void mock_converter_init(MockConverter *self) { self->is_block_linear = TRUE; }

// nvarguscamerasrc: a live test picture, in block-linear NVMM. Only sensor 0 exists, and any other
// ends the stream, as Argus does.

typedef GstBin MockCamera;
typedef GstBinClass MockCameraClass;
G_DEFINE_TYPE(MockCamera, mock_camera, GST_TYPE_BIN)

static void set_sensor(GObject *object, guint id, const GValue *value, GParamSpec *spec) {
    GstElement *sensor = gst_bin_get_by_name(GST_BIN(object), "sensor");
    g_object_set(sensor, "num-buffers", g_value_get_int(value) == 0 ? -1 : 0, NULL);
    gst_object_unref(sensor);
}

static void mock_camera_class_init(MockCameraClass *class) {
    G_OBJECT_CLASS(class)->set_property = set_sensor;
    g_object_class_install_property(G_OBJECT_CLASS(class), ONLY_PROPERTY,
                                    g_param_spec_int("sensor-id", "", "", 0, 255, 0, G_PARAM_WRITABLE));
    gst_element_class_set_static_metadata(GST_ELEMENT_CLASS(class), "Mock", "Video/Capture", "Mock",
                                          "Mock");
}

static void mock_camera_init(MockCamera *self) {
    GstElement *inside = gst_parse_bin_from_description(
        "videotestsrc name=sensor is-live=true horizontal-speed=2 ! nvvidconv", TRUE, NULL);
    gst_bin_add(self, inside);
    GstPad *pad = gst_element_get_static_pad(inside, "src");
    gst_element_add_pad(GST_ELEMENT(self), gst_ghost_pad_new("src", pad));
    gst_object_unref(pad);
}

static gboolean register_elements(GstPlugin *plugin) {
    return gst_element_register(plugin, "nvvidconv", GST_RANK_NONE, mock_converter_get_type()) &&
           gst_element_register(plugin, "nvarguscamerasrc", GST_RANK_NONE, mock_camera_get_type());
}

// GStreamer loads no plug-in that is newer than itself, so this one claims the oldest release.
GST_PLUGIN_DEFINE(1, 14, mockjetson, "Mocks of a Jetson's elements", register_elements, "1", "MIT/X11",
                  PACKAGE, "tests")
