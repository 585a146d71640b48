//! From a pool op to verified loops, and all that can be had from those without running them.

use crate::{Direction, Error, Options, Pool, Result, Schedule, Target};
use poolc_ir::{Buffer, Func, Verified};
use poolc_jit::{FloatMode, Object};
use poolc_passes::{PASSES, Scheduler, lower, optimise};

/// One direction of an op, taken through every pass. Its target need not be this CPU.
///
/// ```
/// # use poolc::{Description, Direction, Lowered, Options};
/// let pool = Description::from_json(r#"{"op": "max", "shape": [8, 8], "kernel": 2}"#)?.pool()?;
/// let mut dumps = Vec::new();
/// let lowered = Lowered::observed(&pool, Direction::Forward, &Options::default(), &mut |pass, ir| {
///     dumps.push(format!("// after {pass}\n{ir}"));
/// })?;
/// assert!(dumps.last().unwrap().ends_with(&lowered.ir().to_string()));
/// println!("{}\n{}\n{}", lowered.schedule(), lowered.clif()?, lowered.assembly()?);
/// # Ok::<(), poolc::Error>(())
/// ```
pub struct Lowered {
    pub(crate) func: Verified,
    pub(crate) schedule: Schedule,
    /// As a caller knows them. A pass may have the function take one as another type.
    arguments: Vec<Buffer>,
    target: Target,
}

impl Lowered {
    /// The name under which an observer sees the IR before the first pass.
    pub const INPUT: &str = "input";

    /// Lowers an op on dense tensors.
    pub fn new(pool: &Pool, direction: Direction, options: &Options) -> Result<Self> {
        Self::observed(pool, direction, options, &mut |_, _| {})
    }

    /// As [`Self::new`], and shows the IR as [`Self::INPUT`] and then after each pass.
    pub fn observed(
        pool: &Pool,
        direction: Direction,
        options: &Options,
        observe: &mut dyn FnMut(&'static str, &Func),
    ) -> Result<Self> {
        Self::strided(pool, direction, &dense_operands(pool, direction), options, observe)
    }

    /// As [`Self::observed`], given the strides of each of [`Pool::operands`] in elements.
    pub fn strided(
        pool: &Pool,
        direction: Direction,
        strides: &[Vec<i64>],
        options: &Options,
        observe: &mut dyn FnMut(&'static str, &Func),
    ) -> Result<Self> {
        Self::for_calls(pool, direction, strides, options, false, observe)
    }

    /// As [`Self::strided`]. If it `may_speculate`, the IR may fault on a caller's index that is outside its window.
    pub(crate) fn for_calls(
        pool: &Pool,
        direction: Direction,
        strides: &[Vec<i64>],
        options: &Options,
        may_speculate: bool,
        observe: &mut dyn FnMut(&'static str, &Func),
    ) -> Result<Self> {
        check_direction(pool, direction)?;
        // Constants are folded as the kernel would compute them.
        let _mode = FloatMode::standard();
        let machine = options.target.machine();
        let new_scheduler = || {
            let mut scheduler = match options.schedule_seed {
                Some(seed) => Scheduler::random(machine, seed),
                None => Scheduler::new(machine, options.schedule.clone()),
            };
            scheduler.may_speculate = may_speculate;
            scheduler
        };
        let (mut func, mut scheduler) = (lower::function(pool, direction, strides), new_scheduler());
        let arguments = func.buffers.clone();
        observe(Self::INPUT, &func);
        for pass in PASSES {
            (pass.run)(&mut func, &mut scheduler).map_err(|error| match error {
                poolc_passes::Error::Limit(limit) => Error::Limit(limit),
                poolc_passes::Error::Declined(reason) if options.schedule != Schedule::default() => {
                    Error::Argument(format!("the schedule does not suit this op: {reason}"))
                }
                poolc_passes::Error::Declined(reason) => bug(pass.name, reason, &func),
            })?;
            observe(pass.name, &func);
        }
        let func = Verified::new(func).map_err(|error| {
            // Verifying used up the IR. It is rarely wanted, so it is made again instead of being copied each time.
            let mut func = lower::function(pool, direction, strides);
            _ = optimise(&mut func, &mut new_scheduler(), &mut |_, _| {});
            bug("verify", error, &func)
        })?;
        Ok(Self { func, schedule: scheduler.schedule().clone(), arguments, target: options.target.clone() })
    }

    /// The final IR.
    pub fn ir(&self) -> &Func {
        &self.func
    }

    /// The schedule that was used. Forcing it gives the same IR again.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Cranelift's IR for the code that runs on data without NaN.
    pub fn clif(&self) -> Result<String> {
        Ok(poolc_jit::clif(&self.func, &self.target)?)
    }

    /// The machine code that runs on data without NaN, wide leaves included.
    pub fn assembly(&self) -> Result<String> {
        Ok(poolc_jit::assembly(&self.func, &self.target)?)
    }

    /// An object file that defines the C function `symbol`, and its header. It needs no library.
    pub fn emit(&self, symbol: &str) -> Result<Object> {
        Ok(Object::new(&self.func, &self.arguments, &self.target, symbol)?)
    }
}

/// The oracle: runs an op naively on dense tensors in native byte order, ordered as in [`Pool::operands`].
pub fn interpret(pool: &Pool, direction: Direction, inputs: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
    check_direction(pool, direction)?;
    let _mode = FloatMode::standard();
    let func = lower::function(pool, direction, &dense_operands(pool, direction));
    let outputs = func.buffers.iter().filter(|buffer| buffer.role == poolc_ir::Role::Out).map(|buffer| {
        let len = (buffer.len as usize).saturating_mul(buffer.dtype.bytes());
        bytemuck::try_zeroed_vec(len).map_err(|()| poolc_jit::Error::Memory { what: "an output", bytes: len })
    });
    let mut outputs = outputs.collect::<Result<Vec<Vec<u8>>, _>>()?;
    let mut borrowed: Vec<_> = outputs.iter_mut().map(Vec::as_mut_slice).collect();
    poolc_interp::run(&func, inputs, &mut borrowed).map_err(|error| match error {
        poolc_interp::Error::OutOfMemory { .. } => Error::Limit(error.to_string()),
        _ => Error::Argument(error.to_string()),
    })?;
    Ok(outputs)
}

fn bug(stage: &str, problem: impl ToString, func: &Func) -> Error {
    Error::Bug { stage: stage.into(), problem: problem.to_string(), ir: func.to_string() }
}

fn check_direction(pool: &Pool, direction: Direction) -> Result<()> {
    if matches!(direction, Direction::Backward | Direction::BackwardFromIndices) && !pool.dtype.is_float() {
        return Err(Error::Argument(format!("backward needs a float dtype, not {}", pool.dtype)));
    }
    Ok(())
}

fn dense_operands(pool: &Pool, direction: Direction) -> Vec<Vec<i64>> {
    pool.operands(direction).into_iter().map(|operand| dense_strides(operand.shape)).collect()
}

pub(crate) fn dense_strides(shape: Vec<i64>) -> Vec<i64> {
    let mut strides = shape;
    strides.iter_mut().rev().fold(1i64, |cells, extent| cells.saturating_mul(std::mem::replace(extent, cells)));
    strides
}

impl From<poolc_jit::Error> for Error {
    fn from(error: poolc_jit::Error) -> Self {
        use poolc_jit::Error::*;
        match error {
            Memory { .. } | Limit(_) => Self::Limit(error.to_string()),
            Argument(_) | BadIndex(_) => Self::Argument(error.to_string()),
            Codegen(problem) => Self::Bug { stage: "cranelift".into(), problem, ir: String::new() },
        }
    }
}
