//! Which cells each window holds.

use poolc_ir::pool::{Axis, Border, Geometry, Pool};
use poolc_ir::window::Fold;

/// What a window meets, on one axis or on all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tap {
    /// The input cell at this row-major offset.
    Cell(usize),
    /// This many cells of a constant border. They come as one tap, so that a huge border costs nothing.
    Fill(i128),
}

/// The window of one output cell.
pub struct Window<'a> {
    pool: &'a Pool,
    /// Of the input, in elements.
    strides: Vec<usize>,
    /// The output cell.
    at: Vec<i64>,
    /// The taps of each pooled axis, in order.
    taps: Vec<Vec<Tap>>,
    /// How many cells of each pooled axis lie in the data or its padding.
    padded: Vec<i128>,
    pooled: Vec<usize>,
}

/// The number of cells in a tensor.
pub fn cells(shape: &[i64]) -> usize {
    shape.iter().product::<i64>() as usize
}

/// How many `u64`s of memory a window's taps take. Only with a border that copies cells can they outnumber the data.
/// A constant border takes none, unless its cells are too many to count.
pub fn border_words(pool: &Pool) -> i64 {
    let mut kernels = pool.axes.iter().filter_map(|axis| match axis.window {
        Some(Geometry::Slide { kernel, outputs: 1.., .. }) => Some(kernel),
        _ => None,
    });
    match pool.border {
        Border::Ignore => 0,
        Border::Constant(_) => {
            kernels.try_fold(1, |cells, n| i128::checked_mul(cells, n.into())).map_or(i64::MAX, |_| 0)
        }
        Border::Fold(_) => kernels.fold(0, i64::saturating_add).saturating_mul(size_of::<Tap>() as i64 / 8),
    }
}

/// Visits every output cell in row-major order, with its position in that order.
pub fn for_each_window(pool: &Pool, mut visit: impl FnMut(usize, &Window)) {
    let (shape, outputs) = (pool.input_shape(), pool.output_shape());
    let pooled: Vec<_> = (0..shape.len()).filter(|&axis| pool.axes[axis].window.is_some()).collect();
    let mut window = Window {
        pool,
        strides: (0..shape.len())
            .map(|axis| shape[axis + 1..].iter().map(|&extent| extent.max(1) as usize).product())
            .collect(),
        at: vec![0; shape.len()],
        taps: vec![vec![]; pooled.len()],
        padded: vec![0; pooled.len()],
        pooled,
    };
    let mut outermost_moved = 0;
    for position in 0..cells(&outputs) {
        for n in 0..window.pooled.len() {
            if window.pooled[n] >= outermost_moved {
                window.list_taps(n);
            }
        }
        visit(position, &window);
        for axis in (0..shape.len()).rev() {
            outermost_moved = axis;
            window.at[axis] += 1;
            if window.at[axis] < outputs[axis] {
                break;
            }
            window.at[axis] = 0;
        }
    }
}

