//! Times poolc's Rust interfaces beside candle and tract, once their answers are seen to agree.
//!
//! Neither framework pools on several threads, so run this on one core: `taskset -c 0 cargo run --release`.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use poolc::Description;
use poolc::ndarray::ArrayView4;
use poolc_candle::Pool;
use std::hint::black_box;
use std::time::{Duration, Instant};
use tract_core::ops::cnn::{MaxPool, PaddingSpec, PoolSpec, SumPool};
use tract_core::ops::nn::DataFormat;
use tract_core::prelude::{self as tract, DatumExt, IntoRunnable, IntoTValue, SpecialOps, TypedModel, tvec};

const BUDGET: Duration = Duration::from_millis(200);

/// An NCHW layer. It has no padding, which candle's pooling lacks.
struct Layer {
    is_max: bool,
    shape: [usize; 4],
    kernel: usize,
    stride: usize,
}

const LAYERS: [Layer; 6] = [
    Layer { is_max: true, shape: [1, 6, 28, 28], kernel: 2, stride: 2 },
    Layer { is_max: true, shape: [1, 64, 55, 55], kernel: 3, stride: 2 },
    Layer { is_max: true, shape: [1, 64, 224, 224], kernel: 2, stride: 2 },
    Layer { is_max: true, shape: [1, 256, 24, 24], kernel: 5, stride: 1 },
    Layer { is_max: false, shape: [1, 128, 56, 56], kernel: 2, stride: 2 },
    Layer { is_max: false, shape: [1, 2048, 7, 7], kernel: 7, stride: 7 },
];

fn main() -> Result<()> {
    println!("| Layer (microseconds) | slices | ndarray | candle op | candle | tract |\n|---|---|---|---|---|---|");
    for layer in &LAYERS {
        let Layer { shape, kernel, stride, .. } = layer;
        let times = layer.times()?.map(|seconds| format!("{:.1}", 1e6 * seconds));
        println!("| {} {kernel}x{kernel}/{stride} on {shape:?} | {} |", layer.op(), times.join(" | "));
    }
    Ok(())
}

impl Layer {
    fn op(&self) -> &'static str {
        if self.is_max { "max" } else { "avg" }
    }

    /// Only the first writes into a buffer that it is given. The others allocate their result.
    fn times(&self) -> Result<[f64; 5]> {
        let Self { is_max, shape, kernel: size, stride } = *self;
        let x: Vec<f32> = (0..shape.iter().product()).map(|n: usize| (n * 7919 % 1009) as f32 / 1009.0).collect();
        let description = Description::default().op(self.op()).shape(shape).layout("NCHW").kernel(size).stride(stride);
        let (kernel, op, plan) = (description.compile()?, Pool::new(&description)?, self.model()?.into_runnable()?);
        let array = ArrayView4::from_shape(shape, &x)?;
        let tensor = Tensor::from_slice(&x, &shape, &Device::Cpu)?;
        let value = tract::Tensor::from_shape(&shape, &x)?.into_tvalue();
        let in_candle = || match is_max {
            true => tensor.max_pool2d_with_stride(size, stride),
            false => tensor.avg_pool2d_with_stride(size, stride),
        };
        let in_tract = || plan.run(tvec![value.clone()]);

        let mut y: Vec<f32> = kernel.run_to_vec(&x)?;
        let from_tract = in_tract()?[0].to_plain_array_view::<f32>()?.iter().copied().collect();
        for theirs in [in_candle()?.flatten_all()?.to_vec1::<f32>()?, from_tract] {
            let agrees = theirs.len() == y.len() && theirs.iter().zip(&y).all(|(a, b)| (a - b).abs() < 1e-5);
            ensure!(agrees, "the answers differ for {description}");
        }
        Ok([
            time(|| kernel.run(&x, &mut y))?,
            time(|| kernel.apply(&array))?,
            time(|| op.forward(&tensor))?,
            time(in_candle)?,
            time(in_tract)?,
        ])
    }

    fn model(&self) -> Result<TypedModel> {
        let (channels, strides) = (self.shape[1], Some(tvec![self.stride; 2]));
        let spec = PoolSpec::new(
            DataFormat::NCHW,
            tvec![self.kernel; 2],
            PaddingSpec::Valid,
            None,
            strides,
            channels,
            channels,
        );
        let mut model = TypedModel::default();
        let x = model.add_source("x", f32::fact(self.shape))?;
        let y = match self.is_max {
            true => model.wire_node("y", MaxPool::new(spec, None), &[x])?,
            false => model.wire_node("y", SumPool::new(spec, false, true), &[x])?,
        };
        model.select_output_outlets(&y)?;
        model.into_optimized()
    }
}

/// The median seconds of a call.
fn time<T, E>(mut call: impl FnMut() -> Result<T, E>) -> Result<f64, E> {
    let (start, mut samples) = (Instant::now(), vec![]);
    while start.elapsed() < BUDGET {
        let before = Instant::now();
        black_box(call()?);
        samples.push(before.elapsed());
    }
    samples.sort();
    Ok(samples[samples.len() / 2].as_secs_f64())
}
