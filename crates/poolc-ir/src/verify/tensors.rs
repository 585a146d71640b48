//! Checks the ops that take whole tensors: pool ops, window ops and scatters.
//!
//! Each is treated as the loop nest that it stands for, with spare variables for its coordinates and tap numbers.

use super::types::{check_expr, check_type};
use super::{Checked, Fault, MAX_BUFFER_BYTES, Verifier, ensure};
use crate::pool::{Axis, Border, Direction, Divisor, Geometry, Pool, PoolOp, Reduce};
use crate::window::Edge;
use crate::{
    Affine, DType, Expr, Formula, Interval, Reducer, Region, Scatter, Span, Taps, Term, Type, Value, Var, View, Window,
};

const MAX_POOL_RANK: usize = 12;
/// Passes may split axes.
const MAX_RANK: usize = 32;
pub const SPARE_VARS: usize = 2 * MAX_RANK;
/// A limit on the numbers of a geometry, low enough that sums of a few cannot overflow.
const MAX_REACH: u64 = 1 << 59;

const ONE_CELL: Interval = Interval { min: 0, max: 0 };

impl Verifier<'_> {
    pub(super) fn pool(&mut self, op: &PoolOp) -> Checked {
        check_pool(&op.pool, op.direction)?;
        let operands = op.pool.operands(op.direction);
        ensure!(operands.len() == op.views.len(), "this op takes {} tensors, not {}", operands.len(), op.views.len());
        operands.into_iter().zip(&op.views).try_for_each(|(operand, view)| {
            let (name, region) = (operand.name, Region::whole(operand.shape));
            let bytes = region.cells().saturating_mul(operand.dtype.bytes() as i64);
            ensure!(bytes <= MAX_BUFFER_BYTES, "{name} is over the limit of 2^47 bytes");
            if operand.is_output {
                self.writable(view.buffer)?;
            }
            self.scoped(|this| {
                let cell = this.enter(&region)?;
                let (found, expected) = (this.view(view, &cell, ONE_CELL)?, operand.dtype.storage());
                ensure!(found == expected, "{name} is {expected}, but its buffer holds {found}");
                Ok(())
            })
        })
    }

    pub(super) fn scatter(&mut self, op: &Scatter) -> Checked {
        if op.region.rank() > 0 {
            self.share_rank(&op.region)?;
        }
        let cell = self.enter(&op.region)?;
        let (indices, values) = (self.view(&op.indices, &cell, ONE_CELL)?, self.view(&op.values, &cell, ONE_CELL)?);
        ensure!(matches!(indices, DType::I32 | DType::I64), "indices are i32 or i64, not {indices}");
        ensure!(!op.accumulate || matches!(values, DType::F32 | DType::F64), "a scatter cannot add {values}");
        ensure!(op.extent >= 0, "a scatter has an extent of {}", op.extent);
        self.writable(op.target.buffer)?;
        self.scoped(|this| {
            // As a loop, so that an extent of 0 counts as reaching nothing.
            this.spare_loop(MAX_RANK, &0.into(), &op.extent.into())?;
            let last = i128::from((op.extent - 1).max(0)) * i128::from(op.step);
            let target = this.view(&op.target, &cell, Interval { min: last.min(0), max: last.max(0) })?;
            ensure!(target == values, "a scatter cannot put {values} in {target}");
            Ok(())
        })
    }

    pub(super) fn window(&mut self, window: &Window) -> Checked {
        self.share_rank(&window.region)?;
        let (cell, tuple) = (self.enter(&window.region)?, window.dtypes());
        if let Some(crate::LaneAxes { axes, twins, .. }) = &window.lanes {
            ensure!(twins.is_none_or(|axis| axis < cell.len()), "twins need an axis of the region");
            ensure!(axes.start <= axes.end && axes.end <= cell.len(), "lanes {axes:?} are not axes of the region");
        }
        self.reducer(window, &tuple)?;
        window.terms.iter().try_for_each(|term| self.scoped(|this| this.term(term, &cell, &tuple)))?;
        let extras = window.extras.iter().map(|view| self.view(view, &cell, ONE_CELL));
        let params = tuple.into_iter().map(Ok).chain(extras).collect::<Checked<Vec<_>>>()?;
        ensure!(!window.outputs.is_empty(), "a window op has no output");
        window.outputs.iter().try_for_each(|output| {
            self.writable(output.view.buffer)?;
            let dtype = self.view(&output.view, &cell, ONE_CELL)?;
            ensure!(!output.finish.names_target(), "a finish has only the target's position");
            let check = (output.finish.results.len() > 1).then_some(DType::I32);
            self.formula(&output.finish, &params, &Vec::from_iter([dtype].into_iter().chain(check)), &cell)
        })
    }

    fn reducer(&mut self, window: &Window, tuple: &[DType]) -> Checked {
        let reducer = window.reducer;
        for &(dtype, bits) in &window.empty {
            check_type(Type::new(dtype, 1))?;
            ensure!(bits <= dtype.ones(), "the empty tuple has more bits than {dtype}");
        }
        let fits = match reducer {
            Reducer::Sum | Reducer::Copy => true,
            _ => tuple.len() == if reducer.is_commutative() { 1 } else { 2 },
        };
        let takes = fits && self.formula(&reducer.combine(tuple, false), &tuple.repeat(2), tuple, &[]).is_ok();
        ensure!(takes, "{reducer:?} cannot reduce {}", names(tuple));
        // A sum of floats may start from either zero.
        let unsigned = |&(dtype, bits): &(DType, u64)| match reducer == Reducer::Sum && dtype.is_float() {
            true => (dtype, bits & dtype.ones() >> 1),
            false => (dtype, bits),
        };
        let is_identity = window.empty.iter().map(unsigned).eq(reducer.identity(tuple));
        ensure!(is_identity || reducer == Reducer::Copy, "the empty tuple of {reducer:?} must be its identity");
        Ok(())
    }

    fn term(&mut self, term: &Term, cell: &[Affine], tuple: &[DType]) -> Checked {
        ensure!(term.taps.len() == cell.len(), "a term has taps for {} axes of {}", term.taps.len(), cell.len());
        let tap = term.taps.iter().zip(cell).enumerate().map(|(axis, (taps, target))| {
            self.taps(taps, target)?;
            let numbers = taps.numbers(target);
            let number = self.spare_loop(MAX_RANK + axis, &numbers.start, &numbers.end)?;
            let at = taps.span.first(target) + &(number * taps.span.step);
            Ok(if let Edge::Fold(fold, extent) = taps.edge { fold.apply(&at, extent) } else { at })
        });
        let tap = tap.collect::<Checked<Vec<_>>>()?;
        let has_one_tap = term.taps.iter().all(|taps| taps.span.most_taps() <= 1);
        ensure!(has_one_tap || !term.map.names_target(), "only a term with one tap may name its target");
        let sources = term.sources.iter().map(|view| self.view(view, &tap, ONE_CELL)).collect::<Checked<Vec<_>>>()?;
        self.formula(&term.map, &sources, tuple, &tap)
    }

    fn taps(&mut self, taps: &Taps, target: &Affine) -> Checked {
        let Span { scale, start, end, divisor, step } = taps.span;
        ensure!(scale > 0 && divisor > 0 && step > 0, "taps `{taps}` need a positive scale, divisor and step");
        ensure!(start <= end, "taps `{taps}` end before they start");
        ensure!(step == 1 || divisor == 1, "taps `{taps}` have both a step and a divisor");
        let ends = match taps.edge {
            Edge::Inside => [0, 0],
            Edge::Clip(ref cells) => [cells.start, cells.end],
            Edge::Fold(_, extent) => [0, extent],
        };
        let is_small = [scale, start, end, divisor, step].iter().chain(&ends).all(|n| n.unsigned_abs() <= MAX_REACH);
        ensure!(is_small, "taps `{taps}` are over the limit of 2^59");
        if let Edge::Fold(_, extent) = taps.edge {
            ensure!(extent > 0 && divisor == 1, "taps `{taps}` must slide, and fold into some cells");
        }
        self.index(&taps.count(target))
    }

    fn formula(&mut self, formula: &Formula, params: &[DType], results: &[DType], cell: &[Affine]) -> Checked {
        let type_among = |count: usize, Value(n)| match formula.nodes[..count].get(n as usize) {
            Some(node) => Ok(Type::new(node.0, 1)),
            None => Err(Fault("a formula uses a value before its definition".into())),
        };
        for (n, (dtype, expr)) in formula.nodes.iter().enumerate() {
            check_type(Type::new(*dtype, 1))?;
            check_expr(expr, Type::new(*dtype, 1), |operand| type_among(n, operand))?;
            match expr {
                Expr::Param(n) => {
                    ensure!(params.get(*n) == Some(dtype), "parameter {n} of {} is not {dtype}", names(params));
                }
                Expr::Position(weights) | Expr::Target(weights) => {
                    ensure!(
                        weights.len() == cell.len(),
                        "a position has {} weights for {} axes",
                        weights.len(),
                        cell.len()
                    );
                }
                Expr::Count(axis, taps) => {
                    ensure!(*axis < cell.len(), "a count is on axis {axis} of {}", cell.len());
                    self.taps(taps, &cell[*axis])?;
                }
                Expr::Index(index) => self.outer_index(index)?,
                Expr::Load(_) | Expr::Shuffle(..) | Expr::Part(..) => {
                    return Err(Fault("a formula holds only scalar arithmetic".into()));
                }
                _ => {}
            }
        }
        let found = formula.results.iter().map(|value| Ok(type_among(formula.nodes.len(), *value)?.dtype));
        let found = found.collect::<Checked<Vec<_>>>()?;
        ensure!(found == results, "a formula yields {}, but must yield {}", names(&found), names(results));
        Ok(())
    }

    fn share_rank(&mut self, region: &Region) -> Checked {
        let rank = *self.rank.get_or_insert(region.rank());
        ensure!(rank == region.rank(), "this op has rank {}, but an earlier one has rank {rank}", region.rank());
        Ok(())
    }

    /// Gives coordinates that range over `region`.
    fn enter(&mut self, region: &Region) -> Checked<Vec<Affine>> {
        let rank = region.rank();
        ensure!(rank <= MAX_RANK, "a region of rank {rank} is over the limit of {MAX_RANK}");
        ensure!(region.origin.len() == rank, "a region of rank {rank} has {} origins", region.origin.len());
        let axes = region.origin.iter().zip(&region.size).enumerate().map(|(axis, (origin, &size))| {
            ensure!(size >= 0 && origin.constant.checked_add(size).is_some(), "a region cannot have a size of {size}");
            self.outer_index(origin)?;
            self.spare_loop(axis, origin, &(origin.clone() + size))
        });
        axes.collect()
    }

    fn spare_loop(&mut self, n: usize, start: &Affine, end: &Affine) -> Checked<Affine> {
        let var = Var(self.func.var_count + n as u32);
        self.prover.enter_loop(var, start, end)?;
        Ok(var.into())
    }

    /// Checks an index that an op holds, which must not use the spare variables.
    fn outer_index(&mut self, index: &Affine) -> Checked {
        let mut is_declared = true;
        index.for_each_var(&mut |var| is_declared &= var.0 < self.func.var_count);
        ensure!(is_declared, "a variable is undeclared");
        self.index(index)
    }

    /// Proves `footprint` in bounds around a view's `cell`, and gives the type of its elements.
    fn view(&mut self, view: &View, cell: &[Affine], footprint: Interval) -> Checked<DType> {
        let (buffer, rank) = (self.buffer(view.buffer)?, view.strides.len());
        ensure!(rank == cell.len(), "a view of %{} has {rank} strides for {} axes", buffer.name, cell.len());
        self.outer_index(&view.offset)?;
        self.prove_inside(buffer, &view.address(cell), footprint).map(|_| buffer.dtype)
    }
}

