// Reads textures and surfaces of many kinds, and prints one line for each case: a checksum of all
// the bits that were read, and a few of the values. textures.expected is the output of an H200.
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <initializer_list>

#define MUST(call)                                            \
    if (cudaError_t error = (call)) {                         \
        printf("line %d: error %d\n", __LINE__, (int)error); \
        cudaGetLastError();                                   \
    }

enum Lookup { FETCH, D1, D2, D3, LAYERED1, LAYERED2, GATHER, LEVEL };
enum Content { UNSIGNED, SIGNED, FLOAT };
const int SAMPLES = 64;
const int MOST = 1 << 16;

template <class T> __device__ T look_up(cudaTextureObject_t texture, Lookup lookup, float4 at) {
    switch (lookup) {
    case FETCH: return tex1Dfetch<T>(texture, (int)at.x);
    case D1: return tex1D<T>(texture, at.x);
    case D2: return tex2D<T>(texture, at.x, at.y);
    case D3: return tex3D<T>(texture, at.x, at.y, at.z);
    case LAYERED1: return tex1DLayered<T>(texture, at.x, (int)at.w);
    case LAYERED2: return tex2DLayered<T>(texture, at.x, at.y, (int)at.w);
    case LEVEL: return tex2DLod<T>(texture, at.x, at.y, at.w);
    default: break;
    }
    switch ((int)at.w & 3) {
    case 0: return tex2Dgather<T>(texture, at.x, at.y, 0);
    case 1: return tex2Dgather<T>(texture, at.x, at.y, 1);
    case 2: return tex2Dgather<T>(texture, at.x, at.y, 2);
    default: return tex2Dgather<T>(texture, at.x, at.y, 3);
    }
}

template <class T> __global__ void sample(cudaTextureObject_t texture, Lookup lookup, const float4 *at, T *out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = look_up<T>(texture, lookup, at[i]);
}

template <class T, cudaSurfaceBoundaryMode MODE> __global__ void load(cudaSurfaceObject_t surface, Lookup lookup, const int4 *places, T *out) {
    int4 at = places[threadIdx.x];
    int x = at.x * (int)sizeof(T);
    T &value = out[threadIdx.x];
    if (lookup == D1) value = surf1Dread<T>(surface, x, MODE);
    if (lookup == D2) value = surf2Dread<T>(surface, x, at.y, MODE);
    if (lookup == D3) value = surf3Dread<T>(surface, x, at.y, at.z, MODE);
    if (lookup == LAYERED1) value = surf1DLayeredread<T>(surface, x, at.z, MODE);
    if (lookup == LAYERED2) value = surf2DLayeredread<T>(surface, x, at.y, at.z, MODE);
}

template <class T, cudaSurfaceBoundaryMode MODE> __global__ void store(cudaSurfaceObject_t surface, Lookup lookup, int4 at, const T *in) {
    int x = at.x * (int)sizeof(T);
    if (lookup == D1) surf1Dwrite(*in, surface, x, MODE);
    if (lookup == D2) surf2Dwrite(*in, surface, x, at.y, MODE);
    if (lookup == D3) surf3Dwrite(*in, surface, x, at.y, at.z, MODE);
    if (lookup == LAYERED1) surf1DLayeredwrite(*in, surface, x, at.z, MODE);
    if (lookup == LAYERED2) surf2DLayeredwrite(*in, surface, x, at.y, at.z, MODE);
}

struct Format {
    const char *name;
    Content content;
    int bits, channels;
    int bytes() const { return bits / 8 * channels; }
    cudaChannelFormatDesc desc() const {
        cudaChannelFormatKind kinds[] = {cudaChannelFormatKindUnsigned, cudaChannelFormatKindSigned, cudaChannelFormatKindFloat};
        return cudaCreateChannelDesc(bits, channels > 1 ? bits : 0, channels > 2 ? bits : 0, channels > 3 ? bits : 0, kinds[content]);
    }
};
const Format KINDS[] = {{"u8", UNSIGNED, 8, 4}, {"s8", SIGNED, 8, 4},   {"u16", UNSIGNED, 16, 4}, {"s16", SIGNED, 16, 4},
                        {"u32", UNSIGNED, 32, 4}, {"s32", SIGNED, 32, 4}, {"f16", FLOAT, 16, 4},    {"f32", FLOAT, 32, 4}};
