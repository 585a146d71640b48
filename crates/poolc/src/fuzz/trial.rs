//! One case, set up and run.

use super::Case;
use super::compare::Expected;
use super::memory::{Buffers, Layout, Placement};
use crate::plan::Plans;
use crate::{Error, Kernel, Lowered, Options, Pool, Result, Side, Target, Workers};
use fastrand::Rng;
use poolc_ir::pool::{Axis, Border, Direction, Geometry, Reduce};
use poolc_ir::{DType, Func};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// The most [`work`] that a case may ask for.
const MAX_WORK: f64 = (1 << 26) as f64;
const MAX_THREADS: usize = 64;

pub struct Trial<'a> {
    case: &'a Case,
    pool: Pool,
    options: Options,
    layouts: Vec<Layout>,
    inputs: Vec<Vec<u64>>,
    /// `None` if the inputs hold a bad index.
    expected: Option<Expected>,
}

/// Why a trial did not agree.
pub enum Stop {
    Limit(String),
    Fault(String),
}

/// The outputs of a run that a later one must repeat.
#[derive(Clone, Copy)]
struct Earlier<'a> {
    bits: &'a [Vec<u64>],
    /// Whether one NaN may stand for another, in the only output.
    any_nan: bool,
}

impl Earlier<'_> {
    fn matches(self, dtype: DType, outputs: &[Vec<u64>]) -> bool {
        let is_nan = |&bits: &u64| dtype.decode_float(bits).is_nan();
        let alike = |(a, b)| a == b || (is_nan(a) && is_nan(b));
        self.bits == outputs || (self.any_nan && self.bits[0].iter().zip(&outputs[0]).all(alike))
    }
}

/// About how many cells the oracle visits, and at least as many as the input has with the border that it reads.
pub fn work(pool: &Pool) -> f64 {
    let visits = |axis: &Axis| {
        let (extent, outputs) = (axis.extent.max(1) as f64, axis.outputs().max(1) as f64);
        match (axis.window, pool.border) {
            (Some(Geometry::Slide { kernel, before, after, .. }), Border::Constant(_) | Border::Fold(_)) => {
                (outputs * kernel as f64).max(extent + (before + after) as f64)
            }
            (Some(Geometry::Slide { kernel, .. }), _) => extent.max(outputs * extent.min(kernel as f64)),
            (Some(Geometry::Adapt { .. }), _) => extent + outputs,
            (None, _) => extent,
        }
    };
    pool.axes.iter().map(visits).product()
}

/// The directions in which an op can run.
pub fn directions(pool: &Pool) -> Vec<Direction> {
    let is_plain_extreme = matches!(pool.reduce, Reduce::Extreme { abs: false, .. });
    let is_uncounted = |(axis, weight): (&Axis, &i64)| axis.window.is_some() && axis.extent > 1 && *weight == 0;
    let is_ambiguous =
        pool.indices.as_ref().is_some_and(|space| pool.axes.iter().zip(&space.weights).any(is_uncounted));
    let (is_float, is_indexed) = (pool.dtype.is_float(), is_plain_extreme && !is_ambiguous);
    let directions = [
        (Direction::Forward, true),
        (Direction::Backward, is_float),
        (Direction::BackwardFromIndices, is_float && is_indexed),
        (Direction::Unpool, is_indexed),
    ];
    directions.into_iter().filter_map(|(direction, applies)| applies.then_some(direction)).collect()
}

impl<'a> Trial<'a> {
    pub fn new(case: &'a Case) -> Result<Self> {
        let (pool, target): (_, Target) = (case.description.pool()?, case.target.parse()?);
        if work(&pool) > MAX_WORK || !(1..=MAX_THREADS).contains(&case.threads) {
            return Err(Error::Limit("a case may visit at most 2^26 cells, on 1 to 64 threads".into()));
        }
        if !target.runs_here() {
            return Err(Error::Argument(format!("this CPU cannot run the target {target}")));
        }
        if !directions(&pool).contains(&case.direction) {
            return Err(Error::Argument(format!("this op has no direction {:?}", case.direction)));
        }
        let (mut layouts, mut inputs) = (vec![], vec![]);
        let rng = &mut Rng::with_seed(case.seed.into());
        for (n, operand) in pool.operands(case.direction).iter().enumerate() {
            let layout = Layout::draw(&mut rng.fork(), operand, case.views.get(n).map_or(&[], Vec::as_slice));
            if !operand.is_output {
                inputs.push(layout.hold(&case.values.draw(&mut rng.fork(), &pool, case.direction, operand)));
            }
            layouts.push(layout);
        }
        let expected = Expected::new(&pool, case.direction, &inputs).ok();
        let options = Options { target, schedule_seed: case.schedule_seed, ..Options::default() };
        Ok(Self { case, pool, options, layouts, inputs, expected })
    }

    pub fn run(&self) -> Result<(), Stop> {
        without_panic(|| self.run_every_way()).map_err(Stop::Fault)?
    }

