//! The subcommands that run no kernel: `infer`, `dump`, `opt` and `emit`.

use crate::files;
use crate::spec::{Compiler, Job, Spec};
use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use poolc::Lowered;
use poolc::passes::{PASSES, Pass, Scheduler};
use std::io::Write;
use std::path::PathBuf;

const ALL: &str = "all";

#[derive(Args)]
pub struct Dump {
    /// Show the IR after this pass, or after all that change it [default: the final IR]
    #[arg(long, value_name = "PASS", value_parser = pass_names(&[Lowered::INPUT, ALL]), conflicts_with = "emit")]
    after: Option<String>,
    /// What to show
    #[arg(long, default_value = "ir", ignore_case = true)]
    emit: Form,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Copy, ValueEnum)]
enum Form {
    Ir,
    Clif,
    Asm,
    Schedule,
}

#[derive(Args)]
pub struct Opt {
    /// A file of IR, or - for standard input
    file: PathBuf,
    /// The passes to run, in order
    #[arg(long, value_delimiter = ',', value_parser = pass_names(&[ALL]))]
    passes: Vec<String>,
    #[command(flatten)]
    compiler: Compiler,
}

#[derive(Args)]
pub struct Emit {
    /// The object file. The header has the same name, with the extension .h
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// The name of the C function [default: that of the file]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    job: Job,
}

fn pass_names(others: &[&'static str]) -> PossibleValuesParser {
    PASSES.iter().map(|pass| pass.name).chain(others.iter().copied()).into()
}

fn passes_named(name: &str) -> impl Iterator<Item = &Pass> {
    PASSES.iter().filter(move |pass| name == ALL || name == pass.name)
}

pub fn infer(spec: &Spec, out: &mut impl Write) -> Result<()> {
    Ok(writeln!(out, "{}", serde_json::to_string(&spec.description()?.infer()?)?)?)
}

impl Dump {
    pub fn execute(&self, out: &mut impl Write) -> Result<()> {
        let (mut shown, mut previous) = (vec![], String::new());
        let pool = self.job.spec.description()?.pool()?;
        let lowered = Lowered::observed(&pool, self.job.direction(), &self.job.options(), &mut |pass, ir| {
            let mut changed = || std::mem::replace(&mut previous, ir.to_string()) != previous;
            match self.after.as_deref() {
                Some(ALL) if changed() => shown.push(format!("// after {pass}\n{previous}")),
                Some(after) if after == pass => shown.push(ir.to_string()),
                _ => {}
            }
        });
        // What came before a failure is what explains it.
        write!(out, "{}", shown.join("\n"))?;
        let lowered = lowered?;
        let text = match self.emit {
            _ if self.after.is_some() => return Ok(()),
            Form::Ir => lowered.ir().to_string(),
            Form::Clif => lowered.clif()?,
            Form::Asm => lowered.assembly()?,
            Form::Schedule => lowered.schedule().to_string(),
        };
        Ok(writeln!(out, "{}", text.trim_end())?)
    }
}

impl Opt {
    pub fn execute(&self, out: &mut impl Write) -> Result<()> {
        let text = files::read_text(&self.file, poolc::ir::text::MAX_BYTES)?;
        let mut func = poolc::ir::parse_and_verify(&text).with_context(|| self.file.display().to_string())?;
        let options = self.compiler.options();
        let mut scheduler = match options.schedule_seed {
            Some(seed) => Scheduler::random(options.target.machine(), seed),
            None => Scheduler::new(options.target.machine(), options.schedule),
        };
        for pass in self.passes.iter().flat_map(|name| passes_named(name)) {
            (pass.run)(&mut func, &mut scheduler).with_context(|| format!("in {}", pass.name))?;
            poolc::ir::verify(&func).with_context(|| format!("compiler bug in {}, which gave\n{func}", pass.name))?;
        }
        Ok(write!(out, "{func}")?)
    }
}

impl Emit {
    pub fn execute(&self) -> Result<()> {
        let header = self.output.with_extension("h");
        ensure!(header != self.output, "--output names the object file, so it cannot end in .h");
        let stem = self.output.file_stem().unwrap_or_default().to_string_lossy().replace(['-', '.', ' '], "_");
        let lowered = Lowered::new(&self.job.spec.description()?.pool()?, self.job.direction(), &self.job.options())?;
        let object = lowered.emit(self.name.as_ref().unwrap_or(&stem))?;
        files::write_all([(&*self.output, [&object.bytes[..]]), (&*header, [object.header.as_bytes()])])
    }
}