impl Window<'_> {
    /// Visits the taps in row-major order.
    pub fn for_each_tap(&self, mut visit: impl FnMut(Tap)) {
        walk(&self.taps, Tap::Cell(self.origin()), &mut visit);
    }

    /// On each axis, how many of its cells lie in the data or its padding, rather than in the overhang.
    /// Their product may not fit an integer.
    pub fn padded_cells(&self) -> impl Iterator<Item = i128> {
        self.padded.iter().copied()
    }

    /// The cell of this window's plane whose pooled coordinates are all 0.
    pub fn origin(&self) -> usize {
        self.unpooled().map(|axis| self.at[axis] as usize * self.strides[axis]).sum()
    }

    /// The index of an input cell.
    pub fn index_of(&self, cell: usize, weights: &[i64]) -> i64 {
        let coordinate = |axis: usize| (cell / self.strides[axis]) as i64 % self.pool.axes[axis].extent.max(1);
        (0..weights.len()).map(|axis| weights[axis] * coordinate(axis)).sum()
    }

    /// The cell of this window's plane that has this index, if there is one.
    pub fn cell_of(&self, index: i64, weights: &[i64]) -> Option<usize> {
        // Weights are the place values of a mixed radix, so each coordinate is one digit.
        let digit = |axis: usize| index.checked_div(weights[axis])?.checked_rem(self.pool.axes[axis].extent);
        let offset = |&axis: &usize| digit(axis).unwrap_or(0).max(0) as usize * self.strides[axis];
        let cell = self.origin() + self.pooled.iter().map(offset).sum::<usize>();
        let has_cells = self.pool.axes.iter().all(|axis| axis.extent > 0);
        (has_cells && self.index_of(cell, weights) == index).then_some(cell)
    }

    fn unpooled(&self) -> impl Iterator<Item = usize> {
        (0..self.at.len()).filter(|&axis| self.pool.axes[axis].window.is_none())
    }

    /// Lists the taps of the `n`th pooled axis.
    fn list_taps(&mut self, n: usize) {
        let axis = self.pooled[n];
        let Axis { extent, window } = self.pool.axes[axis];
        let (extent, output) = (i128::from(extent), i128::from(self.at[axis]));
        let (first, count, step, after) = match window.expect("the axis is pooled") {
            Geometry::Slide { kernel, stride, dilation, before, after, .. } => {
                (output * i128::from(stride) - i128::from(before), kernel.into(), dilation.into(), after.into())
            }
            Geometry::Adapt { outputs } => {
                let first = output * extent / i128::from(outputs);
                (first, div_ceil((output + 1) * extent, outputs.into()) - first, 1, 0)
            }
        };
        // Taps `..data` are padding, `data..tail` data, `tail..overhang` padding again, and the rest hold nothing.
        let taps_below = |limit: i128| div_ceil(limit - first, step).clamp(0, count);
        let (data, tail, overhang) = (taps_below(0), taps_below(extent), taps_below(extent + after));
        let (taps, stride) = (&mut self.taps[n], self.strides[axis]);
        let cell = |coordinate: i128| Tap::Cell(coordinate as usize * stride);
        let inside = (data..tail).map(|tap| cell(first + tap * step));
        let fill = |count: i128| (count > 0).then_some(Tap::Fill(count));
        taps.clear();
        match self.pool.border {
            Border::Constant(_) => taps.extend(fill(data).into_iter().chain(inside).chain(fill(overhang - tail))),
            Border::Fold(fold) if extent > 0 => {
                taps.extend((0..overhang).map(|tap| cell(fold_back(fold, first + tap * step, extent))));
            }
            _ => taps.extend(inside),
        }
        self.padded[n] = overhang;
    }
}

/// Visits the product of the axes' taps, each joined to `outer`.
fn walk(axes: &[Vec<Tap>], outer: Tap, visit: &mut impl FnMut(Tap)) {
    match axes {
        [] => visit(outer),
        [last] => last.iter().for_each(|&tap| visit(join(outer, tap))),
        [first, rest @ ..] => first.iter().for_each(|&tap| walk(rest, join(outer, tap), visit)),
    }
}

#[inline]
fn join(outer: Tap, inner: Tap) -> Tap {
    match (outer, inner) {
        (Tap::Cell(a), Tap::Cell(b)) => Tap::Cell(a + b),
        (Tap::Fill(a), Tap::Fill(b)) => Tap::Fill(a.saturating_mul(b)),
        (fill @ Tap::Fill(_), _) | (_, fill) => fill,
    }
}

/// The coordinate that a cell of padding copies.
fn fold_back(fold: Fold, at: i128, extent: i128) -> i128 {
    // The data repeats in stretches of `length` cells, every other one backwards.
    let mirror = |length: i128| match at.div_euclid(length) % 2 {
        0 => at.rem_euclid(length),
        _ => extent - 1 - at.rem_euclid(length),
    };
    match fold {
        _ if (0..extent).contains(&at) => at,
        Fold::Edge => at.clamp(0, extent - 1),
        Fold::Reflect => mirror((extent - 1).max(1)),
        Fold::Symmetric => mirror(extent),
        Fold::Wrap => at.rem_euclid(extent),
    }
}

fn div_ceil(a: i128, b: i128) -> i128 {
    (a + b - 1).div_euclid(b)
}