const Format FLOAT1 = {"f32", FLOAT, 32, 1};
const char *const MODES[] = {"wrap", "clamp", "mirror", "border"};
const char *const LOOKUPS[] = {"fetch", "1d", "2d", "3d", "1d-layered", "2d-layered", "gather", "level"};

unsigned char texels[MOST * 16];
float4 places[MOST];
unsigned results[MOST * 4];
void *device_places, *device_results, *device_texels;

unsigned mix(unsigned x) {
    x = (x + 1) * 0x9e3779b1u;
    x = (x ^ x >> 15) * 0x85ebca6bu;
    return x ^ x >> 13;
}

// Fills `texels`. Floats are whole numbers below 256 when `whole`, which filters sum without rounding.
void fill(Format format, int count, bool whole = false) {
    for (int i = 0; i < count * format.channels; i++) {
        unsigned bits = mix(i);
        if (format.content == FLOAT) {
            float value = whole ? (float)(bits & 255) : (int)bits / 1e8f;
            __half half = __float2half(value);
            format.bits == 32 ? memcpy(&bits, &value, 4) : memcpy(&bits, &half, 2);
        }
        memcpy(texels + i * format.bits / 8, &bits, format.bits / 8);
    }
}

void print(const char *name, const void *data, size_t bytes) {
    unsigned sum = 2166136261u, first[2] = {};
    for (size_t i = 0; i < bytes; i++) sum = (sum ^ ((const unsigned char *)data)[i]) * 16777619u;
    memcpy(first, data, bytes < 8 ? bytes : 8);
    printf("%s: %08x %x %x\n", name, sum, first[0], first[1]);
#ifdef EVERY_VALUE
    for (size_t i = 0; i < bytes / 4; i++) printf("%x ", ((const unsigned *)data)[i]);
    printf("\n");
#endif
}

size_t at_least_one(size_t size) { return size ? size : 1; }

void copy_whole(cudaArray_t array, Format format, cudaExtent size, void *host, cudaMemcpyKind kind) {
    cudaMemcpy3DParms copy = {};
    copy.extent = make_cudaExtent(size.width, at_least_one(size.height), at_least_one(size.depth));
    bool upload = kind == cudaMemcpyHostToDevice;
    (upload ? copy.srcPtr : copy.dstPtr) = make_cudaPitchedPtr(host, size.width * format.bytes(), size.width, copy.extent.height);
    (upload ? copy.dstArray : copy.srcArray) = array;
    copy.kind = kind;
    MUST(cudaMemcpy3D(&copy));
}

// Makes an array that holds `texels`.
cudaResourceDesc make_array(Format format, cudaExtent size, unsigned flags = 0) {
    cudaResourceDesc resource = {};
    cudaChannelFormatDesc desc = format.desc();
    resource.resType = cudaResourceTypeArray;
    MUST(cudaMalloc3DArray(&resource.res.array.array, &desc, size, flags));
    copy_whole(resource.res.array.array, format, size, texels, cudaMemcpyHostToDevice);
    return resource;
}

cudaResourceDesc make_linear(Format format, size_t count) {
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypeLinear;
    resource.res.linear = {device_texels, format.desc(), count * format.bytes()};
    MUST(cudaMemcpy(device_texels, texels, count * format.bytes(), cudaMemcpyHostToDevice));
    return resource;
}

cudaResourceDesc make_pitched(Format format, size_t width, size_t height) {
    cudaResourceDesc resource = {};
    resource.resType = cudaResourceTypePitch2D;
    resource.res.pitch2D = {device_texels, format.desc(), width, height, 512};
    size_t row = width * format.bytes();
    MUST(cudaMemcpy2D(device_texels, 512, texels, row, row, height, cudaMemcpyHostToDevice));
    return resource;
}

