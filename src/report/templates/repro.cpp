// Build: nvcc repro.cpp -o repro -lcuda
//
{%- if run.is_some() %}
// repro FILE.cubin
//     Runs the kernel. Prints PASS and exits 0, or prints FAIL and exits 1. Exits 2 if it cannot tell.
{%- endif %}
{%- for (role, _, _) in jits %}
// repro --{{ role }} FILE.ptx [OUTPUT.cubin]
//     Uses the driver's JIT with the {{ role }}'s options. With an output, only compiles.
{%- endfor %}
#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

using Bytes = std::vector<unsigned char>;

[[noreturn]] static void finish(int status, const std::string &text) {
    std::printf("%s\n", text.c_str());
    std::fflush(stdout);
    _exit(status);  // An orderly exit would wait for a kernel that hangs.
}

static std::string name_of(CUresult status) {
    const char *name = nullptr;
    cuGetErrorName(status, &name);
    return name ? name : "CUDA error " + std::to_string(status);
}

#define CHECK(call) \
    if (CUresult status = (call)) finish(2, "cannot tell: " #call " gives " + name_of(status))

static Bytes read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) finish(2, "cannot read " + path);
    return Bytes(std::istreambuf_iterator<char>(file), {});
}
{%- if !jits.is_empty() %}

static CUmodule jit(std::vector<std::pair<CUjit_option, size_t>> options, bool links, const char *source, const char *output) {
    static char info[1 << 18], errors[1 << 18];
    options.push_back({CU_JIT_INFO_LOG_BUFFER, size_t(info)});
    options.push_back({CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, sizeof info});
    options.push_back({CU_JIT_ERROR_LOG_BUFFER, size_t(errors)});
    options.push_back({CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, sizeof errors});
    std::vector<CUjit_option> keys;
    std::vector<void *> values;
    for (auto option : options) keys.push_back(option.first), values.push_back((void *)option.second);
    Bytes ptx = read_file(source);
    ptx.push_back(0);
    CUmodule module = nullptr;
    CUresult status;
    void *cubin = nullptr;
    size_t size = 0;
    if (links) {
        CUlinkState state;
        CHECK(cuLinkCreate(keys.size(), keys.data(), values.data(), &state));
        status = cuLinkAddData(state, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), "input.ptx", 0, nullptr, nullptr);
        if (!status) status = cuLinkComplete(state, &cubin, &size);
        if (!status && !output) status = cuModuleLoadData(&module, cubin);
    } else {
        status = cuModuleLoadDataEx(&module, ptx.data(), keys.size(), keys.data(), values.data());
    }
    for (const char *log : {info, errors})
        if (*log) std::puts(log);
    if (status) finish(output ? 255 : 2, name_of(status));
    if (!output) return module;
    std::ofstream(output, std::ios::binary).write((const char *)cubin, size);
    std::exit(0);
}
{%- endif %}
{%- if let Some(run) = run %}

struct Buffer {
    const char *name, *type;
    size_t element_bytes;
    const char *variable;  // The module's variable that it fills, if it is not an allocation.
    Bytes input, expected;  // With nothing expected, it is not compared.
    CUdeviceptr address;
    Bytes actual;
};

// The value of a float, or infinity's negative for any other type.
static double number(const std::string &type, const unsigned char *bytes) {
    uint32_t half = type == "f16" || type == "bf16" ? bytes[0] | bytes[1] << 8 : 0, wide = half << 16;
    float single;
    double value = -INFINITY;
    if (type == "f64") std::memcpy(&value, bytes, 8);
    if (type == "f32") std::memcpy(&single, bytes, 4), value = single;
    if (type == "bf16") std::memcpy(&single, &wide, 4), value = single;
    if (type == "f16") {
        int exponent = half >> 10 & 31, fraction = half & 1023;
        value = exponent == 31 ? (fraction ? NAN : INFINITY) : exponent ? std::ldexp(1024 + fraction, exponent - 25) : std::ldexp(fraction, -24);
        if (half >> 15) value = -value;
    }
    return value;
}

static std::string show(const Buffer &buffer, const unsigned char *bytes) {
    unsigned long long bits = 0;
    std::memcpy(&bits, bytes, std::min(buffer.element_bytes, sizeof bits));
    char text[64];
    double value = number(buffer.type, bytes);
    std::snprintf(text, sizeof text, value == -INFINITY ? "0x%llx" : "0x%llx (%.9g)", bits, value);
    return text;
}

