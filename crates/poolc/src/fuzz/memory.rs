//! Tensors laid out to catch a stray access: strided, against guard pages, with junk in every byte that is not a cell.

use crate::{Call, DType, Direction, Kernel, Result, Side, Tensor, TensorMut};
use fastrand::Rng;
use poolc_interp::{read_element, write_element};
use poolc_ir::pool::Operand;
use poolc_jit::Guarded;
use serde::{Deserialize, Serialize};

/// A way in which a view departs from a dense, row-major tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Twist {
    /// The axes are stored in another order.
    Permuted,
    /// There are gaps between rows or planes.
    Pitched,
    /// Some axes take every second or third cell.
    Stepped,
    /// Some axes run backwards.
    Reversed,
    /// Some axes of an input have a stride of 0.
    Broadcast,
}

impl Twist {
    pub(super) const ALL: [Self; 5] = [Self::Permuted, Self::Pitched, Self::Stepped, Self::Reversed, Self::Broadcast];
}

/// Where an operand's cells lie in its buffer.
pub(super) struct Layout {
    pub name: &'static str,
    pub is_output: bool,
    pub strides: Vec<isize>,
    dtype: DType,
    shape: Vec<usize>,
    /// Of each cell in row-major order, in elements from the lowest.
    offsets: Vec<usize>,
    bytes: usize,
}

/// How the buffers of one run are set up.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// The end of each buffer that faces a guard page.
    pub side: Side,
    /// Bytes between each tensor and the start of its buffer.
    pub shift: usize,
    /// What outputs hold beforehand.
    pub junk: u8,
}

/// The operands of one run.
pub(super) struct Buffers<'a> {
    layouts: &'a [Layout],
    placement: Placement,
    inputs: Vec<Guarded>,
    outputs: Vec<Guarded>,
}

/// Runs a kernel on tensors in the form that [`compare`](super::compare) takes.
pub fn run(kernel: &Kernel, direction: Direction, inputs: &[Vec<u64>]) -> Result<Vec<Vec<u64>>> {
    let dense = |operand: &Operand| Layout::draw(&mut Rng::with_seed(0), operand, &[]);
    let layouts: Vec<_> = kernel.pool().operands(direction).iter().map(dense).collect();
    let mut buffers = Buffers::new(&layouts, inputs, Placement { side: Side::End, shift: 0, junk: 0xa5 })?;
    buffers.call(kernel.call(), direction)?;
    Ok(buffers.outputs())
}

impl Layout {
    pub fn draw(rng: &mut Rng, operand: &Operand, twists: &[Twist]) -> Self {
        let shape: Vec<_> = operand.shape.iter().map(|&extent| extent as usize).collect();
        let mut order: Vec<_> = (0..shape.len()).collect();
        if twists.contains(&Twist::Permuted) {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut length) = (vec![0; shape.len()], 1);
        for (depth, &axis) in order.iter().rev().enumerate() {
            let mut has = |twist| rng.usize(..shape.len().max(2)) < 2 && rng.u8(..4) > 0 && twists.contains(&twist);
            let [pitched, stepped, reversed, broadcast] =
                [Twist::Pitched, Twist::Stepped, Twist::Reversed, Twist::Broadcast].map(&mut has);
            if broadcast && !operand.is_output {
                continue;
            }
            let (step, gap) = (rng.isize(2..=3), rng.isize(1..=9));
            let stride = length * if stepped { step } else { 1 } + if pitched && depth > 0 { gap } else { 0 };
            strides[axis] = if reversed { -stride } else { stride };
            length = stride * shape[axis].max(1) as isize;
        }

        let mut offsets = vec![0];
        for (&extent, &stride) in shape.iter().zip(&strides) {
            let along = |at: usize| if stride < 0 { extent - 1 - at } else { at } * stride.unsigned_abs();
            offsets = offsets.iter().flat_map(|outer| (0..extent).map(move |at| outer + along(at))).collect();
        }
        let bytes = offsets.iter().max().map_or(0, |last| (last + 1) * operand.dtype.bytes());
        Self { name: operand.name, is_output: operand.is_output, dtype: operand.dtype, shape, strides, offsets, bytes }
    }

