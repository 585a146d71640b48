//! Borrowed, strided tensors whose element type is known only at run time.

use crate::{DType, Error, Result};
use half::{bf16, f16};
use ndarray::{ArrayRef, Dimension};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

/// A Rust type that a tensor can hold.
pub trait Element: Copy + Send + Sync + sealed::Sealed + 'static {
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64, i8 => I8, u8 => U8, i16 => I16, u16 => U16);
elements!(i32 => I32, i64 => I64, bool => Bool);

/// A tensor that a kernel reads. Its cells are in native byte order and need no alignment.
///
/// Strides count elements and may be negative or zero. `None` means dense and row-major.
#[derive(Clone, Copy, Debug)]
pub struct Tensor<'a> {
    /// Of the cell whose coordinates are all 0. Its provenance is exposed.
    pub(crate) address: usize,
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) strides: Option<&'a [isize]>,
    pub(crate) origin: Origin,
}

/// A tensor that a kernel writes: a [`Tensor`] whose cells are all distinct, borrowed exclusively.
#[derive(Debug)]
pub struct TensorMut<'a>(pub(crate) Tensor<'a>, PhantomData<&'a mut [u8]>);

/// What Rust already knows about a tensor's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A borrow of valid elements, which must stay valid.
    Elements,
    /// A borrow of bytes.
    Bytes,
    /// Nothing: it may overlap other tensors.
    Pointer,
}

impl<'a> Tensor<'a> {
    /// A dense, row-major tensor.
    #[inline]
    pub fn from_slice<T: Element>(cells: &'a [T], shape: &'a [usize]) -> Result<Self> {
        Self::dense(cells.as_ptr(), cells.len(), shape)
    }

    /// An `ndarray` array or view, with any strides.
    #[inline]
    pub fn from_array<T: Element, D: Dimension>(array: &'a ArrayRef<T, D>) -> Self {
        Self::new(array.as_ptr(), T::DTYPE, array.shape(), Some(array.strides()), Origin::Elements)
    }

    /// A tensor whose lowest cell begins `bytes`. With a negative stride, that is not the first cell.
    pub fn from_bytes(bytes: &'a [u8], dtype: DType, shape: &'a [usize], strides: Option<&'a [isize]>) -> Result<Self> {
        Self::new(bytes.as_ptr(), dtype, shape, strides, Origin::Bytes).fitted(bytes.len())
    }

    /// A tensor whose cell with all coordinates 0 is at `first`.
    ///
    /// # Safety
    /// For `'a`, every cell is readable, and is written by nothing but kernels that also take this tensor. (They
    /// refuse to.) The gaps between cells are never touched.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts(
        first: *const u8,
        dtype: DType,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
    ) -> Result<Self> {
        Self::new(first, dtype, shape, strides, Origin::Pointer).well_formed()
    }

    #[inline]
    fn new<T>(first: *const T, dtype: DType, shape: &'a [usize], strides: Option<&'a [isize]>, origin: Origin) -> Self {
        Self { address: first.expose_provenance(), dtype, shape, strides, origin }
    }

    #[inline]
    fn dense<T: Element>(first: *const T, len: usize, shape: &'a [usize]) -> Result<Self> {
        if cell_count(shape) != len {
            return Err(Error::Argument(format!("a slice of {len} elements does not have the shape {shape:?}")));
        }
        Ok(Self::new(first, T::DTYPE, shape, None, Origin::Elements))
    }

    fn well_formed(self) -> Result<Self> {
        match self.strides {
            Some(strides) if strides.len() != self.shape.len() => {
                Err(Error::Argument(format!("the strides {strides:?} do not fit the shape {:?}", self.shape)))
            }
            _ => Ok(self),
        }
    }

    /// Moves the tensor so that its lowest cell is where its first was, and checks that it then fits in `len` bytes.
    fn fitted(self, len: usize) -> Result<Self> {
        let reach = self.well_formed()?.reach();
        let needed = reach.end.saturating_sub(reach.start);
        if needed > len as i128 || (self.strides.is_none() && needed != len as i128) {
            let Self { dtype, shape, .. } = self;
            return Err(Error::Argument(format!(
                "this {dtype} tensor of shape {shape:?} takes {needed} bytes, not {len}"
            )));
        }
        Ok(Self { address: self.address + reach.start.unsigned_abs() as usize, ..self })
    }

    /// The stride of an axis, in elements.
    #[inline]
    pub(crate) fn stride(&self, axis: usize) -> i64 {
        match self.strides {
            Some(strides) => strides[axis] as i64,
            None => cell_count(&self.shape[axis + 1..]).min(i64::MAX as usize) as i64,
        }
    }

    /// For each axis that has several cells: its stride in bytes, and the distance from its first cell to its last.
    fn steps(&self) -> impl Iterator<Item = (i128, i128)> + Clone {
        self.shape.iter().enumerate().filter(|(_, extent)| **extent > 1).map(|(axis, extent)| {
            let step = i128::from(self.stride(axis)) * self.dtype.bytes() as i128;
            (step, step.saturating_mul(*extent as i128 - 1))
        })
    }

    /// The bytes from the lowest cell to the end of the highest, counted from the first cell. The ends saturate.
    pub(crate) fn reach(&self) -> Range<i128> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        self.steps().fold(0..self.dtype.bytes() as i128, |reach, (_, distance)| {
            reach.start.saturating_add(distance.min(0))..reach.end.saturating_add(distance.max(0))
        })
    }

    /// How many bytes the axes span whose stride, without its sign, passes a test.
    fn width(&self, counts: impl Fn(i128) -> bool) -> i128 {
        let distances = self.steps().filter(|(step, _)| counts(step.abs()));
        distances
            .fold(self.dtype.bytes() as i128, |width, (_, distance)| width.saturating_add(distance.saturating_abs()))
    }

    /// False only if the two share no byte. Views that take turns within the rows of one array are told apart.
    pub(crate) fn may_overlap(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|tensor| {
            let (first, reach) = (tensor.address as i128, tensor.reach());
            first.saturating_add(reach.start)..first.saturating_add(reach.end)
        });
        // Modulo a period, the axes whose strides are multiples of it vanish, and each tensor is one arc of a circle.
        let take_turns = |period: i128| {
            let distance = b.start.saturating_sub(a.start).rem_euclid(period);
            let [first, second] = [self, other].map(|tensor| tensor.width(|step| step % period != 0));
            first <= distance && second <= period - distance
        };
        let mut periods = self.steps().chain(other.steps()).map(|(step, _)| step.abs()).filter(|step| *step > 0);
        a.start.max(b.start) < a.end.min(b.end) && !periods.any(take_turns)
    }
}

