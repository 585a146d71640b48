//! The size rules: how many windows an axis gets, and how `same` pads it.

use super::field::{Field, MAX_STEP};
use crate::error::{Error, Result};
use poolc_ir::pool::Geometry;

/// The windows on each pooled axis, before the extents are known.
pub enum Windows<'a> {
    Sliding(Sliding<'a>),
    /// The number of adaptive windows; `None` keeps the extent.
    Adaptive(Vec<Option<i64>>),
}

pub struct Sliding<'a> {
    /// Takes the blame for a window that does not fit.
    pub kernel_field: Field<'a>,
    pub kernel: Vec<i64>,
    pub stride: Vec<i64>,
    pub dilation: Vec<i64>,
    pub padding: Padding,
    pub rounding: Rounding,
}

#[derive(Clone)]
pub enum Padding {
    /// Before and after each axis.
    Explicit(Vec<(i64, i64)>),
    /// Just enough for `ceil(extent / stride)` windows, whatever the rounding.
    Same(OddCell),
}

/// Where the odd cell of `same` padding goes.
#[derive(Clone, Copy, PartialEq)]
pub enum OddCell {
    Before,
    After,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    Floor,
    Ceil,
    /// Up, less a last window that would start past the data.
    CeilDrop,
}

/// As much of a pooled axis as its extent, known or not, settles.
#[derive(Clone, Copy)]
pub struct Resolved {
    pub outputs: Option<i64>,
    pub pads: Option<(i64, i64)>,
    pub geometry: Option<Geometry>,
}

impl Padding {
    pub fn none(axes: usize) -> Self {
        Self::Explicit(vec![(0, 0); axes])
    }

    pub fn same_or_valid(same: Option<OddCell>, axes: usize) -> Self {
        same.map_or_else(|| Self::none(axes), Self::Same)
    }

    pub fn on_both_sides(pads: &[i64]) -> Self {
        Self::from_sides(pads, pads)
    }

    pub fn from_sides(before: &[i64], after: &[i64]) -> Self {
        Self::Explicit(before.iter().copied().zip(after.iter().copied()).collect())
    }

    /// The wider explicit pad of each axis. `same` has none.
    pub fn widest(&self) -> impl Iterator<Item = i64> {
        let pads = if let Self::Explicit(pads) = self { pads.as_slice() } else { &[] };
        pads.iter().map(|&(before, after)| before.max(after))
    }
}

impl Rounding {
    pub fn if_ceil(self, ceil: bool) -> Self {
        if ceil { self } else { Self::Floor }
    }
}

impl Windows<'_> {
    pub fn global(axes: usize) -> Self {
        Self::Adaptive(vec![Some(1); axes])
    }

    /// Resolves the `n`th pooled axis. An empty axis has no windows.
    pub fn resolve(&self, n: usize, extent: Option<i64>) -> Result<Resolved> {
        match self {
            Self::Sliding(sliding) => sliding.resolve(n, extent),
            Self::Adaptive(sizes) => {
                let outputs = if extent == Some(0) { extent } else { sizes[n].or(extent) };
                Ok(Resolved {
                    outputs,
                    pads: Some((0, 0)),
                    geometry: outputs.map(|outputs| Geometry::Adapt { outputs }),
                })
            }
        }
    }
}

impl Sliding<'_> {
    /// The distance that a window covers on the `n`th pooled axis.
    pub fn span(&self, n: usize) -> i128 {
        i128::from(self.kernel[n] - 1) * i128::from(self.dilation[n]) + 1
    }

    /// The number of cells in a whole window.
    pub fn cells(&self) -> f64 {
        self.kernel.iter().map(|&kernel| kernel as f64).product()
    }

    /// The error for a window that is longer than its padded axis.
    pub fn misfit(&self, n: usize, padded: i128) -> Error {
        let span = self.span(n);
        self.kernel_field
            .error(format_args!("spans {span} cells on pooled axis {n}, which has {padded} with its padding"))
    }

    fn resolve(&self, n: usize, extent: Option<i64>) -> Result<Resolved> {
        let Some(extent) = extent.map(i128::from) else {
            let pads = if let Padding::Explicit(pads) = &self.padding { Some(pads[n]) } else { None };
            return Ok(Resolved { outputs: None, pads, geometry: None });
        };
        let (outputs, (before, after)) = match &self.padding {
            Padding::Explicit(pads) => (self.count(n, extent, pads[n])?, pads[n]),
            Padding::Same(odd) => self.same(n, extent, *odd)?,
        };
        // An extent that this cannot hold is far past the limit on a tensor's size.
        let outputs = outputs.try_into().unwrap_or(i64::MAX);
        let (kernel, stride, dilation) = (self.kernel[n], self.stride[n], self.dilation[n]);
        let geometry = Geometry::Slide { kernel, stride, dilation, before, after, outputs };
        Ok(Resolved { outputs: Some(outputs), pads: Some((before, after)), geometry: Some(geometry) })
    }

    fn count(&self, n: usize, extent: i128, (before, after): (i64, i64)) -> Result<i128> {
        let (stride, data_end) = (i128::from(self.stride[n]), extent + i128::from(before));
        let padded = data_end + i128::from(after);
        let room = padded - self.span(n);
        let steps = match self.rounding {
            Rounding::Floor => room.div_euclid(stride),
            Rounding::Ceil => div_ceil(room, stride),
            Rounding::CeilDrop => div_ceil(room, stride) - i128::from(div_ceil(room, stride) * stride >= data_end),
        };
        match extent {
            0 => Ok(0),
            _ if steps < 0 => Err(self.misfit(n, padded)),
            _ => Ok(steps + 1),
        }
    }

    fn same(&self, n: usize, extent: i128, odd: OddCell) -> Result<(i128, (i64, i64))> {
        let stride = i128::from(self.stride[n]);
        let outputs = div_ceil(extent, stride);
        let total = ((outputs - 1) * stride + self.span(n) - extent).max(0);
        if total > (2 * MAX_STEP).into() {
            let Field { name, value } = self.kernel_field;
            return Err(Error::Limit(format!("{name}: {value} needs `same` padding past the limit of 2^40")));
        }
        let (less, more) = (total as i64 / 2, (total as i64 + 1) / 2);
        Ok((outputs, if odd == OddCell::After { (less, more) } else { (more, less) }))
    }
}

fn div_ceil(a: i128, b: i128) -> i128 {
    (a + b - 1).div_euclid(b)
}
