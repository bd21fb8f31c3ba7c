mod cli;

fn main() -> std::process::ExitCode {
    ptx_reduce::gpu::serve_if_worker();
    cli::main()
}
