//! The pool level: the one op that every description and framework comes down to.

use crate::window::Fold;
use crate::{DType, Span, View};
use serde::{Deserialize, Serialize};

/// A pooling op with static shapes. Size rules and `same` padding are already used up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub dtype: DType,
    pub axes: Vec<Axis>,
    pub reduce: Reduce,
    pub border: Border,
    /// NaNs count as absent; a window of only NaNs gives NaN and index -1.
    pub skip_nan: bool,
    /// Present when `Reduce::Extreme` also returns its winners' positions.
    pub indices: Option<IndexSpace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Axis {
    /// Of the input.
    pub extent: i64,
    /// `None` for batch and channel axes.
    pub window: Option<Geometry>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Geometry {
    /// Output `o` taps `o*stride - before + j*dilation`. Taps past `extent + after` are overhang, and hold nothing.
    Slide { kernel: i64, stride: i64, dilation: i64, before: i64, after: i64, outputs: i64 },
    /// Output `o` taps `floor(o*extent/outputs) .. ceil((o+1)*extent/outputs)`. A global window has one output.
    Adapt { outputs: i64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reduce {
    /// The maximum or minimum, of absolute values if `abs`. `empty` holds the bits of a window without data.
    Extreme { largest: bool, abs: bool, empty: u64 },
    /// Integers give `i64`.
    Sum,
    /// `scale * sum / divisor`. Integers have a scale of 1 and a whole divisor, round once (half to even, or toward
    /// zero if `truncate`) and saturate. A divisor of 0 gives NaN, or 0 for integers.
    Mean { divisor: Divisor, scale: f64, truncate: bool },
    /// `(scale * sum(x^p) / divisor)^(1/p)` of floats, with `abs(x)` for `x` if `abs`. `p` is finite and not 0.
    /// The gradient is 0 where the result is 0.
    Lp { p: f64, abs: bool, divisor: Divisor, scale: f64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Divisor {
    /// The values summed: border cells that hold something count, and skipped NaNs do not.
    Summed,
    /// Those, and ignored padding. Never the overhang.
    Padded,
    Constant(f64),
}

/// What padding holds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Border {
    Ignore,
    /// The bits of an element.
    Constant(u64),
    Fold(Fold),
}

/// An index is the dot product of `weights` and the winner's coordinates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexSpace {
    pub weights: Vec<i64>,
    /// A window without data names the cell whose pooled coordinates are all 0, instead of giving -1.
    pub empty_is_origin: bool,
}

/// What to compute, and so which tensors an op takes: see [`Pool::operands`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Forward,
    /// The gradient, finding again whatever it needs of the forward pass.
    Backward,
    /// The gradient of an extreme from saved indices. Overlapping windows add.
    BackwardFromIndices,
    /// Puts each value at its index in a tensor of zeros. The last in row-major order wins.
    Unpool,
}

/// A tensor that an op reads or writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    pub name: &'static str,
    pub dtype: DType,
    pub shape: Vec<i64>,
    pub is_output: bool,
}

/// A whole pooling job, with a view for each of its operands.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolOp {
    pub pool: Pool,
    pub direction: Direction,
    pub views: Vec<View>,
}

impl Axis {
    pub fn outputs(&self) -> i64 {
        match self.window {
            Some(Geometry::Slide { outputs, .. } | Geometry::Adapt { outputs }) => outputs,
            None => self.extent,
        }
    }

    /// The padding before and after the data.
    pub fn pads(&self) -> (i64, i64) {
        match self.window {
            Some(Geometry::Slide { before, after, .. }) => (before, after),
            _ => (0, 0),
        }
    }

    /// The input coordinates that each output taps. The axis must have outputs.
    pub fn span(&self) -> Span {
        match self.window {
            None => Span::SAME,
            Some(Geometry::Slide { kernel, stride, dilation, before, .. }) => {
                Span::slide(kernel, stride, dilation, before)
            }
            Some(Geometry::Adapt { .. }) if self.extent == 0 => Span::slide(0, 1, 1, 0),
            Some(Geometry::Adapt { outputs }) => {
                let common = gcd(self.extent, outputs);
                let (scale, divisor) = (self.extent / common, outputs / common);
                Span { scale, start: 0, end: scale + divisor - 1, divisor, step: 1 }
            }
        }
    }
}

impl Direction {
    pub fn reads_indices(self) -> bool {
        matches!(self, Self::BackwardFromIndices | Self::Unpool)
    }
}

impl Pool {
    /// Whether the first axis is a batch whose samples are alike: it is not pooled, and indices ignore it.
    pub fn has_batch_axis(&self) -> bool {
        self.axes.first().is_some_and(|axis| axis.window.is_none())
            && self.indices.as_ref().is_none_or(|space| space.weights.first() == Some(&0))
    }

    pub fn input_shape(&self) -> Vec<i64> {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    pub fn output_shape(&self) -> Vec<i64> {
        self.axes.iter().map(Axis::outputs).collect()
    }

    pub fn output_dtype(&self) -> DType {
        if self.reduce == Reduce::Sum && !self.dtype.is_float() { DType::I64 } else { self.dtype }
    }

    /// The weights of indices that are flat and row-major over the pooled axes.
    pub fn plane_weights(&self) -> Vec<i64> {
        let mut weights = vec![0; self.axes.len()];
        let mut cells = 1i64;
        for (weight, axis) in weights.iter_mut().zip(&self.axes).rev().filter(|(_, axis)| axis.window.is_some()) {
            *weight = cells;
            cells = cells.saturating_mul(axis.extent);
        }
        weights
    }

    /// The tensors of a job, inputs first.
    pub fn operands(&self, direction: Direction) -> Vec<Operand> {
        let wide = |name, is_output| Operand { name, dtype: self.dtype, shape: self.input_shape(), is_output };
        let pooled = |name, dtype, is_output| Operand { name, dtype, shape: self.output_shape(), is_output };
        let indices = |is_output| pooled("indices", DType::I64, is_output);
        let dy = || pooled("dy", self.dtype, false);
        let is_linear = !self.skip_nan && matches!(self.reduce, Reduce::Sum | Reduce::Mean { .. });
        match direction {
            Direction::Forward => [wide("x", false), pooled("y", self.output_dtype(), true)]
                .into_iter()
                .chain(self.indices.is_some().then(|| indices(true)))
                .collect(),
            Direction::Backward if is_linear => vec![dy(), wide("dx", true)],
            Direction::Backward => vec![dy(), wide("x", false), wide("dx", true)],
            Direction::BackwardFromIndices => vec![dy(), indices(false), wide("dx", true)],
            Direction::Unpool => vec![pooled("y", self.dtype, false), indices(false), wide("x", true)],
        }
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}
