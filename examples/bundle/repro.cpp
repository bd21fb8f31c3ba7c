// Build: nvcc repro.cpp -o repro -lcuda
//
// repro FILE.cubin
//     Runs the kernel. Prints PASS and exits 0, or prints FAIL and exits 1. Exits 2 if it cannot tell.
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

static inline Bytes with_address(Bytes bytes, size_t at, CUdeviceptr address) {
    std::memcpy(&bytes[at], &address, sizeof address);
    return bytes;
}

static void run(CUmodule module, const std::string &folder) {
    std::vector<Buffer> buffers = {
        {"arg.0", "u32", 4, nullptr,
         Bytes{0x00, 0x80, 0x00, 0x00},
         Bytes{0x00, 0x80, 0xff, 0xff}},
    };
    for (Buffer &buffer : buffers) {
        // A compiler may drop a variable that nothing uses.
        if (buffer.variable && !cuModuleGetGlobal(&buffer.address, nullptr, module, buffer.variable)) continue;
        CHECK(cuMemAlloc(&buffer.address, std::max<size_t>(buffer.input.size(), 1)));
    }
    for (Buffer &buffer : buffers) CHECK(cuMemcpyHtoD(buffer.address, buffer.input.data(), buffer.input.size()));

    std::vector<Bytes> arguments;
    arguments.push_back(with_address(Bytes(8), 0, buffers[0].address + 0));
    std::vector<void *> parameters;
    for (Bytes &argument : arguments) parameters.push_back(argument.data());

    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, module, "k"));
    std::vector<CUlaunchAttribute> attributes;
    CUlaunchConfig config = {/* grid */ 1, 1, 1, /* block */ 1, 1, 1, /* shared */ 0, nullptr, attributes.data(), unsigned(attributes.size())};
    CHECK(cuLaunchKernelEx(&config, kernel, parameters.empty() ? nullptr : parameters.data(), nullptr));

    auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(10);
    CUresult ended;
    while ((ended = cuStreamQuery(nullptr)) == CUDA_ERROR_NOT_READY && std::chrono::steady_clock::now() < deadline) usleep(1000);
    if (!ended) ended = cuStreamSynchronize(nullptr);
    if (ended == CUDA_ERROR_NOT_READY) finish(1, "expected the kernel to end, but it still runs after 10 s\nFAIL");
    if (ended) finish(1, "expected CUDA_SUCCESS, actual " + name_of(ended) + "\nFAIL");

    for (Buffer &buffer : buffers) {
        buffer.actual.resize(buffer.input.size());
        CHECK(cuMemcpyDtoH(buffer.actual.data(), buffer.address, buffer.actual.size()));
    }
    size_t wrong = 0;
    for (const Buffer &buffer : buffers) wrong += compare(buffer);
    finish(wrong > 0, wrong ? "FAIL" : "PASS");
}

int main(int argc, char **argv) {
    if (argc < 2) finish(2, "the usage is at the top of repro.cpp");
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    CUdevice device;
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    std::string first = argv[1];
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CUmodule module = nullptr;
    if (!module) CHECK(cuModuleLoad(&module, argv[1]));
    // Data files lie beside the program.
    std::string program = argv[0];
    run(module, program.substr(0, program.rfind('/') + 1));
}
