//! The programs of a kernel, and the checks between a call and machine code.
//!
//! The verifier proves that a program stays inside its buffers. The rest of what makes a launch sound (tasks are
//! independent, gaps are left alone, every output cell is written) holds for IR that the passes made, and this file
//! launches no other.
#![allow(unsafe_code)]

use crate::pipeline::dense_strides;
use crate::tensor::{Origin, cell_count};
use crate::{Call, DType, Direction, Element, Error, Kernel, Lowered, Options, Pool, Result, Schedule};
use crate::{Tensor, TensorMut, Workers};
use arc_swap::ArcSwap;
use poolc_ir::pool::{Border, Operand, Reduce};
use poolc_jit::{Argument, Launch, Program};
use std::sync::Arc;

/// How many programs a kernel keeps beside its dense forward one. The oldest makes way for a new one.
const CACHED_PLANS: usize = 16;
const MOST_OPERANDS: usize = 3;
/// The limit on a tensor's size applies to the memory that a view spans too.
const MOST_BYTES: i128 = 1 << 47;
/// In order of declaration.
const DIRECTIONS: [Direction; 4] =
    [Direction::Forward, Direction::Backward, Direction::BackwardFromIndices, Direction::Unpool];

pub(crate) struct Plans {
    pub pool: Pool,
    pub options: Options,
    pub schedule: Schedule,
    pub has_batch_axis: bool,
    parameters: [Vec<Parameter>; 4],
    /// For dense tensors. If it was not compiled ahead, it is one of the others.
    forward: Option<Plan>,
    /// Read and replaced without a lock, so that a call never waits, not even in a forked child.
    others: ArcSwap<Vec<Arc<Plan>>>,
}

/// An [`Operand`], in the form that tensors are compared with.
pub(crate) struct Parameter {
    name: &'static str,
    dtype: DType,
    pub shape: Vec<usize>,
    is_output: bool,
}

/// A program, and the calls that it serves.
struct Plan {
    direction: Direction,
    /// The program takes a batch of 1 in place of the kernel's own.
    is_sample: bool,
    /// It was made for calls that can start again, and so it may gather.
    may_speculate: bool,
    /// It does gather, and faults on an index that is outside its window.
    speculates: bool,
    layouts: Vec<Layout>,
    program: Program,
}

struct Layout {
    shape: Vec<i64>,
    strides: Vec<i64>,
    is_dense: bool,
    /// From the first cell to the lowest, in bytes.
    lowest: isize,
}

impl Plans {
    pub fn new(pool: Pool, options: Options) -> Result<Self> {
        let plans = Self::on_demand(pool, options)?;
        let lowered = Lowered::new(&plans.pool, Direction::Forward, &plans.options)?;
        let layouts = plans.pool.operands(Direction::Forward).into_iter().map(|operand| Layout::dense(operand.shape));
        let program = Program::compile(lowered.func, &plans.options.target)?;
        let forward = Plan {
            direction: Direction::Forward,
            is_sample: false,
            may_speculate: false,
            speculates: false,
            layouts: layouts.collect(),
            program,
        };
        Ok(Self { schedule: lowered.schedule, forward: Some(forward), ..plans })
    }

    /// Compiles nothing until a call needs it.
    pub fn on_demand(pool: Pool, options: Options) -> Result<Self> {
        check_bools(&pool)?;
        Ok(Self {
            schedule: Schedule::default(),
            has_batch_axis: pool.has_batch_axis(),
            parameters: DIRECTIONS.map(|direction| pool.operands(direction).into_iter().map(Parameter::new).collect()),
            forward: None,
            others: ArcSwap::default(),
            options,
            pool,
        })
    }

    #[inline]
    pub fn parameters(&self, direction: Direction) -> &[Parameter] {
        &self.parameters[direction as usize]
    }