cudaTextureDesc sampler(int mode, bool normalized, bool linear, bool as_float = false) {
    cudaTextureDesc desc = {};
    for (int axis = 0; axis < 3; axis++) desc.addressMode[axis] = (cudaTextureAddressMode)mode;
    desc.normalizedCoords = normalized;
    desc.filterMode = linear ? cudaFilterModeLinear : cudaFilterModePoint;
    desc.readMode = as_float ? cudaReadModeNormalizedFloat : cudaReadModeElementType;
    return desc;
}

// Samples at the first `count` of `places` into `results`, and frees the resource.
void run(cudaResourceDesc resource, cudaTextureDesc desc, Lookup lookup, Content returned, int count) {
    cudaTextureObject_t texture = 0;
    memset(results, 0, count * 16);
    MUST(cudaCreateTextureObject(&texture, &resource, &desc, nullptr));
    if (texture) {
        MUST(cudaMemcpy(device_places, places, count * 16, cudaMemcpyHostToDevice));
        float4 *at = (float4 *)device_places;
        int blocks = (count + 63) / 64;
        if (returned == FLOAT) sample<<<blocks, 64>>>(texture, lookup, at, (float4 *)device_results, count);
        if (returned == SIGNED) sample<<<blocks, 64>>>(texture, lookup, at, (int4 *)device_results, count);
        if (returned == UNSIGNED) sample<<<blocks, 64>>>(texture, lookup, at, (uint4 *)device_results, count);
        MUST(cudaMemcpy(results, device_results, count * 16, cudaMemcpyDeviceToHost));
        MUST(cudaDestroyTextureObject(texture));
    }
    if (resource.resType == cudaResourceTypeArray) MUST(cudaFreeArray(resource.res.array.array));
}

// Samples a texture of 7 by 5 by 3 texels, inside and outside it.
void texture_case(const char *group, Format format, Lookup lookup, cudaTextureDesc desc, bool whole = false, bool pitched = false) {
    fill(format, 7 * 5 * 3, whole);
    for (int i = 0; i < SAMPLES; i++) {
        float at[3], sizes[3] = {7, 5, 3};
        for (int axis = 0; axis < 3; axis++) {
            float unit = (mix(1000 + i * 3 + axis) >> 8) / 16777216.0f;
            at[axis] = (i < SAMPLES / 2 ? unit : unit * 4 - 1.5f) * (desc.normalizedCoords ? 1 : sizes[axis]);
        }
        places[i] = make_float4(at[0], at[1], at[2], lookup == GATHER ? i % format.channels : i % 5 - 1);
    }
    bool layered = lookup == LAYERED1 || lookup == LAYERED2;
    cudaExtent size = make_cudaExtent(7, lookup == D1 || lookup == LAYERED1 ? 0 : 5, layered || lookup == D3 ? 3 : 0);
    unsigned flags = layered ? cudaArrayLayered : lookup == GATHER ? cudaArrayTextureGather : 0;
    cudaResourceDesc resource = lookup == FETCH ? make_linear(format, 7) : pitched ? make_pitched(format, 7, 5) : make_array(format, size, flags);
    bool as_float = desc.readMode == cudaReadModeNormalizedFloat;
    run(resource, desc, lookup, as_float ? FLOAT : format.content, SAMPLES);
    char name[100];
    snprintf(name, sizeof name, "%s %s %sx%d%s %s%s%s", group, LOOKUPS[lookup], format.name, format.channels, as_float ? " as-float" : "",
             MODES[desc.addressMode[0]], desc.normalizedCoords ? " normalized" : "", desc.filterMode ? " linear" : "");
    // Only the channels that exist are defined, except for a gather, which always has four values.
    int kept = lookup == GATHER ? 4 : format.channels;
    for (int i = 0; i < SAMPLES * kept; i++) results[i] = results[i / kept * 4 + i % kept];
    print(name, results, SAMPLES * kept * 4);
}

