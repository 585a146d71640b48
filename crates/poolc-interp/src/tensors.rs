//! Runs the ops that take whole tensors, cell by cell: pool ops, window ops and scatters.

use crate::loops::{Interpreter, arithmetic};
use crate::memory::{Lane, allocate};
use crate::{Error, oracle};
use poolc_ir::pool::PoolOp;
use poolc_ir::window::Edge;
use poolc_ir::{Affine, Binary, DType, Expr, Formula, Region, Scatter, Taps, Value, Var, View, Window};
use std::ops::Range;

/// A formula whose positions and counts have become expressions of a cell, in which `Var(n)` is coordinate `n`.
struct Program<'a> {
    formula: &'a Formula,
    indices: Vec<Affine>,
    values: Vec<Lane>,
}

/// One axis of a term, as expressions of a single coordinate.
struct Reach {
    first: Affine,
    numbers: Range<Affine>,
    step: i64,
    fold: Affine,
}

impl Interpreter<'_> {
    pub fn pool(&mut self, op: &PoolOp) -> Result<(), Error> {
        let operands = op.pool.operands(op.direction);
        // The oracle allocates without asking, so room for all that it will make is set aside first, and then given up.
        let (mut inputs, mut room) = (vec![], vec![allocate("border", oracle::border_words(&op.pool))?]);
        for (operand, view) in operands.iter().zip(&op.views) {
            let region = Region::whole(operand.shape.clone());
            let mut elements = allocate(operand.name, region.cells())?;
            if operand.is_output {
                room.push(elements);
                continue;
            }
            elements.clear();
            for_each_cell(&self.ranges(&region), &mut vec![], |cell| {
                self.memory.read_bits(view.buffer, self.address(view, cell)).map(|bits| elements.push(bits))
            })?;
            inputs.push(elements);
        }
        drop(room);
        let outputs = oracle::run(&op.pool, op.direction, &inputs).map_err(|_| Error::BadIndex)?;
        for ((operand, view), elements) in operands.into_iter().zip(&op.views).skip(inputs.len()).zip(outputs) {
            let mut elements = elements.into_iter();
            for_each_cell(&self.ranges(&Region::whole(operand.shape)), &mut vec![], |cell| {
                let address = self.address(view, cell);
                elements.next().map_or(Ok(()), |bits| self.memory.write(view.buffer, address, Ok(bits)))
            })?;
        }
        Ok(())
    }

    pub fn scatter(&mut self, op: &Scatter) -> Result<(), Error> {
        for_each_cell(&self.ranges(&op.region), &mut vec![], |cell| {
            let bits = self.memory.read_bits(op.indices.buffer, self.address(&op.indices, cell))?;
            let index = match self.func.buffer(op.indices.buffer).dtype.decode_int(bits) {
                -1 => return Ok(()),
                index if (0..op.extent).contains(&index) => index,
                _ => return Err(Error::BadIndex),
            };
            let address = self.address(&op.target, cell).wrapping_add(index.wrapping_mul(op.step));
            let mut lane = self.read(&op.values, cell)?;
            if op.accumulate {
                let (dtype, old) =
                    (self.func.buffer(op.target.buffer).dtype, self.memory.read(op.target.buffer, address)?);
                lane = old.and_then(|old| Ok(Binary::Add.apply(dtype, old, lane?)));
            }
            self.memory.write(op.target.buffer, address, lane)
        })
    }

    pub fn window(&mut self, window: &Window) -> Result<(), Error> {
        let combine = window.reducer.combine(&window.dtypes(), false);
        let mut combine = Program::new(&combine);
        let reaches = |taps: &[Taps]| taps.iter().map(Reach::new).collect::<Vec<_>>();
        let mut terms: Vec<_> = window.terms.iter().map(|t| (t, reaches(&t.taps), Program::new(&t.map))).collect();
        let mut finishes: Vec<_> = window.outputs.iter().map(|output| Program::new(&output.finish)).collect();
        let (mut numbers, mut firsts, mut number, mut tap) = (vec![], vec![], vec![], vec![]);
        // Partial tuples, oldest first, then the parameters of the formula that is about to run.
        let mut stack: Vec<Lane> = vec![];
        let width = window.empty.len();
        for_each_cell(&self.ranges(&window.region), &mut vec![], |cell| {
            stack.clear();
            let mut count = 0u64;
            for (term, reaches, map) in &mut terms {
                let axes = || reaches.iter().zip(cell);
                refill(&mut firsts, axes().map(|(axis, &o)| at(&axis.first, o)));
                refill(&mut numbers, axes().map(|(axis, &o)| at(&axis.numbers.start, o)..at(&axis.numbers.end, o)));
                for_each_cell(&numbers, &mut number, |number| {
                    let axes = reaches.iter().zip(&firsts).zip(number);
                    refill(&mut tap, axes.map(|((axis, first), j)| axis.tap(*first, *j)));
                    term.sources.iter().try_for_each(|view| self.read(view, &tap).map(|lane| stack.push(lane)))?;
                    map.apply(self, [&tap, cell], &mut stack, term.sources.len());
                    // Sums merge as the digits of a counter carry, which is pairwise. The rest merge in turn.
                    let merges =
                        if window.reducer.is_idempotent() { (count > 0).into() } else { count.trailing_ones() };
                    (0..merges).for_each(|_| combine.apply(self, [&[]; 2], &mut stack, 2 * width));
                    count += 1;
                    Ok(())
                })?;
            }
            if count == 0 {
                stack.extend(window.empty.iter().map(|component| Ok(component.1)));
            }
            while stack.len() > width {
                combine.apply(self, [&[]; 2], &mut stack, 2 * width);
            }
            window.extras.iter().try_for_each(|view| self.read(view, cell).map(|lane| stack.push(lane)))?;
            window.outputs.iter().zip(&mut finishes).try_for_each(|(output, finish)| {
                finish.evaluate(self, [cell; 2], &stack);
                let address = self.address(&output.view, cell);
                let mut results = finish.results();
                results.next().map_or(Ok(()), |lane| self.memory.write(output.view.buffer, address, lane))?;
                let passes = results.all(|check| check.is_ok_and(|mask| mask == DType::I32.ones()));
                if passes { Ok(()) } else { Err(Error::BadIndex) }
            })
        })
    }

    fn ranges(&self, region: &Region) -> Vec<Range<i64>> {
        let starts = region.origin.iter().map(|origin| self.index(origin));
        starts.zip(&region.size).map(|(start, size)| start..start.saturating_add(*size)).collect()
    }

    fn address(&self, view: &View, cell: &[i64]) -> i64 {
        let steps = cell.iter().zip(&view.strides).map(|(at, stride)| at.wrapping_mul(*stride));
        steps.fold(self.index(&view.offset), i64::wrapping_add)
    }

    fn read(&self, view: &View, cell: &[i64]) -> Result<Lane, Error> {
        self.memory.read(view.buffer, self.address(view, cell))
    }
}

