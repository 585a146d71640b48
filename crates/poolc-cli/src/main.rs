//! The `poolc` command: a thin layer over the library, with a module for each group of subcommands.

mod array;
mod bench;
mod files;
mod fuzz;
mod inspect;
mod npy;
mod run;
mod spec;

use clap::Parser;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

const EXAMPLES: &str = r#"Examples:
  poolc run max --shape 1x64x112x112 --layout NCHW --kernel 3 --stride 2 --pad 1
  poolc run avg --layout HWC --kernel 2 --input image.npy --output small.npy
  poolc infer '{"op": "max", "shape": [null, 3, 224, 224], "layout": "NCHW", "kernel": 3, "pad": "same"}'
  poolc dump max --shape 8x8 --kernel 2 --after all
  poolc dump max --shape 8x8 --kernel 2 --after input | poolc opt - --passes lower,tile
  poolc bench layer.json --threads 1 --search
  poolc emit layer.json --output layer.o
  poolc fuzz --cases 10000"#;

/// A just-in-time compiler for pooling.
#[derive(Parser)]
#[command(name = "poolc", version, after_help = EXAMPLES)]
enum Command {
    /// Run an op on .npy files, or check it on random data
    Run(run::Run),
    /// Print an op's output shape and resolved pads, as JSON
    Infer(spec::Spec),
    /// Print an op's IR, Cranelift IR or assembly
    Dump(inspect::Dump),
    /// Parse and verify IR, run passes on it, and print it
    Opt(inspect::Opt),
    /// Compare the JIT with the interpreter on random ops
    Fuzz(fuzz::Fuzz),
    /// Time an op and its compilation
    Bench(bench::Bench),
    /// Write an object file, with a C header beside it
    Emit(inspect::Emit),
}

fn main() -> ExitCode {
    let out = &mut std::io::stdout();
    let result = match Command::parse() {
        Command::Run(run) => run.execute(out),
        Command::Infer(spec) => inspect::infer(&spec, out),
        Command::Dump(dump) => dump.execute(out),
        Command::Opt(opt) => opt.execute(out),
        Command::Fuzz(fuzz) => fuzz.execute(out),
        Command::Bench(bench) => bench.execute(out),
        Command::Emit(emit) => emit.execute(),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of standard output has seen enough. Errors about files have a context, and so never count.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let outermost = error.chain().next().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    outermost.is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
