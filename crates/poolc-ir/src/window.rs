//! The window level: each cell of a region reduces some cells of other tensors.
//!
//! Coordinates are those of the whole tensor however an op is tiled, and all the ops of a function have one rank.

use crate::{Affine, Binary, BufferId, Compare, DType, Expr, Unary, Value};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A box of cells: `origin[axis] .. origin[axis] + size[axis]`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Region {
    pub origin: Vec<Affine>,
    pub size: Vec<i64>,
}

/// A tensor in a buffer: a cell is at `offset + dot(strides, coordinates)`.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub buffer: BufferId,
    pub offset: Affine,
    pub strides: Vec<i64>,
}

/// The source coordinates of target coordinate `o` on one axis: from `floor((scale*o + start) / divisor)` up to
/// `floor((scale*o + end) / divisor)`, exclusive, in steps of `step`.
///
/// This covers sliding windows, adaptive windows and the transpose of either. `scale`, `divisor` and `step` are
/// positive, and `step` is 1 unless `divisor` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub scale: i64,
    pub start: i64,
    pub end: i64,
    pub divisor: i64,
    pub step: i64,
}

/// How a coordinate outside `0..extent` comes back in, named as in `numpy.pad`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fold {
    Edge,
    Reflect,
    Symmetric,
    Wrap,
}

/// What a tap meets at the ends of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    /// Nothing: no tap leaves the source.
    Inside,
    /// Taps outside this range do not exist.
    Clip(Range<i64>),
    /// Taps outside `0..extent` read the cell they fold to. A span with a divisor does not fold.
    Fold(Fold, i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taps {
    pub span: Span,
    pub edge: Edge,
}

/// A scalar function. Node `i` defines `Value(i)` from earlier nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formula {
    pub nodes: Vec<(DType, Expr)>,
    pub results: Vec<Value>,
}

/// How two tuples of partial results combine. Every reducer is associative (float sums up to rounding).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reducer {
    /// Adds each component.
    Sum,
    Max,
    Min,
    /// A float maximum in which NaN loses, and is the identity.
    MaxNumber,
    MinNumber,
    /// On (value, index) of one width: the first maximum, or the last NaN. A negative index marks "no data".
    ArgMax,
    ArgMin,
    /// As `ArgMax`, where every NaN has a negative index and loses.
    ArgMaxNumber,
    ArgMinNumber,
    /// Keeps the first tuple. For ops with at most one tap for each cell, which have no use for laws.
    Copy,
}

/// Some taps of a window op: the product, in row-major order, of the taps on each axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    pub sources: Vec<View>,
    pub taps: Vec<Taps>,
    /// From the sources' elements at a tap to the reducer's tuple. Its coordinates are the tap's, once folded.
    pub map: Formula,
    /// A promise that no tap's tuple stands for "no data", which saves a reducer with indices a test.
    pub is_full: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub view: View,
    /// From the reduced tuple, then the extras' elements, to the one element stored. Its coordinates are the target's.
    /// A second result is a check: an `i32` that makes the function fault unless all its bits are set.
    pub finish: Formula,
}

/// For each cell of `region`: reduce the terms' taps in order, then finish and store each output.
///
/// An op never reads a cell that it writes, except the very cell it is computing. Passes may compute a cell
/// twice, so then the second time must change nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub region: Region,
    pub reducer: Reducer,
    /// The tuple of a cell without taps: the reducer's identity (for a sum, either zero), or for `Copy` any value.
    pub empty: Vec<(DType, u64)>,
    pub terms: Vec<Term>,
    /// Tensors that the finishes read at the target's coordinates.
    pub extras: Vec<View>,
    pub outputs: Vec<Output>,
    /// Set once the op is a register block.
    pub lanes: Option<LaneAxes>,
}

/// How a register block uses vector lanes. It does not change what the block computes.
#[derive(Clone, Debug, PartialEq)]
pub struct LaneAxes {
    /// The axes whose cells, flattened, go into lanes.
    pub axes: Range<usize>,
    /// Taps along the lanes are loaded as whole source vectors and meet by shuffles, instead of taking a load each.
    pub is_shifted: bool,
    /// The block is halved on this axis, and each half has its own half of the lanes.
    pub twins: Option<usize>,
}

/// For each cell of `region` in row-major order, with `i` its element of `indices`: if `0 <= i < extent`, its element
/// of `values` goes to its address in `target` plus `i * step`. An `i` of -1 is skipped; any other is a fault.
#[derive(Clone, Debug, PartialEq)]
pub struct Scatter {
    pub region: Region,
    pub indices: View,
    pub values: View,
    /// Its stride is 0 on the axes that the index runs over.
    pub target: View,
    pub step: i64,
    pub extent: i64,
    /// Adds (`f32` or `f64`) instead of assigning.
    pub accumulate: bool,
}

impl Region {
    pub fn whole(size: Vec<i64>) -> Self {
        Self { origin: vec![0.into(); size.len()], size }
    }

    pub fn rank(&self) -> usize {
        self.size.len()
    }

    pub fn cells(&self) -> i64 {
        self.cells_on(0..self.rank())
    }

