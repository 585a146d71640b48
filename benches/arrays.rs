//! Times the Rust calls on slices and `ndarray` arrays, on one thread, beside `ndarray`'s own windows.

use poolc::ndarray::{Array4, ArrayRef4, Zip, s};
use poolc::{Description, Options, Result};
use std::hint::black_box;
use std::time::Instant;

/// Prints the median of several batches of calls.
fn time<T>(size: &str, way: &str, mut call: impl FnMut() -> Result<T>) -> Result<()> {
    let mut batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).try_for_each(|_| call().map(|result| drop(black_box(result))))?;
        Result::Ok(start.elapsed().as_secs_f64() / f64::from(calls))
    };
    // The first call may compile.
    batch(1)?;
    let calls = (0.005 / batch(3)?).ceil() as u32;
    let mut times = (0..15).map(|_| batch(calls)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    println!("{size:<8}{way:<28}{:>14.3}", 1e6 * times[times.len() / 2]);
    Ok(())
}

fn halve_by_windows(x: &ArrayRef4<f32>) -> Array4<f32> {
    let windows = x.windows_with_stride([1, 1, 2, 2], [1, 1, 2, 2]);
    Zip::from(windows).map_collect(|window| window.fold(f32::NEG_INFINITY, |most, &cell| most.max(cell)))
}

fn main() -> Result<()> {
    println!("{:<8}{:<28}{:>14}", "input", "2x2 max pool", "microseconds");
    for (size, shape @ [n, c, h, w]) in [("small", [1, 4, 16, 16]), ("large", [16, 64, 112, 112])] {
        let options = Options { threads: Some(1), ..Options::default() };
        let kernel = Description::max().shape(shape).layout("NCHW").kernel(2).compile_with(options)?;
        let mut random = fastrand::Rng::with_seed(0);
        let wider = Array4::from_shape_simple_fn([n, c, h, w + 3], || random.f32());
        let cropped = wider.slice(s![.., .., .., 3..]);
        let x = cropped.as_standard_layout();
        let mut y = kernel.apply(&x)?;
        assert_eq!(y, halve_by_windows(&x));
        let (cells, mut pooled) = (x.iter().copied().collect::<Vec<_>>(), vec![0f32; y.len()]);

        time(size, "run", || kernel.run(&cells, &mut pooled))?;
        time(size, "run_to_vec", || kernel.run_to_vec::<_, f32>(&cells))?;
        time(size, "apply_into", || kernel.apply_into(&x, &mut y))?;
        time(size, "apply", || kernel.apply(&x))?;
        time(size, "apply, a cropped view", || kernel.apply(&cropped))?;
        time(size, "ndarray's windows", || Ok(halve_by_windows(&x)))?;
    }
    Ok(())
}
