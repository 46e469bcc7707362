fn main() -> std::process::ExitCode {
    pitstop::run()
}