impl<'a> Program<'a> {
    fn new(formula: &'a Formula) -> Self {
        let indices = formula.nodes.iter().map(|(_, expr)| match expr {
            Expr::Position(weights) | Expr::Target(weights) => {
                (0..).zip(weights).fold(0.into(), |sum: Affine, (n, weight)| sum + &(Affine::from(Var(n)) * *weight))
            }
            Expr::Count(axis, taps) => taps.count(&Var(*axis as u32).into()),
            _ => Affine::default(),
        });
        Self { formula, indices: indices.collect(), values: vec![] }
    }

    fn evaluate(&mut self, interpreter: &Interpreter, [cell, target]: [&[i64]; 2], params: &[Lane]) {
        self.values.clear();
        for ((dtype, expr), index) in self.formula.nodes.iter().zip(&self.indices) {
            self.values.push(match expr {
                Expr::Param(n) => params[*n],
                Expr::Const(bits) => Ok(bits[0]),
                Expr::Index(index) => Ok(dtype.encode_int(interpreter.index(index))),
                Expr::Position(_) | Expr::Count(..) => Ok(dtype.encode_int(index.evaluate(&|n| cell[n.0 as usize]))),
                Expr::Target(_) => Ok(dtype.encode_int(index.evaluate(&|n| target[n.0 as usize]))),
                _ => arithmetic(expr, *dtype, |of| self.formula.dtype_of(of), |of| self.values[of.0 as usize]),
            });
        }
    }

    fn results(&self) -> impl Iterator<Item = Lane> {
        self.formula.results.iter().map(|&Value(n)| self.values[n as usize])
    }

    /// Replaces the top `arity` lanes of `stack` by the results for them.
    fn apply(&mut self, interpreter: &Interpreter, cells: [&[i64]; 2], stack: &mut Vec<Lane>, arity: usize) {
        let kept = stack.len() - arity;
        self.evaluate(interpreter, cells, &stack[kept..]);
        stack.truncate(kept);
        stack.extend(self.results());
    }
}

impl Reach {
    fn new(taps: &Taps) -> Self {
        let coordinate = Affine::from(Var(0));
        let fold = match taps.edge {
            Edge::Fold(fold, extent) => fold.apply(&coordinate, extent),
            Edge::Inside | Edge::Clip(_) => coordinate.clone(),
        };
        Self { first: taps.span.first(&coordinate), numbers: taps.numbers(&coordinate), step: taps.span.step, fold }
    }

    fn tap(&self, first: i64, number: i64) -> i64 {
        at(&self.fold, first.wrapping_add(number.wrapping_mul(self.step)))
    }
}

fn at(expression: &Affine, coordinate: i64) -> i64 {
    expression.evaluate(&|_| coordinate)
}

fn refill<T>(items: &mut Vec<T>, with: impl Iterator<Item = T>) {
    items.clear();
    items.extend(with);
}

/// Visits a box in row-major order. `cell` is working space.
fn for_each_cell(
    ranges: &[Range<i64>],
    cell: &mut Vec<i64>,
    mut visit: impl FnMut(&[i64]) -> Result<(), Error>,
) -> Result<(), Error> {
    if ranges.iter().any(Range::is_empty) {
        return Ok(());
    }
    refill(cell, ranges.iter().map(|range| range.start));
    loop {
        visit(cell)?;
        let Some(axis) = cell.iter().zip(ranges).rposition(|(at, range)| at + 1 < range.end) else { return Ok(()) };
        cell[axis] += 1;
        cell.iter_mut().zip(ranges).skip(axis + 1).for_each(|(at, range)| *at = range.start);
    }
}