fn check_pool(pool: &Pool, direction: Direction) -> Checked {
    let (dtype, rank) = (pool.dtype, pool.axes.len());
    ensure!(rank <= MAX_POOL_RANK, "rank {rank} is over the limit of {MAX_POOL_RANK}");
    pool.axes.iter().try_for_each(check_axis)?;
    let is_extreme = matches!(pool.reduce, Reduce::Extreme { .. });
    let is_float_gradient = dtype.is_float() || matches!(direction, Direction::Forward | Direction::Unpool);
    ensure!(is_float_gradient, "{dtype} has no gradient");
    if let Some(space) = &pool.indices {
        ensure!(is_extreme, "only a maximum or minimum has indices");
        ensure!(space.weights.len() == rank, "indices have {} weights for {rank} axes", space.weights.len());
        let reach =
            |(weight, axis): (&i64, &Axis)| weight.unsigned_abs().saturating_mul((axis.extent - 1).max(0) as u64);
        let highest = space.weights.iter().zip(&pool.axes).map(reach).fold(0, u64::saturating_add);
        let fits = highest <= MAX_REACH || pool.input_shape().contains(&0);
        ensure!(fits && space.weights.iter().all(|weight| *weight >= 0), "indices must lie from 0 to 2^59");
    }
    match pool.border {
        Border::Constant(bits) => {
            ensure!(bits <= dtype.ones(), "the border has more bits than {dtype}");
        }
        Border::Fold(_) if !pool.output_shape().contains(&0) => {
            ensure!(!pool.input_shape().contains(&0), "a border cannot copy from an empty axis");
        }
        _ => {}
    }
    match pool.reduce {
        Reduce::Extreme { empty, .. } => {
            ensure!(empty <= dtype.ones(), "an empty window has more bits than {dtype}");
        }
        Reduce::Mean { divisor, scale, .. } if !dtype.is_float() => {
            let is_whole = !matches!(divisor, Divisor::Constant(divisor) if divisor.fract() != 0.0);
            ensure!(scale == 1.0 && is_whole, "a mean of {dtype} needs a scale of 1 and a whole divisor");
        }
        Reduce::Lp { p, .. } => {
            ensure!(dtype.is_float() && p.is_finite() && p != 0.0, "there is no Lp of {dtype} with p = {p}");
        }
        Reduce::Mean { .. } | Reduce::Sum => {}
    }
    Ok(())
}

fn check_axis(axis: &Axis) -> Checked {
    let sizes = [axis.extent, axis.outputs()];
    ensure!(
        sizes.iter().all(|size| (0..=MAX_REACH as i64).contains(size)),
        "an axis cannot go from {} to {} cells",
        sizes[0],
        sizes[1]
    );
    if let Some(Geometry::Slide { kernel, stride, dilation, before, after, outputs }) = axis.window {
        ensure!(kernel > 0 && stride > 0 && dilation > 0, "a kernel, stride and dilation must be positive");
        let reaches = [kernel.saturating_mul(dilation), outputs.max(1).saturating_mul(stride), before, after];
        ensure!(reaches.iter().all(|reach| reach.unsigned_abs() <= MAX_REACH), "windows reach past the limit of 2^59");
    }
    Ok(())
}

fn names(dtypes: &[DType]) -> String {
    format!("({})", dtypes.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", "))
}
