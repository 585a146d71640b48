//! Any poolc description as a differentiable op on candle's `f32` CPU tensors.

use candle_core::{CpuStorage, CustomOp1, CustomOp2, Error, Layout, Result, Shape, Tensor};
use poolc::ndarray::{ArrayViewD, IxDyn, ShapeBuilder};
use poolc::{Description, Kernel, TensorMut};
use std::sync::Arc;

/// A pooling layer, compiled once for the shape in its description.
#[derive(Clone)]
pub struct Pool(Arc<Kernel>);

impl Pool {
    pub fn new(description: &Description) -> Result<Self> {
        Ok(Self(Arc::new(description.compile().map_err(Error::wrap)?)))
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply_op1(self.clone())
    }
}

/// poolc reads strided tensors where they lie.
fn view<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<ArrayViewD<'a, f32>> {
    let shape = IxDyn(layout.dims()).strides(IxDyn(layout.stride()));
    ArrayViewD::from_shape(shape, &storage.as_slice()?[layout.start_offset()..]).map_err(Error::wrap)
}

impl CustomOp1 for Pool {
    fn name(&self) -> &'static str {
        "poolc"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let y = self.0.apply(&view(storage, layout)?).map_err(Error::wrap)?;
        Ok((CpuStorage::F32(y.into_raw_vec_and_offset().0), self.0.output_shape().into()))
    }

    fn bwd(&self, x: &Tensor, _y: &Tensor, dy: &Tensor) -> Result<Option<Tensor>> {
        dy.apply_op2_no_bwd(x, &Gradient(&self.0)).map(Some)
    }
}

/// From `dy` and `x` to `dx`.
struct Gradient<'a>(&'a Kernel);

impl CustomOp2 for Gradient<'_> {
    fn name(&self) -> &'static str {
        "poolc-backward"
    }

    fn cpu_fwd(&self, dy: &CpuStorage, dy_at: &Layout, x: &CpuStorage, x_at: &Layout) -> Result<(CpuStorage, Shape)> {
        let (dy, x) = (view(dy, dy_at)?, view(x, x_at)?);
        let mut dx = vec![0.0; x.len()];
        let output = TensorMut::from_slice(&mut dx, x.shape()).map_err(Error::wrap)?;
        let [dy, x] = [&dy, &x].map(|array| poolc::Tensor::from_array(array));
        self.0.backward(dy, Some(x), None, output).map_err(Error::wrap)?;
        Ok((CpuStorage::F32(dx), x_at.shape().clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use candle_core::{Device, Var};

    fn values(tensor: &Tensor) -> Vec<f32> {
        tensor.flatten_all().unwrap().to_vec1().unwrap()
    }

    #[test]
    fn a_strided_tensor_gives_candles_output_and_gradient() -> Result<()> {
        let cells = (0..2 * 8 * 6 * 3).map(|n| (n * 37 % 293) as f32).collect();
        let stored = Var::from_vec(cells, (2, 8, 6, 3), &Device::Cpu)?;
        let x = stored.permute((0, 3, 1, 2))?.narrow(2, 2, 6)?;
        for (description, theirs) in [(Description::max(), x.max_pool2d(2)?), (Description::avg(), x.avg_pool2d(2)?)] {
            let ours = Pool::new(&description.shape(x.dims()).layout("NCHW").kernel(2))?.forward(&x)?;
            assert_eq!(values(&ours), values(&theirs));
        }

        let gradient = |y: Tensor| Ok::<_, Error>(values(y.sqr()?.sum_all()?.backward()?.get(&stored).unwrap()));
        let ours = Pool::new(&Description::avg().shape(x.dims()).layout("NCHW").kernel(2))?.forward(&x)?;
        assert_eq!(gradient(ours)?, gradient(x.avg_pool2d(2)?)?);
        Ok(())
    }

    #[test]
    fn another_shape_is_an_error() -> Result<()> {
        let pool = Pool::new(&Description::max().shape([4]).kernel(2))?;
        let error = pool.forward(&Tensor::new(&[1f32, 2.0], &Device::Cpu)?).unwrap_err();
        assert!(error.to_string().contains("x has shape [2], but must have [4]"));
        Ok(())
    }
}