void textures() {
    for (Format format : KINDS) {
        bool small_integer = format.content != FLOAT && format.bits < 32;
        for (int channels : {1, 2, 4}) {
            format.channels = channels;
            texture_case("format", format, FETCH, sampler(1, false, false));
            texture_case("format", format, D2, sampler(1, false, false));
            if (small_integer) texture_case("format", format, D2, sampler(1, false, false, true));
        }
        cudaTextureDesc border = sampler(3, false, false, small_integer);
        float colour[4] = {0.3f, -0.7f, 1.5f, 100.123f};
        memcpy(border.borderColor, colour, sizeof colour);
        texture_case("colour", format, D2, border);
        texture_case("gather", format, GATHER, sampler(1, false, false));
        if (!small_integer && format.content != FLOAT) continue;
        format.channels = 2;
        for (Lookup lookup : {D1, D2, D3}) texture_case("filter", format, lookup, sampler(1, false, true, small_integer));
    }
    for (int mode = 0; mode < 4; mode++)
        for (bool normalized : {false, true}) {
            for (bool linear : {false, true}) {
                for (Lookup lookup : {D1, D2, D3, LAYERED1, LAYERED2}) texture_case("address", FLOAT1, lookup, sampler(mode, normalized, linear), true);
                texture_case("pitched", FLOAT1, D2, sampler(mode, normalized, linear), true, true);
            }
            texture_case("address", FLOAT1, GATHER, sampler(mode, normalized, false), true);
            texture_case("address", FLOAT1, FETCH, sampler(mode, false, false), true);
        }
    cudaTextureDesc mixed = sampler(0, true, true);
    mixed.addressMode[1] = cudaAddressModeBorder;
    mixed.addressMode[2] = cudaAddressModeMirror;
    mixed.borderColor[0] = 77;
    texture_case("mixed", FLOAT1, D3, mixed, true);
    texture_case("level", FLOAT1, LEVEL, sampler(1, true, true), true);
}

template <class T, cudaSurfaceBoundaryMode MODE> void surface_case(Format format, Lookup lookup) {
    bool layered = lookup == LAYERED1 || lookup == LAYERED2;
    cudaExtent size = make_cudaExtent(7, lookup == D1 || lookup == LAYERED1 ? 0 : 5, layered || lookup == D3 ? 3 : 0);
    fill(format, 7 * 5 * 3);
    cudaResourceDesc resource = make_array(format, size, cudaArraySurfaceLoadStore | (layered ? cudaArrayLayered : 0));
    cudaSurfaceObject_t surface;
    MUST(cudaCreateSurfaceObject(&surface, &resource));
    int4 at[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        int margin = MODE == cudaBoundaryModeTrap || i < 4 ? 0 : 1;
        at[i] = make_int4(mix(i) % (7 + 4 * margin) - 2 * margin, mix(i + 100) % (5 + 2 * margin) - margin, mix(i + 200) % (3 + 2 * margin) - margin, 0);
    }
    MUST(cudaMemcpy(device_places, at, sizeof at, cudaMemcpyHostToDevice));
    load<T, MODE><<<1, SAMPLES>>>(surface, lookup, (int4 *)device_places, (T *)device_results);
    MUST(cudaMemcpy(results, device_results, SAMPLES * sizeof(T), cudaMemcpyDeviceToHost));
    char name[100];
    const char *mode = MODE == cudaBoundaryModeTrap ? "trap" : MODE == cudaBoundaryModeZero ? "zero" : "clamp";
    snprintf(name, sizeof name, "surface read %s %sx%d %s", LOOKUPS[lookup], format.name, format.channels, mode);
    print(name, results, SAMPLES * sizeof(T));
    // One launch for each store, since two stores may go to one place.
    for (int i = 0; i < 12; i++) store<T, MODE><<<1, 1>>>(surface, lookup, at[i + 8], (T *)device_results + i % 4);
    copy_whole(resource.res.array.array, format, size, results, cudaMemcpyDeviceToHost);
    snprintf(name, sizeof name, "surface write %s %sx%d %s", LOOKUPS[lookup], format.name, format.channels, mode);
    print(name, results, 7 * at_least_one(size.height) * at_least_one(size.depth) * sizeof(T));
    MUST(cudaDestroySurfaceObject(surface));
    MUST(cudaFreeArray(resource.res.array.array));
}