    pub fn run(&self, call: &Call, direction: Direction, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let parameters = self.parameters(direction);
        let input_count = parameters.iter().filter(|parameter| !parameter.is_output).count();
        if inputs.len() != input_count || outputs.len() != parameters.len() - input_count {
            return Err(wrong_count(parameters.split_at(input_count), inputs.len(), outputs.len()));
        }
        let mut tensors = [&inputs[0]; MOST_OPERANDS];
        let given = inputs.iter().chain(outputs.iter().map(|output| &output.0));
        tensors.iter_mut().zip(given).for_each(|(slot, tensor)| *slot = tensor);
        let tensors = &tensors[..parameters.len()];

        let batch = inputs[0].shape.first().copied().filter(|_| call.any_batch && self.has_batch_axis);
        let samples = batch.filter(|batch| *batch != parameters[0].shape[0]);
        for (at, (parameter, tensor)) in parameters.iter().zip(tensors).enumerate() {
            parameter.check(tensor, samples)?;
            if parameter.is_output {
                parameters.iter().zip(&tensors[..at]).try_for_each(|other| check_pair((parameter, tensor), other))?;
            }
        }

        let is_sample = samples.is_some();
        let serves = |plan: &Plan| {
            (plan.direction, plan.is_sample) == (direction, is_sample)
                && plan.layouts.iter().zip(tensors).all(|(layout, tensor)| layout.fits(tensor))
        };
        let launch = |plan: &Plan| {
            let mut arguments = [Argument::default(); MOST_OPERANDS];
            for ((argument, layout), tensor) in arguments.iter_mut().zip(&plan.layouts).zip(tensors) {
                let step = if is_sample { tensor.stride(0).wrapping_mul(tensor.dtype.bytes() as i64) } else { 0 };
                *argument =
                    Argument { address: tensor.address.wrapping_add_signed(layout.lowest), step: step as isize };
            }
            let launch = Launch { repeats: samples.unwrap_or(1), workers: call.workers, guard: call.guard };
            // SAFETY: The tensors have the types, shapes and strides that the passes made this program for, and each
            // repeat has cells of its own. Outputs are borrowed exclusively, and overlap nothing.
            match unsafe { plan.program.launch(&arguments[..tensors.len()], &launch) } {
                Err(poolc_jit::Error::BadIndex(_)) if plan.speculates => Ok(false),
                result => Ok(result.map(|()| true)?),
            }
        };
        if samples == Some(0) {
            return Ok(());
        }
        if let Some(forward) = self.forward.as_ref().filter(|plan| serves(plan)) {
            return launch(forward).map(drop);
        }
        let is_done = |may_speculate: bool| match self
            .others
            .load()
            .iter()
            .find(|plan| plan.may_speculate == may_speculate && serves(plan))
        {
            Some(plan) => launch(plan),
            None => launch(&*self.compile(direction, is_sample, may_speculate, tensors)?),
        };
        // A part cannot have the other parts start again.
        if direction.reads_indices() && !matches!(call.workers, Workers::Part { .. }) && is_done(true)? {
            return Ok(());
        }
        is_done(false).map(drop)
    }

    #[cold]
    fn compile(
        &self,
        direction: Direction,
        is_sample: bool,
        may_speculate: bool,
        tensors: &[&Tensor],
    ) -> Result<Arc<Plan>> {
        let mut pool = self.pool.clone();
        if is_sample {
            pool.axes[0].extent = 1;
        }
        let layouts =
            pool.operands(direction).into_iter().zip(tensors).map(|(operand, tensor)| Layout::of(operand, tensor));
        let layouts = layouts.collect::<Result<Vec<_>>>()?;
        let strides: Vec<_> = layouts.iter().map(|layout| layout.strides.clone()).collect();
        let options = Options { schedule: Schedule::default(), ..self.options.clone() };
        let lowered = Lowered::for_calls(&pool, direction, &strides, &options, may_speculate, &mut |_, _| {})?;
        let speculates = may_speculate && lowered.schedule.gather == Some(true);
        let program = Program::compile(lowered.func, &options.target)?;
        let plan = Arc::new(Plan { direction, is_sample, may_speculate, speculates, layouts, program });
        self.others.rcu(|plans| std::iter::once(&plan).chain(&**plans).take(CACHED_PLANS).cloned().collect::<Vec<_>>());
        Ok(plan)
    }
}

impl Parameter {
    fn new(Operand { name, dtype, shape, is_output }: Operand) -> Self {
        Self { name, dtype, shape: shape.into_iter().map(|extent| extent as usize).collect(), is_output }
    }

    /// `samples` stands in for the extent of the first axis.
    fn check(&self, tensor: &Tensor, samples: Option<usize>) -> Result<()> {
        let name = self.name;
        if tensor.dtype != self.dtype {
            return Err(Error::Argument(format!("{name} has dtype {}, but must have {}", tensor.dtype, self.dtype)));
        }
        let shape = || samples.iter().chain(&self.shape[usize::from(samples.is_some())..]);
        if !shape().eq(tensor.shape) {
            let shape: Vec<_> = shape().collect();
            return Err(Error::Argument(format!("{name} has shape {:?}, but must have {shape:?}", tensor.shape)));
        }
        Ok(())
    }
}

