//! What the targets share: telling whether a function is quick to run, and running it.

use poolc::ir::window::Edge;
use poolc::ir::{Affine, Func, Interval, Op, Role, Taps, Verified};
use poolc::{Guarded, Program, Side, Target, interp};

const MAX_STEPS: f64 = 20_000.0;
const MAX_CELLS: i64 = 1 << 16;

/// Whether a verified function is quick to run.
pub fn is_small(func: &Func) -> bool {
    let mut ranges = vec![Interval { min: 0, max: 0 }; func.var_count as usize];
    func.buffers.iter().all(|buffer| buffer.len <= MAX_CELLS) && steps(&func.body, &mut ranges) <= MAX_STEPS
}

/// At least as many as the interpreter takes. `ranges` is by variable.
fn steps(ops: &[Op], ranges: &mut [Interval]) -> f64 {
    let range = |index: &Affine, ranges: &[Interval]| index.interval(&|var| ranges[var.0 as usize]);
    let each = ops.iter().map(|op| match op {
        Op::Loop(nest) => {
            let (min, max) = (range(&nest.start, ranges).min, range(&nest.end, ranges).max);
            ranges[nest.var.0 as usize] = Interval { min, max };
            max.saturating_sub(min).max(1) as f64 * steps(&nest.body, ranges)
        }
        Op::Define(var, index) => {
            ranges[var.0 as usize] = range(index, ranges);
            1.0
        }
        Op::Window(window) => {
            let taps = window.terms.iter().map(|term| product(term.taps.iter().map(most_taps)));
            product(window.region.size.iter().copied()) * (1.0 + taps.sum::<f64>())
        }
        Op::Scatter(scatter) => product(scatter.region.size.iter().copied()),
        Op::Pool(op) => product(op.pool.axes.iter().flat_map(|axis| match axis.outputs() {
            0 => [axis.extent, 1],
            outputs => [axis.extent.max(outputs), axis.span().most_taps()],
        })),
        _ => steps(op.body(), ranges),
    });
    1.0 + each.sum::<f64>()
}

fn most_taps(taps: &Taps) -> i64 {
    match &taps.edge {
        Edge::Clip(cells) => taps.span.most_taps().min(cells.end - cells.start),
        _ => taps.span.most_taps(),
    }
}

fn product(factors: impl Iterator<Item = i64>) -> f64 {
    factors.map(|factor| factor.max(1) as f64).product()
}

/// Runs a small, verified function in the interpreter and, at the loop level, on every target between guard pages.
///
/// Results are not compared, as arbitrary IR may expose what a target leaves open, such as the bits of a NaN.
pub fn run(func: &Func) {
    let interpreted = with_buffers(func, Side::End, |inputs, outputs| interp::run(func, inputs, outputs));
    if let Err(error @ (interp::Error::OutOfBounds { .. } | interp::Error::ReadOnly(_))) = interpreted {
        panic!("the verifier missed this: {error}");
    }
    let Ok(verified) = Verified::new(func.clone()) else { return };
    for target in Target::available() {
        match Program::compile(verified.clone(), &target).map_err(poolc::Error::from) {
            Ok(program) => {
                for side in [Side::Start, Side::End] {
                    unless_refused(with_buffers(func, side, |inputs, outputs| Ok(program.run(inputs, outputs)?)));
                }
            }
            refusal => _ = unless_refused(refusal),
        }
    }
}

/// Any input may be refused, but none may meet a compiler bug.
pub fn unless_refused<T>(result: poolc::Result<T>) -> Option<T> {
    result.inspect_err(|error| assert!(!matches!(error, poolc::Error::Bug { .. }), "{error}")).ok()
}

fn with_buffers<T>(func: &Func, side: Side, run: impl FnOnce(&[&[u8]], &mut [&mut [u8]]) -> T) -> T {
    let [inputs, mut outputs] = [Role::In, Role::Out].map(|role| {
        let buffers = func.buffers.iter().filter(|buffer| buffer.role == role).map(|buffer| {
            let mut bytes = Guarded::new(buffer.len as usize * buffer.dtype.bytes(), side).unwrap();
            // As indices, these are small enough to be in range at first.
            bytes.iter_mut().step_by(8).zip((0..=u8::MAX).cycle()).for_each(|(byte, value)| *byte = value);
            bytes
        });
        buffers.collect::<Vec<_>>()
    });
    let inputs: Vec<&[u8]> = inputs.iter().map(|bytes| &**bytes).collect();
    run(&inputs, &mut outputs.iter_mut().map(|bytes| &mut **bytes).collect::<Vec<_>>())
}
