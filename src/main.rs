fn main() -> std::process::ExitCode {
    implement_spec::process::run_shim_if_asked();
    implement_spec::cli::main()
}