// Prints the first few values that are wrong, and counts them all.
static size_t compare(const Buffer &buffer) {
    size_t wrong = 0, size = buffer.element_bytes;
    for (size_t at = 0; at + size <= buffer.expected.size(); at += size) {
        const unsigned char *expected = &buffer.expected[at], *actual = &buffer.actual[at];
        if (!std::memcmp(expected, actual, size)) continue;
        if (std::isnan(number(buffer.type, expected)) && std::isnan(number(buffer.type, actual))) continue;
        if (++wrong <= 16)
            std::printf("%s[%zu]: expected %s, actual %s\n", buffer.name, at / size, show(buffer, expected).c_str(), show(buffer, actual).c_str());
    }
    if (!buffer.expected.empty()) std::printf("%s: %zu of %zu values are wrong\n", buffer.name, wrong, buffer.expected.size() / size);
    return wrong;
}
{%- if run.has_allowances %}

// Each line has a buffer, an offset and a size, then `any` for bytes that the ISA leaves open, or else the type of an
// inexact value, and last the error that it may have.
static void apply_allowances(const std::string &path, std::vector<Buffer> &buffers) {
    Bytes text = read_file(path);
    std::istringstream lines(std::string(text.begin(), text.end()));
    size_t index, at, size;
    for (std::string type, error; lines >> index >> at >> size >> type >> error;) {
        unsigned char *expected = &buffers[index].expected[at], *actual = &buffers[index].actual[at];
        double right = number(type, expected), seen = number(type, actual);
        if (type == "any" || std::fabs(right - seen) <= std::atof(error.c_str()) || (std::isnan(right) && std::isnan(seen)))
            std::memcpy(actual, expected, size);
    }
}
{%- endif %}
{%- if let Some((_, by_letter)) = run.printed %}

// Threads print in any order.
static std::vector<std::string> sorted(const Bytes &text) {
    std::vector<std::string> parts(1);
    for (char letter : text) {
        parts.back() += letter;
        {% if !by_letter %}if (letter == '\n') {% endif %}parts.emplace_back();
    }
    std::sort(parts.begin(), parts.end());
    return parts;
}
{%- endif %}

static inline Bytes with_address(Bytes bytes, size_t at, CUdeviceptr address) {
    std::memcpy(&bytes[at], &address, sizeof address);
    return bytes;
}

