//! Arrays that the command owns.

use anyhow::{Context, Result};
use fastrand::Rng;
use memmap2::MmapMut;
use poolc::interp::{read_element, write_element};
use poolc::ir::pool::{Border, IndexSpace, Operand, Reduce};
use poolc::{DType, Direction, Kernel, Options, Pool, Tensor, TensorMut};
use std::borrow::Cow;

/// A dense array in native byte order, on pages of its own.
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// In elements, unless the order is row-major.
    pub strides: Option<Vec<isize>>,
    pub bytes: MmapMut,
}

impl Array {
    pub fn zeros(dtype: DType, shape: Vec<usize>) -> Result<Self> {
        let len = shape.iter().fold(dtype.bytes(), |len, extent| len.saturating_mul(*extent));
        let bytes = MmapMut::map_anon(len).with_context(|| format!("cannot allocate {dtype} {shape:?}"))?;
        // Page faults would cost more than reading and pooling a large file. A refusal only leaves it slower.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise(memmap2::Advice::HugePage);
        Ok(Self { dtype, shape, strides: None, bytes })
    }

    pub fn for_operand(operand: &Operand) -> Result<Self> {
        Self::zeros(operand.dtype, operand.shape.iter().map(|extent| *extent as usize).collect())
    }

    pub fn tensor(&self) -> poolc::Result<Tensor<'_>> {
        Tensor::from_bytes(&self.bytes, self.dtype, &self.shape, self.strides.as_deref())
    }

    pub fn tensor_mut(&mut self) -> poolc::Result<TensorMut<'_>> {
        TensorMut::from_bytes(&mut self.bytes, self.dtype, &self.shape, self.strides.as_deref())
    }

    pub fn row_major_bytes(&self) -> Cow<'_, [u8]> {
        let Some(strides) = &self.strides else { return Cow::Borrowed(&self.bytes) };
        let width = self.dtype.bytes();
        let offset = |cell: usize| {
            let step = |(rest, offset), (extent, stride): (&usize, &isize)| {
                (rest / extent, offset + rest % extent * *stride as usize)
            };
            self.shape.iter().zip(strides).rev().fold((cell, 0), step).1
        };
        (0..self.bytes.len() / width).flat_map(|cell| &self.bytes[offset(cell) * width..][..width]).copied().collect()
    }

    /// The bits of each element, in memory order.
    pub fn elements(&self) -> impl ExactSizeIterator<Item = u64> {
        self.bytes.chunks_exact(self.dtype.bytes()).map(|element| read_element(element, 0, element.len()))
    }

    fn randomise(&mut self, rng: &mut Rng) {
        let dtype = self.dtype;
        for element in self.bytes.chunks_exact_mut(dtype.bytes()) {
            let bits = match dtype {
                DType::Bool => rng.bool().into(),
                _ if dtype.is_float() => dtype.encode_float(2.0 * rng.f64() - 1.0),
                _ => dtype.encode_int(rng.i32(..).into()),
            };
            write_element(element, 0, dtype.bytes(), bits);
        }
    }
}

/// The type, the shape and the first few elements.
impl std::fmt::Display for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        const SHOWN: usize = 8;
        write!(f, "{} {:?} =", self.dtype, self.shape)?;
        self.elements().take(SHOWN).try_for_each(|bits| match self.dtype {
            DType::F64 => write!(f, " {:?}", f64::from_bits(bits)),
            dtype if dtype.is_float() => write!(f, " {:?}", dtype.decode_float(bits) as f32),
            dtype => write!(f, " {}", dtype.decode_int(bits)),
        })?;
        f.write_str(if self.elements().len() > SHOWN { " ..." } else { "" })
    }
}

pub fn outputs(pool: &Pool, direction: Direction) -> Result<Vec<Array>> {
    pool.operands(direction).iter().filter(|operand| operand.is_output).map(Array::for_operand).collect()
}

/// Random data. Indices are those of a maximum over random data, so that they are in range and lie as real ones do.
pub fn random_inputs(pool: &Pool, direction: Direction, rng: &mut Rng) -> Result<Vec<Array>> {
    let operands = pool.operands(direction).into_iter().filter(|operand| !operand.is_output);
    let inputs = operands.map(|operand| {
        if operand.name != "indices" {
            let mut array = Array::for_operand(&operand)?;
            array.randomise(rng);
            return Ok(array);
        }
        let weights = pool.indices.as_ref().map_or_else(|| pool.plane_weights(), |space| space.weights.clone());
        let maximum = Pool {
            reduce: Reduce::Extreme { largest: true, abs: false, empty: 0 },
            indices: Some(IndexSpace { weights, empty_is_origin: false }),
            border: Border::Ignore,
            ..pool.clone()
        };
        let x = random_inputs(&maximum, Direction::Forward, rng)?;
        Ok(run(&Kernel::new(maximum, Options::default())?, Direction::Forward, &x)?.swap_remove(1))
    });
    inputs.collect()
}

/// Gives a call of `kernel` that can be repeated.
pub fn bind<'a>(
    kernel: &'a Kernel,
    direction: Direction,
    inputs: &'a [Array],
    outputs: &'a mut [Array],
) -> Result<impl FnMut() -> poolc::Result<()>> {
    let inputs = inputs.iter().map(Array::tensor).collect::<Result<Vec<_>, _>>()?;
    let mut outputs = outputs.iter_mut().map(Array::tensor_mut).collect::<Result<Vec<_>, _>>()?;
    Ok(move || kernel.call().run(direction, &inputs, &mut outputs))
}

pub fn run(kernel: &Kernel, direction: Direction, inputs: &[Array]) -> Result<Vec<Array>> {
    let mut outputs = outputs(kernel.pool(), direction)?;
    bind(kernel, direction, inputs, &mut outputs)?()?;
    Ok(outputs)
}
