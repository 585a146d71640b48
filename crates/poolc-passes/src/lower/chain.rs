//! The chain of ops that replaces a pool op, and the tensors that pass along it.

use super::border;
use super::scalar::{Builder, Scalar, single};
use crate::Error;
use crate::partial::same_cells;
use poolc_ir::pool::{Axis, Pool};
use poolc_ir::{DType, Formula, Func, Machine, Op, Output, Reducer, Region, Span, Taps, Term, View, Window};
use std::cmp::Reverse;

const MAX_TENSOR_BYTES: i64 = 1 << 47;

pub struct Chain {
    pub func: Func,
    pub machine: Machine,
}

#[derive(Clone)]
pub struct Tensor {
    pub view: View,
    pub dtype: DType,
    pub shape: Vec<i64>,
}

/// The first half of a window op: what each cell reduces.
#[derive(Clone)]
pub struct Reduction {
    pub reducer: Reducer,
    pub empty: Vec<(DType, u64)>,
    terms: Vec<Term>,
}

impl Tensor {
    /// Its element, as a formula's `n`th parameter.
    pub fn param<'f>(&self, f: &'f Builder, n: usize) -> Scalar<'f> {
        f.param(n, self.dtype)
    }
}

impl Reduction {
    pub fn new(reducer: Reducer, sources: &[&Tensor], taps: Vec<Taps>, map: Formula) -> Self {
        Self::of_terms(reducer, sources, std::iter::once(taps), map)
    }

    /// With a term for each set of taps, unless that is empty.
    pub fn of_terms(
        reducer: Reducer,
        sources: &[&Tensor],
        taps: impl Iterator<Item = Vec<Taps>>,
        map: Formula,
    ) -> Self {
        let dtypes: Vec<_> = map.results.iter().map(|&result| map.dtype_of(result)).collect();
        let taps = taps.filter(|taps| taps.iter().all(|taps| taps.span.most_taps() > 0));
        let is_full = reducer.index_component().is_some();
        let terms = taps.map(|taps| Term { sources: views(sources), taps, map: map.clone(), is_full }).collect();
        Self { reducer, empty: reducer.identity(&dtypes), terms }
    }

    /// Over the windows of `pool`, whose border must not need a copy.
    pub fn of_windows(reducer: Reducer, sources: &[&Tensor], pool: &Pool, map: Formula) -> Self {
        let taps = |axis: &Axis| {
            border::folded(pool, axis, axis.span()).unwrap_or_else(|| clip(axis.span(), axis.extent, axis.outputs()))
        };
        Self::new(reducer, sources, pool.axes.iter().map(taps).collect(), map)
    }

    /// Each cell maps the cell of `source` with its own coordinates.
    pub fn of_cells(source: &Tensor, map: Formula) -> Self {
        Self::new(Reducer::Copy, &[source], same_cells(&source.shape), map)
    }

    /// The same, with other taps on one axis of every term.
    pub fn with_taps(&self, axis: usize, taps: Taps) -> Self {
        let mut changed = self.clone();
        changed.terms.iter_mut().for_each(|term| term.taps[axis] = taps.clone());
        changed
    }

    /// Goes on to reduce the taps of `later`.
    pub fn extend(&mut self, later: Self) {
        self.terms.extend(later.terms);
    }
}

