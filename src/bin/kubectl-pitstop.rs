//! On the `PATH`, this is `kubectl pitstop`.

fn main() -> std::process::ExitCode {
    pitstop::run()
}
