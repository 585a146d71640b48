//! `poolc run`.

use crate::array::{self, Array};
use crate::spec::Job;
use crate::{files, npy};
use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use poolc::{Direction, Kernel, Pool};
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;

#[derive(Args)]
pub struct Run {
    /// A .npy file, once for each input of the direction. Without any, random data is checked against the interpreter
    #[arg(long, short, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// Where the result goes, as .npy. Without it, a summary is printed
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Where the indices go, as .npy
    #[arg(long, value_name = "FILE")]
    output_indices: Option<PathBuf>,
    /// What computes the result
    #[arg(long, default_value = "jit", ignore_case = true)]
    engine: Engine,
    /// The most threads to use [default: as many as pay]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// The seed of the random data
    #[arg(long, default_value_t = 0, conflicts_with = "input")]
    seed: u64,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Engine {
    Jit,
    Interp,
}

impl Run {
    pub fn execute(&self, out: &mut impl Write) -> Result<()> {
        let direction = self.job.direction();
        let (pool, inputs) = self.load()?;
        let names: Vec<_> = pool.operands(direction).iter().map(|operand| operand.name).collect();
        let has_indices = names.len() - inputs.len() == 2;
        ensure!(has_indices || self.output_indices.is_none(), "--output-indices needs an op that returns indices");
        let outputs = match self.engine {
            Engine::Jit => {
                array::run(&Kernel::new(pool.clone(), self.job.kernel_options(self.threads)?)?, direction, &inputs)?
            }
            Engine::Interp => interpret(&pool, direction, &inputs)?,
        };
        let is_checked = self.input.is_empty() && self.engine == Engine::Jit;
        if is_checked {
            let bits = |arrays: &[Array]| arrays.iter().map(|array| array.elements().collect()).collect::<Vec<_>>();
            poolc::fuzz::compare(&pool, direction, &bits(&inputs), &bits(&outputs))
                .map_err(|mismatch| anyhow!("the JIT and the interpreter disagree: {mismatch}"))?;
        }
        self.save(&outputs)?;
        if self.output.is_none() && self.output_indices.is_none() {
            let skipped = if self.input.is_empty() { 0 } else { inputs.len() };
            for (name, array) in names.iter().zip(inputs.iter().chain(&outputs)).skip(skipped) {
                writeln!(out, "{name}: {array}")?;
            }
            if is_checked {
                writeln!(out, "The result matches the interpreter.")?;
            }
        }
        Ok(())
    }

    /// The op and its inputs. Files supply what the description leaves out.
    fn load(&self) -> Result<(Pool, Vec<Array>)> {
        let (description, direction) = (self.job.spec.description()?, self.job.direction());
        let inputs = self.input.iter().map(|path| npy::read(path)).collect::<Result<Vec<_>>>()?;
        let pool = match (direction, &inputs[..]) {
            (_, []) => {
                let pool = description.pool()?;
                let inputs = array::random_inputs(&pool, direction, &mut fastrand::Rng::with_seed(self.seed))?;
                return Ok((pool, inputs));
            }
            (Direction::Forward, [x, ..]) | (Direction::Backward, [_, x, ..]) => {
                description.for_input(&x.shape, x.dtype)?
            }
            (_, [pooled, ..]) if description.input_dtype()?.is_none() => description.dtype(pooled.dtype),
            _ => description,
        }
        .pool()?;
        let operands: Vec<_> = pool.operands(direction).into_iter().filter(|operand| !operand.is_output).collect();
        let names = operands.iter().map(|operand| operand.name).collect::<Vec<_>>().join(" and ");
        ensure!(operands.len() == inputs.len(), "this takes an --input for {names}, but got {}", inputs.len());
        for ((operand, array), path) in operands.iter().zip(&inputs).zip(&self.input) {
            let found = format!("{} {:?}", array.dtype, array.shape);
            let expected = format!("{} {:?}", operand.dtype, operand.shape);
            ensure!(found == expected, "{} holds {found}, but {} must be {expected}", path.display(), operand.name);
        }
        Ok((pool, inputs))
    }

    fn save(&self, outputs: &[Array]) -> Result<()> {
        let headers = outputs.iter().map(npy::header).collect::<Result<Vec<_>>>()?;
        let files = [&self.output, &self.output_indices].into_iter().zip(headers.iter().zip(outputs));
        let files = files.filter_map(|(path, (header, array))| Some((path.as_deref()?, [header, &array.bytes[..]])));
        files::write_all(files)
    }
}

fn interpret(pool: &Pool, direction: Direction, inputs: &[Array]) -> Result<Vec<Array>> {
    let dense: Vec<_> = inputs.iter().map(Array::row_major_bytes).collect();
    let results = poolc::interpret(pool, direction, &dense.iter().map(|bytes| &**bytes).collect::<Vec<_>>())?;
    let mut outputs = array::outputs(pool, direction)?;
    outputs.iter_mut().zip(results).for_each(|(array, bytes)| array.bytes.copy_from_slice(&bytes));
    Ok(outputs)
}
