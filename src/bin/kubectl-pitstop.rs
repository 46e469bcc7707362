//! On the `PATH`, this is `kubectl pitstop`. It runs the `pitstop` beside it, so that the program is linked only once.

use std::{
    env::{self, consts::EXE_SUFFIX},
    io,
    process::{Command, ExitCode},
};

fn run() -> io::Result<Option<i32>> {
    let pitstop = env::current_exe()?.with_file_name(format!("pitstop{EXE_SUFFIX}"));
    Ok(Command::new(pitstop).args(env::args_os().skip(1)).status()?.code())
}

fn main() -> ExitCode {
    let code = run().unwrap_or_else(|error| {
        eprintln!("kubectl-pitstop: cannot run the pitstop in its own folder: {error}");
        None
    });
    code.and_then(|code| u8::try_from(code).ok()).unwrap_or(2).into()
}