void surfaces() {
    for (Lookup lookup : {D1, D2, D3, LAYERED1, LAYERED2}) {
        surface_case<float, cudaBoundaryModeTrap>(FLOAT1, lookup);
        surface_case<float, cudaBoundaryModeClamp>(FLOAT1, lookup);
        surface_case<float, cudaBoundaryModeZero>(FLOAT1, lookup);
    }
    surface_case<unsigned char, cudaBoundaryModeClamp>({"u8", UNSIGNED, 8, 1}, D2);
    surface_case<short, cudaBoundaryModeZero>({"s16", SIGNED, 16, 1}, D2);
    surface_case<uchar4, cudaBoundaryModeClamp>(KINDS[0], D2);
    surface_case<short2, cudaBoundaryModeZero>({"s16", SIGNED, 16, 2}, D2);
    surface_case<long long, cudaBoundaryModeClamp>({"s32", SIGNED, 32, 2}, D2);
    surface_case<float4, cudaBoundaryModeClamp>(KINDS[7], D3);
}

void status(const char *name, cudaError_t error) {
    printf("status %s: %d\n", name, (int)error);
    cudaGetLastError();
}

void copies() {
    Format format = {"u16", UNSIGNED, 16, 2};
    cudaExtent size = make_cudaExtent(8, 6, 0), box = make_cudaExtent(8, 6, 4);
    fill(format, 1024);
    cudaArray_t flat = make_array(format, size).res.array.array, other = make_array(format, size).res.array.array;
    cudaArray_t volume = make_array(format, box).res.array.array;
    auto show = [&](const char *name, cudaArray_t array, cudaExtent extent) {
        copy_whole(array, format, extent, results, cudaMemcpyDeviceToHost);
        print(name, results, 8 * 6 * 4 * at_least_one(extent.depth));
    };
    MUST(cudaMemcpy(device_texels, texels + 2048, 2048, cudaMemcpyHostToDevice));
    MUST(cudaMemcpy2DToArray(flat, 4, 1, texels + 1000, 40, 12, 3, cudaMemcpyHostToDevice));
    MUST(cudaMemcpy2DToArrayAsync(flat, 16, 4, device_texels, 64, 16, 2, cudaMemcpyDeviceToDevice, 0));
    show("copy 2d to array", flat, size);
    MUST(cudaMemcpy2DArrayToArray(other, 0, 0, flat, 8, 1, 20, 4, cudaMemcpyDeviceToDevice));
    show("copy 2d between arrays", other, size);
    memset(results, 0, 256);
    MUST(cudaMemcpy2DFromArray(results, 24, flat, 8, 2, 16, 4, cudaMemcpyDefault));
    print("copy 2d from array", results, 256);
    MUST(cudaMemcpyToArray(flat, 8, 1, texels + 500, 100, cudaMemcpyHostToDevice));
    show("copy bytes to array", flat, size);
    MUST(cudaMemcpyFromArray(results, flat, 12, 2, 80, cudaMemcpyDeviceToHost));
    print("copy bytes from array", results, 80);
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(device_texels, 48, 12, 7);
    copy.srcPos = make_cudaPos(8, 1, 2);
    copy.dstArray = volume;
    copy.dstPos = make_cudaPos(2, 3, 1);
    copy.extent = make_cudaExtent(5, 2, 3);
    copy.kind = cudaMemcpyDeviceToDevice;
    MUST(cudaMemcpy3D(&copy));
    show("copy 3d to array", volume, box);
    copy.srcPtr = {};
    copy.srcArray = flat;
    copy.srcPos = make_cudaPos(1, 1, 0);
    copy.extent.depth = 1;
    MUST(cudaMemcpy3DAsync(&copy, 0));
    show("copy 3d between arrays", volume, box);
    copy.extent.width = 7;
    status("3d copy past the edge", cudaMemcpy3D(&copy));
    status("2d copy past the edge", cudaMemcpy2DToArray(flat, 16, 0, texels, 32, 32, 1, cudaMemcpyHostToDevice));
    status("2d copy past the last row", cudaMemcpy2DToArray(flat, 0, 4, texels, 32, 32, 3, cudaMemcpyHostToDevice));
    status("2d copy with a short pitch", cudaMemcpy2DToArray(flat, 0, 0, texels, 16, 32, 2, cudaMemcpyHostToDevice));
    status("2d copy in the wrong direction", cudaMemcpy2DToArray(flat, 0, 0, texels, 32, 32, 1, cudaMemcpyDeviceToHost));
    status("byte copy past the end", cudaMemcpyToArray(flat, 0, 0, texels, 196, cudaMemcpyHostToDevice));
    cudaChannelFormatDesc desc;
    cudaExtent extent;
    unsigned flags;
    MUST(cudaArrayGetInfo(&desc, &extent, &flags, flat));
    printf("info: %d %d %d %d kind %d, %zu %zu %zu, flags %u\n", desc.x, desc.y, desc.z, desc.w, desc.f, extent.width, extent.height, extent.depth, flags);
    MUST(cudaGetChannelDesc(&desc, volume));
    printf("channels: %d %d %d %d kind %d\n", desc.x, desc.y, desc.z, desc.w, desc.f);
    for (cudaArray_t array : {flat, other, volume}) MUST(cudaFreeArray(array));
}

