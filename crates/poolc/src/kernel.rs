//! Kernels, and the ways to call one.

use crate::plan::Plans;
use crate::{Description, Direction, Error, Pool, Result, Schedule, Side, Target, Tensor, TensorMut, Workers};
use poolc_ir::pool::Reduce;

/// How to compile a kernel.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The most threads that a call may use. `None` allows one for each core.
    pub threads: Option<usize>,
    pub target: Target,
    /// Choices that are forced on a kernel's dense forward program, or on a [`crate::Lowered`].
    pub schedule: Schedule,
    /// For fuzzing: every program gets a random legal schedule drawn from this seed, and `schedule` is not used.
    pub schedule_seed: Option<u64>,
}

/// A compiled pooling op. It is `Send + Sync`, and frees its code when dropped.
///
/// The forward program for dense tensors is compiled at once. Other directions and strides are compiled on first use.
pub struct Kernel {
    pub(crate) plans: Plans,
}

/// A kernel, and settings for calls to it. [`Kernel::call`] makes one.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    kernel: &'a Kernel,
    pub(crate) workers: Workers<'a>,
    pub(crate) any_batch: bool,
    pub(crate) guard: Option<Side>,
}

impl Description {
    /// Compiles for this CPU, with as many threads as pay.
    pub fn compile(&self) -> Result<Kernel> {
        self.compile_with(Options::default())
    }

    pub fn compile_with(&self, options: Options) -> Result<Kernel> {
        Kernel::new(self.pool()?, options)
    }
}

impl Kernel {
    pub fn new(pool: Pool, options: Options) -> Result<Self> {
        if options.threads == Some(0) {
            return Err(Error::Argument("threads must be at least 1, not 0".into()));
        }
        Ok(Self { plans: Plans::new(pool, options)? })
    }

    pub fn pool(&self) -> &Pool {
        &self.plans.pool
    }

    pub fn options(&self) -> &Options {
        &self.plans.options
    }

    /// The schedule of the dense forward program.
    pub fn schedule(&self) -> &Schedule {
        &self.plans.schedule
    }

    pub fn input_shape(&self) -> &[usize] {
        &self.plans.parameters(Direction::Forward)[0].shape
    }

    pub fn output_shape(&self) -> &[usize] {
        &self.plans.parameters(Direction::Forward)[1].shape
    }

    /// Whether the first axis is a batch that [`Call::any_batch`] can vary: it is not pooled, and indices ignore it.
    pub fn has_batch_axis(&self) -> bool {
        self.plans.has_batch_axis
    }

    /// The direction that [`Self::backward`] takes. [`Pool::operands`] then says which tensors it needs.
    pub fn backward_direction(&self, has_indices: bool) -> Direction {
        let is_plain_extreme = matches!(self.pool().reduce, Reduce::Extreme { abs: false, .. });
        if has_indices && is_plain_extreme { Direction::BackwardFromIndices } else { Direction::Backward }
    }

    /// Starts a call whose settings differ from the kernel's.
    #[inline]
    pub fn call(&self) -> Call<'_> {
        let workers = Workers::AtMost(self.options().threads.unwrap_or(usize::MAX));
        Call { kernel: self, workers, any_batch: false, guard: None }
    }

    /// See [`Call::forward`].
    #[inline]
    pub fn forward(&self, x: Tensor, y: TensorMut, indices: Option<TensorMut>) -> Result<()> {
        self.call().forward(x, y, indices)
    }

    /// See [`Call::backward`].
    pub fn backward(&self, dy: Tensor, x: Option<Tensor>, indices: Option<Tensor>, dx: TensorMut) -> Result<()> {
        self.call().backward(dy, x, indices, dx)
    }

    /// See [`Call::unpool`].
    pub fn unpool(&self, y: Tensor, indices: Tensor, x: TensorMut) -> Result<()> {
        self.call().unpool(y, indices, x)
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Kernel").field("pool", self.pool()).field("options", self.options()).finish()
    }
}

impl<'a> Call<'a> {
    /// Chooses who does the work.
    pub fn workers(self, workers: Workers<'a>) -> Self {
        Self { workers, ..self }
    }

    /// Lets the tensors share any extent on their first axis, if the kernel [has a batch axis](Kernel::has_batch_axis).
    /// All extents but the kernel's own run one program for a batch of 1, many times.
    pub fn any_batch(self) -> Self {
        Self { any_batch: true, ..self }
    }

    /// For fuzzing: scratch memory is filled with junk, and one side of it touches a guard page.
    pub fn guard_scratch(self, side: Side) -> Self {
        Self { guard: Some(side), ..self }
    }

    /// Pools `x` into `y`. `indices` is given exactly when the op has them.
    #[inline]
    pub fn forward(&self, x: Tensor, y: TensorMut, indices: Option<TensorMut>) -> Result<()> {
        match indices {
            Some(indices) => self.run(Direction::Forward, &[x], &mut [y, indices]),
            None => self.run(Direction::Forward, &[x], &mut [y]),
        }
    }

    /// Computes the gradient `dx` from the gradient `dy`, using what the op needs of `x` and `indices`.
    ///
    /// Sums and averages need neither, unless they skip NaN. `max` and `min` take either, and the rest need `x`.
    pub fn backward(&self, dy: Tensor, x: Option<Tensor>, indices: Option<Tensor>, dx: TensorMut) -> Result<()> {
        let direction = self.kernel.backward_direction(indices.is_some());
        let saved = if direction == Direction::BackwardFromIndices { indices } else { x };
        match (self.kernel.plans.parameters(direction).len(), saved) {
            (2, _) => self.run(direction, &[dy], &mut [dx]),
            (_, Some(saved)) => self.run(direction, &[dy, saved], &mut [dx]),
            (_, None) if self.kernel.backward_direction(true) == direction => {
                Err(Error::Argument("backward of this op needs x".into()))
            }
            (_, None) => Err(Error::Argument("backward of this op needs x or indices".into())),
        }
    }

    /// Fills `x` with zeros and puts each value of `y` at its index. -1 is skipped; other bad indices are errors.
    pub fn unpool(&self, y: Tensor, indices: Tensor, x: TensorMut) -> Result<()> {
        self.run(Direction::Unpool, &[y, indices], &mut [x])
    }

    /// Runs any direction on the tensors that [`Pool::operands`] lists for it.
    #[inline]
    pub fn run(&self, direction: Direction, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.kernel.plans.run(self, direction, inputs, outputs)
    }
}
