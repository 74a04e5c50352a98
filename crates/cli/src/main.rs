//! The `ripstop` command.

#![forbid(unsafe_code)]

mod device;
mod hints;
mod serve;
mod size;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, Subcommand};
use std::error::Error;
use std::process::ExitCode;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};

/// How many log lines may wait for standard error before more are dropped.
const LOG_BACKLOG: usize = 1024;

/// NVMe over Fabrics in user space.
#[derive(Parser)]
#[command(name = "ripstop", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Export devices over NVMe/TCP
    Serve(serve::Arguments),
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => return reject(&error),
    };
    let log = start_log();
    let result = match arguments.command {
        Command::Serve(arguments) => serve::run(&arguments),
    };
    drop(log);
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ripstop: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Reports a bad value in one line, as other errors are. The rest is left to clap.
fn reject(error: &clap::Error) -> ExitCode {
    let [argument, value] =
        [ContextKind::InvalidArg, ContextKind::InvalidValue].map(|kind| error.get(kind));
    match (error.kind(), argument, value, error.source()) {
        (ErrorKind::ValueValidation, Some(argument), Some(value), Some(cause)) => {
            eprintln!("ripstop: invalid value '{value}' for {argument}: {cause}");
            ExitCode::from(2)
        }
        _ => error.exit(),
    }
}

/// Logs through a thread, so that a standard error that nobody reads cannot block a core.
fn start_log() -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(LOG_BACKLOG).finish(std::io::stderr());
    tracing_subscriber::fmt().with_writer(writer).with_target(false).init();
    guard
}
