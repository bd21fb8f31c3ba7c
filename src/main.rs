fn main() {
    ptx_reduce::gpu::serve_if_worker();
}
