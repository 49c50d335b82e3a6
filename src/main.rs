fn main() {
    implement_spec::process::run_shim_if_asked();
}