impl Layout {
    fn dense(shape: Vec<i64>) -> Self {
        Self { strides: dense_strides(shape.clone()), shape, is_dense: true, lowest: 0 }
    }

    /// Strides that cannot matter stay those of a dense tensor.
    fn of(operand: Operand, tensor: &Tensor) -> Result<Self> {
        let mut layout = Self::dense(operand.shape);
        if layout.fits(tensor) {
            return Ok(layout);
        }
        let reach = tensor.reach();
        if reach.end.saturating_sub(reach.start) > MOST_BYTES {
            return Err(Error::Limit(format!(
                "the strides of {} span more than the limit of 2^47 bytes",
                operand.name
            )));
        }
        layout.is_dense = false;
        for (axis, &extent) in layout.shape.iter().enumerate().filter(|(_, extent)| **extent > 1) {
            layout.strides[axis] = tensor.stride(axis);
            layout.lowest += (tensor.stride(axis).min(0) * (extent - 1)) as isize * tensor.dtype.bytes() as isize;
        }
        Ok(layout)
    }

    fn fits(&self, tensor: &Tensor) -> bool {
        let Some(strides) = tensor.strides else { return self.is_dense };
        let mut axes = self.shape.iter().zip(&self.strides).zip(strides);
        axes.all(|((extent, own), given)| *own == *given as i64 || *extent == 1) || self.shape.contains(&0)
    }
}

#[cold]
fn wrong_count((inputs, outputs): (&[Parameter], &[Parameter]), inputs_given: usize, outputs_given: usize) -> Error {
    let [inputs, outputs] =
        [inputs, outputs].map(|list| list.iter().map(|parameter| parameter.name).collect::<Vec<_>>().join(" and "));
    let given = format!("{inputs_given} to read and {outputs_given} to write");
    Error::Argument(format!("this op reads {inputs} and writes {outputs}, but was given {given}"))
}

/// Checks an output against a tensor that comes before it.
fn check_pair((parameter, output): (&Parameter, &Tensor), (earlier, other): (&Parameter, &&Tensor)) -> Result<()> {
    let (name, other_name) = (parameter.name, earlier.name);
    if (output.origin == Origin::Pointer || other.origin == Origin::Pointer) && output.may_overlap(other) {
        return Err(Error::Argument(format!("{name} may overlap {other_name}")));
    }
    // A byte above 1 would be copied, and is not a valid `bool`.
    let takes_bytes = other.dtype == DType::Bool && other.origin != Origin::Elements;
    if takes_bytes && (output.dtype, output.origin) == (DType::Bool, Origin::Elements) {
        return Err(Error::Argument(format!("{name} holds Rust's bool, so {other_name} must too, not bytes")));
    }
    Ok(())
}

/// An op that was made by hand must not put anything but 0 and 1 in a `bool`.
fn check_bools(pool: &Pool) -> Result<()> {
    let has_stray_bits = matches!(pool.border, Border::Constant(2..))
        || matches!(pool.reduce, Reduce::Extreme { empty: 2.., .. } | Reduce::Lp { .. });
    if pool.dtype == DType::Bool && has_stray_bits {
        return Err(Error::Argument("this op on bool could give a value other than 0 or 1".into()));
    }
    Ok(())
}

/// Runs a kernel forward into new vectors, which are not cleared first: the values, and the indices if asked for.
pub(crate) fn filled<T: Element>(kernel: &Kernel, x: Tensor, has_indices: bool) -> Result<(Vec<T>, Vec<i64>)> {
    let shape = kernel.output_shape();
    let cells = cell_count(shape);
    let index_cells = if has_indices { cells } else { 0 };
    let (mut y, mut indices) = (reserved(cells)?, reserved(index_cells)?);
    let spare_indices = has_indices.then(|| TensorMut::from_spare(&mut indices.spare_capacity_mut()[..cells], shape));
    kernel.forward(
        x,
        TensorMut::from_spare(&mut y.spare_capacity_mut()[..cells], shape)?,
        spare_indices.transpose()?,
    )?;
    // SAFETY: The room was reserved, and a call that succeeds writes every cell of its outputs.
    unsafe {
        y.set_len(cells);
        indices.set_len(index_cells);
    }
    Ok((y, indices))
}

fn reserved<T>(cells: usize) -> Result<Vec<T>> {
    let mut vector = Vec::new();
    let bytes = cells.saturating_mul(size_of::<T>());
    vector.try_reserve_exact(cells).map_err(|_| poolc_jit::Error::Memory { what: "an output", bytes })?;
    Ok(vector)
}