    /// The tensor as this layout holds it: cells that share memory become equal.
    pub fn hold(&self, cells: &[u64]) -> Vec<u64> {
        let mut bytes = vec![0; self.bytes];
        self.store(cells, &mut bytes);
        self.load(&bytes)
    }

    fn store<'c>(&self, cells: impl IntoIterator<Item = &'c u64>, bytes: &mut [u8]) {
        for (&offset, &cell) in self.offsets.iter().zip(cells) {
            write_element(bytes, offset, self.dtype.bytes(), cell);
        }
    }

    fn load(&self, bytes: &[u8]) -> Vec<u64> {
        self.offsets.iter().map(|&offset| read_element(bytes, offset, self.dtype.bytes())).collect()
    }
}

impl<'a> Buffers<'a> {
    pub fn new(layouts: &'a [Layout], inputs: &[Vec<u64>], placement: Placement) -> Result<Self> {
        let mut buffers = Self { layouts, placement, inputs: vec![], outputs: vec![] };
        for (n, layout) in layouts.iter().enumerate() {
            let mut buffer = Guarded::new(placement.shift + layout.bytes, placement.side)?;
            if layout.is_output {
                buffer.fill(placement.junk);
                buffers.outputs.push(buffer);
            } else {
                // A float that is read from a gap is NaN.
                buffer.fill(0xff);
                layout.store(&inputs[n], &mut buffer[placement.shift..]);
                buffers.inputs.push(buffer);
            }
        }
        Ok(buffers)
    }

    pub fn call(&mut self, call: Call, direction: Direction) -> Result<()> {
        let (layouts, side) = (self.layouts, self.placement.side);
        let (inputs, outputs) = self.bytes();
        let (input_layouts, output_layouts) = layouts.split_at(inputs.len());
        let inputs = (inputs.into_iter().zip(input_layouts))
            .map(|(bytes, layout)| Tensor::from_bytes(bytes, layout.dtype, &layout.shape, Some(&layout.strides)));
        let outputs = (outputs.into_iter().zip(output_layouts))
            .map(|(bytes, layout)| TensorMut::from_bytes(bytes, layout.dtype, &layout.shape, Some(&layout.strides)));
        let (inputs, mut outputs) = (inputs.collect::<Result<Vec<_>>>()?, outputs.collect::<Result<Vec<_>>>()?);
        call.guard_scratch(side).run(direction, &inputs, &mut outputs)
    }

    /// The bytes of the inputs and of the outputs, each from its lowest cell.
    pub fn bytes(&mut self) -> (Vec<&[u8]>, Vec<&mut [u8]>) {
        let shift = self.placement.shift;
        let inputs = self.inputs.iter().map(|buffer| &buffer[shift..]).collect();
        (inputs, self.outputs.iter_mut().map(|buffer| &mut buffer[shift..]).collect())
    }

    pub fn outputs(&self) -> Vec<Vec<u64>> {
        self.each_output().map(|(layout, buffer)| layout.load(&buffer[self.placement.shift..])).collect()
    }

    /// Checks that nothing but the outputs' cells was written.
    pub fn check_gaps(&self) -> Result<(), String> {
        let Placement { shift, junk, .. } = self.placement;
        for (layout, buffer) in self.each_output() {
            let mut gaps = buffer.to_vec();
            layout.store(std::iter::repeat(&u64::from_ne_bytes([junk; 8])), &mut gaps[shift..]);
            if let Some(byte) = gaps.iter().position(|&byte| byte != junk) {
                let (Layout { name, strides, .. }, byte) = (layout, byte as isize - shift as isize);
                return Err(format!(
                    "byte {byte} of {name}, whose strides are {strides:?}, is in no cell but was written"
                ));
            }
        }
        Ok(())
    }

    fn each_output(&self) -> impl Iterator<Item = (&Layout, &Guarded)> {
        self.layouts[self.inputs.len()..].iter().zip(&self.outputs)
    }
}