impl<'a> TensorMut<'a> {
    /// As [`Tensor::from_slice`].
    #[inline]
    pub fn from_slice<T: Element>(cells: &'a mut [T], shape: &'a [usize]) -> Result<Self> {
        Ok(Self(Tensor::dense(cells.as_mut_ptr(), cells.len(), shape)?, PhantomData))
    }

    /// As [`Tensor::from_array`].
    #[inline]
    pub fn from_array<T: Element, D: Dimension>(array: &'a mut ArrayRef<T, D>) -> Self {
        let first = array.as_mut_ptr();
        Self(Tensor::new(first, T::DTYPE, array.shape(), Some(array.strides()), Origin::Elements), PhantomData)
    }

    /// As [`Tensor::from_bytes`]. Strides that could make two cells share memory are refused.
    pub fn from_bytes(
        bytes: &'a mut [u8],
        dtype: DType,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
    ) -> Result<Self> {
        Self::distinct(Tensor::new(bytes.as_mut_ptr(), dtype, shape, strides, Origin::Bytes).fitted(bytes.len())?)
    }

    /// As [`Tensor::from_raw_parts`]. Strides that could make two cells share memory are refused.
    ///
    /// # Safety
    /// For `'a`, every cell is writable with any bits. Nothing uses the cells during a call that takes this tensor,
    /// except the other [parts](crate::Workers::Part) of the same job.
    #[allow(unsafe_code)]
    pub unsafe fn from_raw_parts(
        first: *mut u8,
        dtype: DType,
        shape: &'a [usize],
        strides: Option<&'a [isize]>,
    ) -> Result<Self> {
        Self::distinct(Tensor::new(first, dtype, shape, strides, Origin::Pointer).well_formed()?)
    }

    /// As [`Self::from_slice`], over memory that holds nothing yet.
    pub fn from_spare<T: Element>(cells: &'a mut [MaybeUninit<T>], shape: &'a [usize]) -> Result<Self> {
        Ok(Self(Tensor::dense(cells.as_mut_ptr().cast::<T>(), cells.len(), shape)?, PhantomData))
    }

    /// The same tensor, for one call.
    pub fn reborrow(&mut self) -> TensorMut<'_> {
        TensorMut(self.0, PhantomData)
    }

    /// Cells are distinct if no two axes have one stride, and each axis steps over all those with shorter strides.
    fn distinct(tensor: Tensor<'a>) -> Result<Self> {
        let Tensor { shape, strides, .. } = tensor;
        if let Some(strides) = strides.filter(|_| !shape.contains(&0)) {
            let steps = tensor.steps().map(|(step, _)| step.abs());
            let clashes = |step| {
                steps.clone().filter(|other| *other == step).count() > 1 || tensor.width(|other| other < step) > step
            };
            if steps.clone().any(clashes) {
                let message = format!("an output of shape {shape:?} and strides {strides:?} may overlap itself");
                return Err(Error::Argument(message));
            }
        }
        Ok(Self(tensor, PhantomData))
    }
}

/// The product of the extents. It saturates.
#[inline]
pub(crate) fn cell_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |cells: usize, extent| cells.saturating_mul(*extent))
}