    /// The cells of just these axes.
    pub fn cells_on(&self, axes: Range<usize>) -> i64 {
        self.size[axes].iter().fold(1, |cells, size| cells.saturating_mul(*size))
    }
}

impl View {
    /// A row-major tensor that holds exactly `region`.
    pub fn dense(buffer: BufferId, region: &Region) -> Self {
        let mut strides = vec![1i64; region.rank()];
        for axis in (1..region.rank()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(region.size[axis]);
        }
        Self::starting_at(buffer, &region.origin, strides)
    }

    /// A tensor whose cell `origin` is the first element of its buffer.
    pub fn starting_at(buffer: BufferId, origin: &[Affine], strides: Vec<i64>) -> Self {
        let view = Self { buffer, offset: 0.into(), strides };
        Self { offset: -view.address(origin), ..view }
    }

    pub fn address(&self, cell: &[Affine]) -> Affine {
        cell.iter().zip(&self.strides).fold(self.offset.clone(), |sum, (at, stride)| sum + &(at.clone() * *stride))
    }
}

impl Span {
    /// Each target reads the source cell with its own coordinate.
    pub const SAME: Self = Self::slide(1, 1, 1, 0);

    pub const fn slide(kernel: i64, stride: i64, dilation: i64, before: i64) -> Self {
        Self { scale: stride, start: -before, end: (kernel - 1) * dilation + 1 - before, divisor: 1, step: dilation }
    }

    pub fn first(&self, target: &Affine) -> Affine {
        (target.clone() * self.scale + self.start).floor_div(self.divisor)
    }

    pub fn limit(&self, target: &Affine) -> Affine {
        (target.clone() * self.scale + self.end).floor_div(self.divisor)
    }

    /// No target has fewer taps than this, before any are clipped.
    pub fn fewest_taps(&self) -> i64 {
        if self.divisor == 1 { self.most_taps() } else { (self.end - self.start).div_euclid(self.divisor).max(0) }
    }

    /// No target has more taps than this.
    pub fn most_taps(&self) -> i64 {
        (self.end - self.start + self.divisor * self.step - 1).div_euclid(self.divisor * self.step).max(0)
    }
}

impl Fold {
    pub fn apply(self, at: &Affine, extent: i64) -> Affine {
        let mirrored = |period: i64, pivot: i64| at.modulo(period).least(-at.modulo(period) + pivot);
        match self {
            Self::Edge => at.clone().greatest(0.into()).least((extent - 1).into()),
            Self::Reflect if extent == 1 => 0.into(),
            Self::Reflect => mirrored(2 * extent - 2, 2 * extent - 2),
            Self::Symmetric => mirrored(2 * extent, 2 * extent - 1),
            Self::Wrap => at.modulo(extent),
        }
    }
}

impl Taps {
    pub fn clipped(span: Span, cells: Range<i64>) -> Self {
        Self { span, edge: Edge::Clip(cells) }
    }

    /// The numbers `j` for which tap `first + j * step` of a target exists. The range may be empty or reversed.
    pub fn numbers(&self, target: &Affine) -> Range<Affine> {
        let (first, limit, step) = (self.span.first(target), self.span.limit(target), self.span.step);
        let number = |at: Affine| (at - &first).ceil_div(step);
        match &self.edge {
            Edge::Clip(cells) => {
                number(cells.start.into()).greatest(0.into())..number(cells.end.into()).least(number(limit))
            }
            Edge::Inside | Edge::Fold(..) => 0.into()..number(limit),
        }
    }

    pub fn count(&self, target: &Affine) -> Affine {
        let numbers = self.numbers(target);
        (numbers.end - &numbers.start).greatest(0.into())
    }

    /// Whether clipping may leave one of the first `targets` without a tap.
    pub fn may_miss(&self, targets: i64) -> bool {
        // Between two windows that meet the data, only one that steps right over it misses it.
        let may_step_over =
            matches!(&self.edge, Edge::Clip(cells) if self.span.step > cells.end.saturating_sub(cells.start));
        may_step_over || [0, targets - 1].iter().any(|&target| self.count(&target.into()).constant == 0)
    }
}

impl Formula {
    /// Gives back its parameters.
    pub fn identity(dtypes: impl IntoIterator<Item = DType>) -> Self {
        let nodes: Vec<_> = dtypes.into_iter().enumerate().map(|(n, dtype)| (dtype, Expr::Param(n))).collect();
        Self { results: (0..nodes.len() as u32).map(Value).collect(), nodes }
    }

    /// Gives back its `n`th parameter.
    pub fn param(n: usize, dtype: DType) -> Self {
        Self { nodes: vec![(dtype, Expr::Param(n))], results: vec![Value(0)] }
    }

    pub fn push(&mut self, dtype: DType, expr: Expr) -> Value {
        self.nodes.push((dtype, expr));
        Value(self.nodes.len() as u32 - 1)
    }

    pub fn dtype_of(&self, value: Value) -> DType {
        self.nodes[value.0 as usize].0
    }

