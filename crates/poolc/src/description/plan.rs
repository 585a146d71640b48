//! What every front end translates to: a pool op whose extents may still be unknown.

use super::geometry::{Resolved, Windows};
use super::input::Input;
use crate::error::{Error, Result};
use poolc_ir::DType;
use poolc_ir::pool::{Axis, Border, Divisor, IndexSpace, Pool, Reduce};
use serde::Serialize;

const MAX_TENSOR_BYTES: i64 = 1 << 47;

/// The result of shape inference. `None` stands for an unknown number, or for a list of unknown length.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Inferred {
    /// The output's extents.
    pub shape: Option<Vec<Option<i64>>>,
    /// The padding before each pooled axis.
    pub pads_begin: Option<Vec<Option<i64>>>,
    /// The padding after each pooled axis, without the overhang that `ceil` adds.
    pub pads_end: Option<Vec<Option<i64>>>,
}

pub struct Plan {
    pub reduce: Reduce,
    pub border: Border,
    pub skip_nan: bool,
    pub indices: Option<Numbering>,
    dtype: DType,
    shape: Vec<Option<i64>>,
    has_rank: bool,
    /// For each axis; `None` where it is not pooled.
    windows: Vec<Option<Resolved>>,
}

/// Indices count cells in row-major order over `axes`, outermost first.
pub struct Numbering {
    pub axes: Vec<usize>,
    pub empty_is_origin: bool,
}

/// A plain maximum, which gives `empty` for a window without data.
pub fn maximum(empty: u64) -> Reduce {
    Reduce::Extreme { largest: true, abs: false, empty }
}

/// An average that divides by `constant` if there is one, or else by a count of the window's cells.
pub fn mean(constant: Option<f64>, counts_padding: bool) -> Reduce {
    Reduce::Mean { divisor: constant.map_or(count(counts_padding), Divisor::Constant), scale: 1.0, truncate: false }
}

pub fn count(counts_padding: bool) -> Divisor {
    if counts_padding { Divisor::Padded } else { Divisor::Summed }
}

impl Plan {
    /// Pools these axes of the input, ignoring padding and propagating NaN.
    pub fn new(
        input: Input,
        pooled: impl IntoIterator<Item = usize>,
        windows: &Windows,
        reduce: Reduce,
    ) -> Result<Self> {
        let Input { dtype, shape, has_rank, .. } = input;
        let mut resolved = vec![None; shape.len()];
        for (n, axis) in pooled.into_iter().enumerate() {
            resolved[axis] = Some(windows.resolve(n, shape[axis])?);
        }
        Ok(Self {
            reduce,
            border: Border::Ignore,
            skip_nan: false,
            indices: None,
            dtype,
            shape,
            has_rank,
            windows: resolved,
        })
    }

    /// If `wanted`, adds indices that count over `axes`.
    pub fn with_indices(self, wanted: bool, axes: impl IntoIterator<Item = usize>) -> Self {
        Self { indices: wanted.then(|| Numbering { axes: axes.into_iter().collect(), empty_is_origin: false }), ..self }
    }

    /// The padding of each pooled axis.
    pub fn pads(&self) -> impl Iterator<Item = Option<(i64, i64)>> {
        self.windows.iter().flatten().map(|window| window.pads)
    }

    fn output_shape(&self) -> impl Iterator<Item = Option<i64>> {
        self.windows.iter().zip(&self.shape).map(|(window, &extent)| window.map_or(extent, |window| window.outputs))
    }

    pub fn check_sizes(&self) -> Result<()> {
        let has_i64 = self.indices.is_some() || (self.reduce == Reduce::Sum && !self.dtype.is_float());
        check_size("input", self.shape.iter().copied(), self.dtype)?;
        check_size("output", self.output_shape(), if has_i64 { DType::I64 } else { self.dtype })
    }

    pub fn infer(&self) -> Inferred {
        let side =
            |pick: fn((i64, i64)) -> i64| self.has_rank.then(|| self.pads().map(|pads| pads.map(pick)).collect());
        let shape = self.has_rank.then(|| self.output_shape().collect());
        Inferred { shape, pads_begin: side(|pads| pads.0), pads_end: side(|pads| pads.1) }
    }

    pub fn into_pool(self) -> Result<Pool> {
        let axis = |(n, window): (usize, &Option<Resolved>)| match self.shape[n] {
            Some(extent) => Ok(Axis { extent, window: window.and_then(|window| window.geometry) }),
            None => Err(Error::description(
                "shape",
                format!("axis {n} is unknown (null), but compiling needs every extent"),
            )),
        };
        let axes: Vec<_> = self.windows.iter().enumerate().map(axis).collect::<Result<_>>()?;
        let indices = self.indices.map(|numbering| numbering.over(&axes));
        Ok(Pool { dtype: self.dtype, axes, reduce: self.reduce, border: self.border, skip_nan: self.skip_nan, indices })
    }
}

impl Numbering {
    fn over(self, axes: &[Axis]) -> IndexSpace {
        let (mut weights, mut cells) = (vec![0; axes.len()], 1);
        for &axis in self.axes.iter().rev() {
            weights[axis] = cells;
            cells *= axes[axis].extent;
        }
        IndexSpace { weights, empty_is_origin: self.empty_is_origin }
    }
}

/// Empty axes count as 1, since the strides of an empty tensor must not overflow either.
fn check_size(tensor: &str, shape: impl Iterator<Item = Option<i64>>, dtype: DType) -> Result<()> {
    match shape.flatten().fold(dtype.bytes() as i64, |bytes, extent| bytes.saturating_mul(extent.max(1))) {
        ..=MAX_TENSOR_BYTES => Ok(()),
        _ => Err(Error::Limit(format!("shape: the {tensor} is past the limit of 2^47 bytes for a tensor"))),
    }
}