    /// The runs differ in what the outputs hold beforehand, so a cell that is never written makes them differ.
    fn run_every_way(&self) -> Result<(), Stop> {
        let is_dense_forward = self.case.direction == Direction::Forward && self.case.views.iter().all(Vec::is_empty);
        // Compiling is most of a case's time, so the others leave out the program that they would not run.
        let plans = if is_dense_forward { Plans::new } else { Plans::on_demand };
        let kernel = Kernel { plans: plans(self.pool.clone(), self.options.clone())? };
        let (count, rng) = (self.case.threads, &mut Rng::with_seed(self.case.seed.into()));
        let mut parts: Vec<_> = (0..count).map(|index| Workers::Part { index, count }).collect();
        rng.shuffle(&mut parts);
        let ways = [
            ("on one thread", vec![Workers::AtMost(1)], Placement { side: Side::End, shift: 0, junk: 0xa5 }),
            ("on many threads", vec![Workers::Exactly(count)], Placement { side: Side::Start, shift: 0, junk: 0x5a }),
            ("in parts", parts, Placement { side: Side::Start, shift: rng.usize(1..64), junk: 0xff }),
        ];
        let mut first = None;
        for (way, calls, placement) in ways {
            // Parts scatter where a whole call may gather. Which of two NaNs their sum is, is up to the code generator.
            let any_nan =
                matches!((calls[0], self.case.direction), (Workers::Part { .. }, Direction::BackwardFromIndices));
            let mut buffers = Buffers::new(&self.layouts, &self.inputs, placement)?;
            let call = |workers| buffers.call(kernel.call().workers(workers), self.case.direction);
            let refused = match calls.into_iter().try_for_each(call) {
                Err(Error::Argument(_)) if self.expected.is_none() => true,
                other => other.map(|()| false)?,
            };
            let outputs = self.judge(&buffers, refused, first.as_deref().map(|bits| Earlier { bits, any_nan }));
            first = Some(outputs.map_err(|problem| Stop::Fault(format!("{way}, {problem}")))?);
        }
        Ok(())
    }

    /// Checks what a run left in its buffers, and gives its outputs. A run that `refused` an index has none.
    ///
    /// They must be the bits of an `earlier` run, if there was one.
    fn judge(&self, buffers: &Buffers, refused: bool, earlier: Option<Earlier>) -> Result<Vec<Vec<u64>>, String> {
        buffers.check_gaps()?;
        match (&self.expected, refused) {
            (None, true) => Ok(vec![]),
            (None, false) => Err("a bad index was accepted".into()),
            (Some(_), true) => Err("a good index was refused".into()),
            (Some(expected), false) => {
                let outputs = buffers.outputs();
                if earlier.is_some_and(|earlier| earlier.matches(self.pool.dtype, &outputs)) {
                    return Ok(outputs);
                }
                expected.check(&outputs)?;
                if earlier.is_some() { Err("the bits differ from those on one thread".into()) } else { Ok(outputs) }
            }
        }
    }

    /// The first stage whose output is wrong, and how.
    pub fn blame(&self) -> String {
        let mut may_speculate = [false].into_iter().chain(self.case.direction.reads_indices().then_some(true));
        may_speculate.find_map(|may_speculate| self.blame_a_pass(may_speculate)).unwrap_or_else(|| "codegen".into())
    }

    fn blame_a_pass(&self, may_speculate: bool) -> Option<String> {
        let strides = |layout: &Layout| layout.strides.iter().map(|&stride| stride as i64).collect();
        let strides: Vec<_> = self.layouts.iter().map(strides).collect();
        let (mut last, mut culprit) = (Lowered::INPUT, None);
        let mut observe = |pass, func: &Func| {
            last = pass;
            if culprit.is_none() {
                culprit = self.interpret(func, may_speculate).err().map(|problem| format!("{pass} ({problem})"));
            }
        };
        let (pool, direction) = (&self.pool, self.case.direction);
        let lower =
            || Lowered::for_calls(pool, direction, &strides, &self.options, may_speculate, &mut observe).is_ok();
        let is_lowered = without_panic(lower) == Ok(true);
        culprit.or_else(|| (!is_lowered).then(|| format!("the pass that follows {last}")))
    }

    fn interpret(&self, func: &Func, may_speculate: bool) -> Result<(), String> {
        poolc_ir::verify(func).map_err(|error| error.to_string())?;
        let placement = Placement { side: Side::End, shift: 0, junk: 0xa5 };
        let mut buffers = Buffers::new(&self.layouts, &self.inputs, placement).map_err(|error| error.to_string())?;
        let (inputs, mut outputs) = buffers.bytes();
        let refused = match poolc_interp::run(func, &inputs, &mut outputs) {
            Err(poolc_interp::Error::BadIndex) if may_speculate => return Ok(()),
            Err(poolc_interp::Error::BadIndex) => true,
            other => other.map(|()| false).map_err(|error| error.to_string())?,
        };
        self.judge(&buffers, refused, None).map(drop)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Limit(limit) => Self::Limit(limit),
            other => Self::Fault(other.to_string()),
        }
    }
}

fn without_panic<T>(run: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(run)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        format!("panic: {}", message.unwrap_or_default())
    })
}
