// Asserts the layout of the structs that the host shares with the kernels.
//
// Each such struct is declared twice, in CUDA C++ and in Rust. The compiler checks the assertions
// against the CUDA structs. A test in src/backend/cuda/tests.rs reads the same lines as text, and
// checks them against the Rust structs. So a change to one side alone fails.
//
// This file covers the structs of steadyframe.cuh. They are asserted here and not there, because
// users compile that header with any release of NVRTC, which may lack `offsetof`. Every other
// struct is asserted below its declaration.
#pragma once
#include "steadyframe.cuh"

// NVRTC has no <cstddef>. This is how its front end spells the offset of a field.
#ifndef offsetof
#define offsetof(Struct, field) ((size_t)__INTADDR__(&((Struct *)0)->field))
#endif

#define ASSERT_SIZE(Struct, bytes) \
    static_assert(sizeof(Struct) == bytes, #Struct " has changed size")

#define ASSERT_FIELD(Struct, field, offset, bytes)                                     \
    static_assert(offsetof(Struct, field) == offset, #Struct "::" #field " has moved"); \
    static_assert(sizeof(Struct::field) == bytes, #Struct "::" #field " has changed size")

namespace steadyframe {
namespace detail {

ASSERT_SIZE(Levels, 24);
ASSERT_FIELD(Levels, shift, 0, 4);
ASSERT_FIELD(Levels, most, 4, 4);
ASSERT_FIELD(Levels, black, 8, 4);
ASSERT_FIELD(Levels, factors, 12, 12);

ASSERT_SIZE(Job, 64);
ASSERT_FIELD(Job, ticket, 0, 4);
ASSERT_FIELD(Job, skip, 4, 4);
ASSERT_FIELD(Job, input, 8, 8);
ASSERT_FIELD(Job, picture, 16, 8);
ASSERT_FIELD(Job, previous, 24, 8);
ASSERT_FIELD(Job, results, 32, 8);
ASSERT_FIELD(Job, levels, 40, 24);

ASSERT_SIZE(Signal, 64);
ASSERT_FIELD(Signal, started_at, 0, 8);
ASSERT_FIELD(Signal, last_block_at, 8, 8);
ASSERT_FIELD(Signal, ended_at, 16, 8);
ASSERT_FIELD(Signal, started, 24, 4);
ASSERT_FIELD(Signal, done, 28, 4);

ASSERT_SIZE(Stage, 24);
ASSERT_FIELD(Stage, job, 0, 8);
ASSERT_FIELD(Stage, blocks_done, 8, 8);
ASSERT_FIELD(Stage, index, 16, 4);
ASSERT_FIELD(Stage, result_offset, 20, 4);

ASSERT_SIZE(Geometry, 16);
ASSERT_FIELD(Geometry, width, 0, 4);
ASSERT_FIELD(Geometry, height, 4, 4);
ASSERT_FIELD(Geometry, pitch, 8, 4);
ASSERT_FIELD(Geometry, rgb_offset, 12, 4);

ASSERT_SIZE(OwnParams, 40);
ASSERT_FIELD(OwnParams, stage, 0, 24);
ASSERT_FIELD(OwnParams, geometry, 24, 16);

}  // namespace detail
}  // namespace steadyframe