    /// Whether it gives another result for each target of a tap.
    pub fn names_target(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.1, Expr::Target(_)))
    }

    /// Without the nodes that no result needs.
    pub fn pruned(self) -> Self {
        let mut is_needed: Vec<_> = (0..self.nodes.len() as u32).map(|n| self.results.contains(&Value(n))).collect();
        for (n, (_, expr)) in self.nodes.iter().enumerate().rev() {
            expr.operands().iter().for_each(|operand| is_needed[operand.0 as usize] |= is_needed[n]);
        }
        let rename = |old: Value| Value(is_needed[..old.0 as usize].iter().filter(|&&needed| needed).count() as u32);
        let needed = self.nodes.into_iter().zip(&is_needed).filter(|(_, needed)| **needed);
        Self {
            nodes: needed.map(|((dtype, expr), _)| (dtype, expr.map_operands(rename))).collect(),
            results: self.results.into_iter().map(rename).collect(),
        }
    }
}

/// The reducer table: all that passes know about a reducer. A reducer has only the laws that name it.
impl Reducer {
    /// Reducing a tap twice, in place, changes nothing.
    pub fn is_idempotent(self) -> bool {
        matches!(self, Self::Max | Self::Min | Self::MaxNumber | Self::MinNumber | Self::Copy)
            || self.index_component().is_some()
    }

    /// Taps may be reduced in any order.
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Sum | Self::Max | Self::Min | Self::MaxNumber | Self::MinNumber)
    }

    /// The component that holds a winner's index, if there is one. Where indices rise with the taps, it says which of
    /// two tuples is the earlier.
    pub fn index_component(self) -> Option<usize> {
        matches!(self, Self::ArgMax | Self::ArgMin | Self::ArgMaxNumber | Self::ArgMinNumber).then_some(1)
    }

    /// The tuple that changes nothing, for components of these types. `Copy` has none, and gets zeros.
    pub fn identity(self, dtypes: &[DType]) -> Vec<(DType, u64)> {
        let component = |(n, &dtype): (usize, &DType)| match self {
            Self::Sum | Self::Copy => (dtype, 0),
            _ if Some(n) == self.index_component() => (dtype, dtype.encode_int(-1)),
            Self::Max | Self::ArgMax => (dtype, dtype.lowest()),
            Self::Min | Self::ArgMin => (dtype, dtype.highest()),
            _ => (dtype, dtype.encode_float(f64::NAN)),
        };
        dtypes.iter().enumerate().map(component).collect()
    }

    /// From an earlier tuple and then a later one to their combination. `earlier_has_data` promises that the earlier
    /// one reduces at least one tap, which saves a test.
    pub fn combine(self, dtypes: &[DType], earlier_has_data: bool) -> Formula {
        let mut f = Formula::identity(dtypes.iter().chain(dtypes).copied());
        let params = std::mem::take(&mut f.results);
        let (a, b) = params.split_at(dtypes.len());
        let largest = matches!(self, Self::Max | Self::MaxNumber | Self::ArgMax | Self::ArgMaxNumber);
        let (extreme, beats) = if largest { (Binary::Max, Compare::Above) } else { (Binary::Min, Compare::Below) };
        f.results = match self {
            Self::Copy => a.to_vec(),
            Self::Sum | Self::Max | Self::Min => {
                let op = if self == Self::Sum { Binary::Add } else { extreme };
                (0..dtypes.len()).map(|n| f.push(dtypes[n], Expr::Binary(op, a[n], b[n]))).collect()
            }
            Self::ArgMax | Self::ArgMin => {
                let mask = dtypes[1];
                let mut later = f.push(mask, Expr::Compare(beats, b[0], a[0]));
                if !earlier_has_data {
                    let vacant = f.push(mask, Expr::Unary(Unary::ShiftRightSigned(8 * mask.bytes() as u8 - 1), a[1]));
                    later = f.push(mask, Expr::Binary(Binary::Or, later, vacant));
                }
                let value = f.push(dtypes[0], Expr::Binary(extreme, b[0], a[0]));
                vec![value, f.push(mask, Expr::Select(later, b[1], a[1]))]
            }
            Self::MaxNumber | Self::MinNumber | Self::ArgMaxNumber | Self::ArgMinNumber => {
                let mask = dtypes[0].mask();
                let (high, low) = if largest { (b[0], a[0]) } else { (a[0], b[0]) };
                let wins = f.push(mask, Expr::Compare(Compare::Greater, high, low));
                let vacant = f.push(mask, Expr::Compare(Compare::Unordered, a[0], a[0]));
                let later = f.push(mask, Expr::Binary(Binary::Or, wins, vacant));
                (0..dtypes.len()).map(|n| f.push(dtypes[n], Expr::Select(later, b[n], a[n]))).collect()
            }
        };
        f
    }
}

impl Window {
    /// The types of the reducer's tuple.
    pub fn dtypes(&self) -> Vec<DType> {
        self.empty.iter().map(|component| component.0).collect()
    }

    /// Whether the result is the same however the taps are grouped. Only arithmetic on floats rounds.
    pub fn is_exact(&self) -> bool {
        self.reducer.is_idempotent() || !self.empty.iter().any(|component| component.0.is_float())
    }
}