static void run(CUmodule module, const std::string &folder) {
    {%- let launch = run.launch %}
    std::vector<Buffer> buffers = {
    {%- for (buffer, (before, after)) in launch.buffers.iter().zip(run.buffers.iter()) %}
        { {{- self::literal(&launch.buffer_name(*loop.index0)) }}, "{{ buffer.element }}", {{ buffer.element.bytes() }}, {% if let Some(name) = buffer.variable %}{{ self::literal(name) }}{% else %}nullptr{% endif %},
         {{ before }},
         {% if let Some(after) = after %}{{ after }}{% else %}Bytes(){% endif %}},
    {%- endfor %}
    };
    for (Buffer &buffer : buffers) {
        // A compiler may drop a variable that nothing uses.
        if (buffer.variable && !cuModuleGetGlobal(&buffer.address, nullptr, module, buffer.variable)) continue;
        CHECK(cuMemAlloc(&buffer.address, std::max<size_t>(buffer.input.size(), 1)));
    }
    {%- for (index, buffer) in launch.buffers.iter().enumerate() %}
    {%- for (at, pointer) in buffer.pointers %}
    buffers[{{ index }}].input = with_address(std::move(buffers[{{ index }}].input), {{ at }}, {{ self::address(pointer) }});
    {%- endfor %}
    {%- endfor %}
    for (Buffer &buffer : buffers) CHECK(cuMemcpyHtoD(buffer.address, buffer.input.data(), buffer.input.size()));

    std::vector<Bytes> arguments;
    {%- for argument in launch.arguments %}
    {%- match argument %}
    {%- when Argument::Scalar { ty, bits } %}
    arguments.push_back({{ self::listed(&bits.to_le_bytes()[..ty.bytes().min(8)]) }});  // {{ ty }}
    {%- when Argument::Pointer(pointer) %}
    arguments.push_back(with_address(Bytes(8), 0, {{ self::address(pointer) }}));
    {%- when Argument::Struct { bytes, pointers } %}
    arguments.push_back({{ self::listed(bytes) }});
    {%- for (at, pointer) in pointers %}
    arguments.back() = with_address(arguments.back(), {{ at }}, {{ self::address(pointer) }});
    {%- endfor %}
    {%- when Argument::TensorMap(map) %}
    {%- let codes = map.driver_codes().unwrap_or_default() %}
    {
        alignas(128) CUtensorMap map;
        cuuint64_t dimensions[] = { {{- map.dimensions|join(", ") -}} }, strides[] = { {%- for stride in map.strides %}{{ stride }}, {% endfor %}0};
        cuuint32_t box[] = { {{- map.tile|join(", ") -}} }, steps[] = { {{- map.element_strides|join(", ") -}} };
        CHECK(cuTensorMapEncodeTiled(&map, CUtensorMapDataType({{ codes[0] }}), {{ map.dimensions.len() }}, (void *)({{ self::address(map.pointer) }}), dimensions, strides, box, steps,
                                     CUtensorMapInterleave({{ codes[1] }}), CUtensorMapSwizzle({{ codes[2] }}), CUtensorMapL2promotion({{ codes[3] }}), CUtensorMapFloatOOBfill({{ map.nan_fill }})));
        arguments.emplace_back((unsigned char *)&map, (unsigned char *)(&map + 1));
    }
    {%- endmatch %}
    {%- endfor %}
    std::vector<void *> parameters;
    for (Bytes &argument : arguments) parameters.push_back(argument.data());

    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, module, {{ self::literal(launch.kernel) }}));
    {%- if launch.shared > 0 %}
    CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, {{ launch.shared }}));
    {%- endif %}
    std::vector<CUlaunchAttribute> attributes;
    {%- if let Some([x, y, z]) = launch.cluster %}
    CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
    attributes.push_back({CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION});
    attributes.back().value.clusterDim = { {{- x }}, {{ y }}, {{ z -}} };
    {%- endif %}
    {%- if launch.cooperative %}
    attributes.push_back({CU_LAUNCH_ATTRIBUTE_COOPERATIVE});
    attributes.back().value.cooperative = 1;
    {%- endif %}
    CUlaunchConfig config = {/* grid */ {{ launch.grid|join(", ") }}, /* block */ {{ launch.block|join(", ") }}, /* shared */ {{ launch.shared }}, nullptr, attributes.data(), unsigned(attributes.size())};
    CHECK(cuLaunchKernelEx(&config, kernel, parameters.empty() ? nullptr : parameters.data(), nullptr));
    {%- if run.printed.is_some() %}
    std::fflush(stdout);
    FILE *capture = std::tmpfile();
    int terminal = dup(1);
    if (!capture || dup2(fileno(capture), 1) < 0) finish(2, "cannot capture what the kernel prints");
    {%- endif %}

    auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>({{ run.seconds }});
    CUresult ended;
    while ((ended = cuStreamQuery(nullptr)) == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < deadline) usleep(1000);
    if (!ended) ended = cuStreamSynchronize(nullptr);
    {%- if run.printed.is_some() %}
    std::fflush(stdout);
    dup2(terminal, 1);
    {%- endif %}
    if (ended == CUDA_ERROR_NOT_READY) finish(1, "expected the kernel to end, but it still runs after {{ run.seconds }} s\nFAIL");
    if (ended) finish(1, "expected CUDA_SUCCESS, actual " + name_of(ended) + "\nFAIL");

    for (Buffer &buffer : buffers) {
        buffer.actual.resize(buffer.input.size());
        CHECK(cuMemcpyDtoH(buffer.actual.data(), buffer.address, buffer.actual.size()));
    }
    {%- if run.has_allowances %}
    apply_allowances(folder + "allowances.txt", buffers);
    {%- endif %}
    size_t wrong = 0;
    for (const Buffer &buffer : buffers) wrong += compare(buffer);
    {%- if let Some((text, _)) = run.printed %}
    Bytes expected = {{ text }}, actual = read_file("/proc/self/fd/" + std::to_string(fileno(capture)));
    std::printf("expected text:\n%.*s\nactual text:\n%.*s\n", int(expected.size()), expected.data(), int(actual.size()), actual.data());
    wrong += sorted(expected) != sorted(actual);
    {%- endif %}
    finish(wrong > 0, wrong ? "FAIL" : "PASS");
}
{%- endif %}

int main(int argc, char **argv) {
    if (argc < 2) finish(2, "the usage is at the top of repro.cpp");
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    std::string first = argv[1];
    {%- if tells_architecture %}
    if (first == "--architecture") {
        int major, minor;
        CHECK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
        CHECK(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
        finish(0, "sm_" + std::to_string(major * 10 + minor));
    }
    {%- endif %}
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CUmodule module = nullptr;
    {%- for (role, options, links) in jits %}
    if (first == "--{{ role }}" && argc > 2) module = jit({ {{- options -}} }, {{ links }}, argv[2], argv[3]);
    {%- endfor %}
    {%- if run.is_some() %}
    if (!module) CHECK(cuModuleLoad(&module, argv[1]));
    // Data files lie beside the program.
    std::string program = argv[0];
    run(module, program.substr(0, program.rfind('/') + 1));
    {%- else %}
    return module ? 0 : 2;
    {%- endif %}
}
