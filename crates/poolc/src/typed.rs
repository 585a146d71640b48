//! One-call paths for slices and `ndarray` arrays.

use crate::plan::filled;
use crate::{Description, Element, Error, Kernel, Result, Tensor, TensorMut};
use ndarray::{Array, ArrayRef, Dimension};

impl Description {
    /// Pools an array, which supplies `shape` and `dtype`. Each call compiles, so keep a [`Kernel`] for repeated use.
    pub fn apply<T: Element, D: Dimension>(&self, x: &ArrayRef<T, D>) -> Result<Array<T, D>> {
        self.clone().for_input(x.shape(), T::DTYPE)?.compile()?.apply(x)
    }
}

impl Kernel {
    /// Pools a dense slice into another.
    pub fn run<T: Element, U: Element>(&self, x: &[T], y: &mut [U]) -> Result<()> {
        self.forward(Tensor::from_slice(x, self.input_shape())?, TensorMut::from_slice(y, self.output_shape())?, None)
    }

    /// As [`Self::run`], for an op with indices.
    pub fn run_with_indices<T: Element>(&self, x: &[T], y: &mut [T], indices: &mut [i64]) -> Result<()> {
        let shape = self.output_shape();
        let (y, indices) = (TensorMut::from_slice(y, shape)?, TensorMut::from_slice(indices, shape)?);
        self.forward(Tensor::from_slice(x, self.input_shape())?, y, Some(indices))
    }

    /// Pools a dense slice into a new vector. `U` is `T`, except that sums of integers are `i64`.
    pub fn run_to_vec<T: Element, U: Element>(&self, x: &[T]) -> Result<Vec<U>> {
        Ok(filled(self, Tensor::from_slice(x, self.input_shape())?, false)?.0)
    }

    /// Pools an array with any strides into a new one.
    pub fn apply<T: Element, D: Dimension>(&self, x: &ArrayRef<T, D>) -> Result<Array<T, D>> {
        self.apply_as(x)
    }

    /// As [`Self::apply`], for an op whose result has another type: sums of integers are `i64`.
    pub fn apply_as<U: Element, T: Element, D: Dimension>(&self, x: &ArrayRef<T, D>) -> Result<Array<U, D>> {
        self.output_array(filled(self, Tensor::from_array(x), false)?.0)
    }

    /// As [`Self::apply`], for an op with indices.
    pub fn apply_with_indices<T: Element, D: Dimension>(
        &self,
        x: &ArrayRef<T, D>,
    ) -> Result<(Array<T, D>, Array<i64, D>)> {
        let (y, indices) = filled(self, Tensor::from_array(x), true)?;
        Ok((self.output_array(y)?, self.output_array(indices)?))
    }

    /// Pools an array into another. Both may have any strides.
    pub fn apply_into<T: Element, U: Element, D: Dimension>(
        &self,
        x: &ArrayRef<T, D>,
        y: &mut ArrayRef<U, D>,
    ) -> Result<()> {
        self.forward(Tensor::from_array(x), TensorMut::from_array(y), None)
    }

    /// The rank of `D` was checked with the input's.
    fn output_array<T, D: Dimension>(&self, cells: Vec<T>) -> Result<Array<T, D>> {
        let mut shape = D::zeros(self.output_shape().len());
        shape.slice_mut().copy_from_slice(self.output_shape());
        Array::from_shape_vec(shape, cells).map_err(|error| Error::Limit(format!("the output's shape: {error}")))
    }
}