void bad_descriptors() {
    auto allocate = [](const char *name, cudaChannelFormatDesc desc, size_t width, size_t height, unsigned flags = 0) {
        cudaArray_t array;
        status(name, cudaMallocArray(&array, &desc, width, height, flags));
    };
    allocate("three channels", Format{"", FLOAT, 32, 3}.desc(), 4, 4);
    allocate("8-bit floats", Format{"", FLOAT, 8, 1}.desc(), 4, 4);
    allocate("unequal channels", cudaCreateChannelDesc(8, 16, 0, 0, cudaChannelFormatKindSigned), 4, 4);
    allocate("no width", FLOAT1.desc(), 0, 4);
    allocate("too wide", FLOAT1.desc(), 1 << 20, 2);
    allocate("no layers", FLOAT1.desc(), 4, 4, cudaArrayLayered);
    status("free no array", cudaFreeArray(nullptr));
    auto create = [](const char *name, cudaResourceDesc resource, cudaTextureDesc desc) {
        cudaTextureObject_t texture;
        status(name, cudaCreateTextureObject(&texture, &resource, &desc, nullptr));
    };
    cudaExtent size = make_cudaExtent(4, 4, 0);
    create("filtered integers", make_array(KINDS[0], size), sampler(1, false, true));
    create("normalized 32-bit integers", make_array(KINDS[4], size), sampler(1, false, false, true));
    create("normalized floats", make_array(FLOAT1, size), sampler(1, false, false, true));
    create("filtered linear memory", make_linear(FLOAT1, 8), sampler(1, false, true));
    cudaResourceDesc resource = make_linear(FLOAT1, 8);
    resource.res.linear.devPtr = (char *)device_texels + 4;
    create("misaligned memory", resource, sampler(1, false, false));
    resource.res.linear.devPtr = nullptr;
    create("no memory", resource, sampler(1, false, false));
    resource = make_pitched(FLOAT1, 4, 4);
    resource.res.pitch2D.pitchInBytes = 20;
    create("misaligned pitch", resource, sampler(1, false, false));
    resource = {};
    create("no array", resource, sampler(1, false, false));
    cudaSurfaceObject_t surface;
    resource = make_linear(FLOAT1, 8);
    status("surface of linear memory", cudaCreateSurfaceObject(&surface, &resource));
    resource = make_array(FLOAT1, size);
    status("surface of a plain array", cudaCreateSurfaceObject(&surface, &resource));
    status("destroy no texture", cudaDestroyTextureObject(0));
}

int main() {
    MUST(cudaMalloc(&device_places, sizeof places));
    MUST(cudaMalloc(&device_results, sizeof results));
    MUST(cudaMalloc(&device_texels, sizeof texels));
    textures();
    surfaces();
    copies();
    bad_descriptors();
    status("at the end", cudaDeviceSynchronize());
}
