// Compiles PTX with nvJitLink: nvjitlink INPUT.ptx OUTPUT.cubin OPTION...
// NVJITLINK names the library. Exits 255 if it reports an error, and 2 if it cannot be loaded.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>

static void *library, *handle;

// Older libraries have only versioned names.
template <typename... Arguments> static int call(const std::string &name, Arguments... arguments) {
    void *function = dlsym(library, ("nvJitLink" + name).c_str());
    if (!function) function = dlsym(library, ("__nvJitLink" + name + "_12_0").c_str());
    if (!function) std::fprintf(stderr, "%s\n", dlerror()), std::exit(2);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

static std::string output(const std::string &name) {
    size_t size = 0;
    if (!handle || call("Get" + name + "Size", handle, &size) != 0) return "";
    std::string bytes(size + 1, '\0');
    call("Get" + name, handle, &bytes[0]);
    return bytes.substr(0, size);
}

int main(int argc, char **argv) {
    if (argc < 3) return std::fputs("usage: nvjitlink INPUT.ptx OUTPUT.cubin OPTION...\n", stderr), 2;
    const char *path = std::getenv("NVJITLINK");
    library = dlopen(path ? path : "libnvJitLink.so", RTLD_NOW);
    if (!library) return std::fprintf(stderr, "%s\n", dlerror()), 2;
    std::ifstream file(argv[1], std::ios::binary);
    std::string ptx(std::istreambuf_iterator<char>(file), {});
    const int input_ptx = 2;
    int status = call("Create", &handle, unsigned(argc - 3), argv + 3);
    if (status == 0) status = call("AddData", handle, input_ptx, ptx.c_str(), ptx.size() + 1, "input.ptx");
    if (status == 0) status = call("Complete", handle);
    std::printf("%s\n%s\n", output("InfoLog").c_str(), output("ErrorLog").c_str());
    if (status != 0) return std::printf("nvJitLink error %d\n", status), 255;
    std::ofstream(argv[2], std::ios::binary) << output("LinkedCubin");
}