impl Chain {
    /// A function like `func`, whose body is what `write` appends.
    pub fn build(
        func: &Func,
        machine: Machine,
        write: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<Func, Error> {
        let mut chain = Self { func: Func { body: vec![], ..func.clone() }, machine };
        write(&mut chain).map(|()| chain.func)
    }

    pub fn temporary(&mut self, dtype: DType, shape: Vec<i64>) -> Result<Tensor, Error> {
        let region = Region::whole(shape);
        if region.cells() > MAX_TENSOR_BYTES / dtype.bytes() as i64 {
            let shape = region.size;
            return Err(Error::Limit(format!("a padded tensor of shape {shape:?} is past the limit of 2^47 bytes")));
        }
        let view = View::dense(self.func.add_scratch(dtype, region.cells()), &region);
        Ok(Tensor { view, dtype, shape: region.size })
    }

    /// Appends a window op. Its outputs have one shape, and each comes with its finish.
    pub fn reduce(&mut self, reduction: Reduction, extras: &[&Tensor], outputs: Vec<(&Tensor, Formula)>) {
        let Reduction { reducer, empty, terms } = reduction;
        self.func.body.push(Op::Window(Box::new(Window {
            region: Region::whole(outputs[0].0.shape.clone()),
            reducer,
            empty,
            terms,
            extras: views(extras),
            outputs: outputs.into_iter().map(|(to, finish)| Output { view: to.view.clone(), finish }).collect(),
            lanes: None,
        })));
    }

    /// Appends a window op that stores its one component in `target`, converted to its type.
    pub fn reduce_into(&mut self, reduction: Reduction, target: &Tensor) {
        let finish = single(|f| f.param(0, reduction.empty[0].0).to(target.dtype));
        self.reduce(reduction, &[], vec![(target, finish)]);
    }

    /// Appends a window op that stores each component in a new tensor.
    pub fn components(&mut self, reduction: Reduction, shape: &[i64]) -> Result<Vec<Tensor>, Error> {
        let tensors = reduction.empty.iter().map(|component| self.temporary(component.0, shape.to_vec()));
        let tensors = tensors.collect::<Result<Vec<_>, _>>()?;
        let outputs = tensors.iter().enumerate().map(|(n, tensor)| (tensor, Formula::param(n, tensor.dtype)));
        self.reduce(reduction, &[], outputs.collect());
        Ok(tensors)
    }

    /// The same, and gives a sum that reads those cell for cell.
    pub fn stored(&mut self, reduction: Reduction, shape: &[i64]) -> Result<Reduction, Error> {
        let tensors = self.components(reduction, shape)?;
        let map = Formula::identity(tensors.iter().map(|tensor| tensor.dtype));
        Ok(Reduction::new(Reducer::Sum, &Vec::from_iter(&tensors), same_cells(shape), map))
    }

    /// Stores each cell of `source` in `target`, converted to its type.
    pub fn copy(&mut self, source: &Tensor, target: &Tensor) {
        self.reduce_into(Reduction::of_cells(source, Formula::param(0, source.dtype)), target);
    }

    /// The tensor, or a copy if it has another type.
    pub fn converted(&mut self, tensor: &Tensor, dtype: DType) -> Result<Tensor, Error> {
        if tensor.dtype == dtype { Ok(tensor.clone()) } else { self.copied(tensor, dtype) }
    }

    /// The tensor, or a copy if it is transposed. A block is chosen for what it taps, and would read such an extra
    /// one cell at a time.
    pub fn untransposed(&mut self, tensor: &Tensor) -> Result<Tensor, Error> {
        let is_in_order = tensor.view.strides.iter().is_sorted_by_key(|stride| Reverse(stride.unsigned_abs()));
        if is_in_order { Ok(tensor.clone()) } else { self.copied(tensor, tensor.dtype) }
    }

    fn copied(&mut self, tensor: &Tensor, dtype: DType) -> Result<Tensor, Error> {
        let copy = self.temporary(dtype, tensor.shape.clone())?;
        self.copy(tensor, &copy);
        Ok(copy)
    }

    /// Has the function take an argument of `i64` as pairs of `i32`, which fill twice the lanes. Gives the low halves and
    /// the high ones. All targets are little-endian.
    pub fn halves(&mut self, tensor: &Tensor) -> [Tensor; 2] {
        let (View { buffer, offset, strides }, dtype) = (&tensor.view, DType::I32);
        let argument = &mut self.func.buffers[buffer.0 as usize];
        (argument.dtype, argument.len) = (dtype, 2 * argument.len);
        [0, 1].map(|half| {
            let strides = strides.iter().map(|stride| stride.wrapping_mul(2)).collect();
            let view = View { buffer: *buffer, offset: offset.clone() * 2 + half, strides };
            Tensor { view, dtype, shape: tensor.shape.clone() }
        })
    }

    pub fn fill_with_zeros(&mut self, target: &Tensor) {
        let nothing = Reduction::of_terms(Reducer::Copy, &[], std::iter::empty(), Formula::param(0, target.dtype));
        self.reduce_into(nothing, target);
    }
}

/// The taps of `targets` cells within a source of that extent. A slide loses the taps that exist for no target.
pub fn clip(span: Span, extent: i64, targets: i64) -> Taps {
    if span.divisor > 1 {
        return Taps::clipped(span, 0..extent);
    }
    let first = Taps::clipped(span, 0..extent).numbers(&(targets - 1).into()).start.constant;
    let limit = Taps::clipped(span, 0..extent).numbers(&0.into()).end.constant;
    let kernel = if extent == 0 { 0 } else { (limit - first).max(0) };
    let dilation = if kernel > 1 { span.step } else { 1 };
    Taps::clipped(Span::slide(kernel, span.scale, dilation, -span.start - first * span.step), 0..extent)
}

fn views(tensors: &[&Tensor]) -> Vec<View> {
    tensors.iter().map(|tensor| tensor.view.clone()).collect()
}
