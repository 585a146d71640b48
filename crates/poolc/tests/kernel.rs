//! Calling kernels: every kind of tensor, every way to share the work, and arguments that must be refused.
#![allow(unsafe_code)]

use poolc::half::f16;
use poolc::ir::pool::Border;
use poolc::ndarray::{Array, Array2, Array4, Axis, Ix4, array, s};
use poolc::{DType, Description, Direction, Error, Kernel, Lowered, Options, Side, Target, Tensor, TensorMut, Workers};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const SHAPE: [usize; 4] = [3, 8, 40, 44];

fn compile(json: &str) -> Kernel {
    Description::from_json(json).unwrap().compile().unwrap()
}

fn stem() -> Description {
    Description::max().shape(SHAPE).layout("NCHW").kernel(3).stride(2).pad(1)
}

fn random(shape: [usize; 4]) -> Array4<f32> {
    let mut rng = fastrand::Rng::with_seed(1);
    Array::from_shape_simple_fn(shape, || rng.f32() - 0.5)
}

/// What the oracle makes of `x`, whatever its batch size. NaNs have one pattern of bits.
fn expected(x: &Array4<f32>) -> Vec<u32> {
    let pool = stem().shape(x.shape()).pool().unwrap();
    let cells: Vec<f32> = x.iter().copied().collect();
    let outputs = poolc::interpret(&pool, Direction::Forward, &[bytemuck::cast_slice(&cells)]).unwrap();
    bits(&bytemuck::pod_collect_to_vec(&outputs[0]))
}

fn bits<'a>(cells: impl IntoIterator<Item = &'a f32>) -> Vec<u32> {
    cells.into_iter().map(|cell| if cell.is_nan() { f32::NAN } else { *cell }.to_bits()).collect()
}

fn run(call: poolc::Call, x: &Array4<f32>) -> Vec<u32> {
    let mut y = Array4::<f32>::zeros([x.len_of(Axis(0)), 8, 20, 22]);
    call.forward(Tensor::from_array(x), TensorMut::from_array(&mut y), None).unwrap();
    bits(&y)
}

fn problem<T: std::fmt::Debug>(result: poolc::Result<T>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn typed_paths_take_every_kind_of_element() {
    let halves = compile(r#"{"op": "avg", "shape": [2], "dtype": "f16", "kernel": 2}"#);
    assert_eq!(halves.apply(&array![f16::ONE, f16::ZERO]).unwrap(), array![f16::from_f32(0.5)]);
    let flags = compile(r#"{"op": "max", "shape": [4], "dtype": "bool", "kernel": 2}"#);
    assert_eq!(flags.run_to_vec(&[false, false, true, false]), Ok(vec![false, true]));
    let sums = compile(r#"{"op": "sum", "shape": [2], "dtype": "u8", "kernel": 2}"#);
    assert_eq!(sums.apply_as(&array![200u8, 200]), Ok(array![400i64]));
    let winners = compile(r#"{"op": "min", "shape": [4], "dtype": "i16", "kernel": 2, "indices": true}"#);
    assert_eq!(winners.apply_with_indices(&array![3i16, -1, 2, 2]), Ok((array![-1, 2], array![1, 2])));
    let empty = compile(r#"{"op": "max", "shape": [0, 4], "layout": "NW", "kernel": 2}"#);
    assert_eq!(empty.apply(&Array2::<f32>::zeros((0, 4))).unwrap().shape(), [0, 2]);
}

#[test]
fn views_give_the_answer_of_their_copy() {
    let kernel = stem().compile().unwrap();
    let (large, last, row) = (random([4, 20, 50, 90]), random([3, 40, 44, 8]), random([1, 1, 1, 44]));
    let views = [
        large.slice(s![1.., 2..10, 5..45, 1..45]),
        large.slice(s![..3;-1, ..16;2, ..40;-1, ..88;-2]),
        last.view().permuted_axes([0, 3, 1, 2]),
        row.broadcast(SHAPE).unwrap(),
    ];
    for x in views {
        assert_eq!(bits(&kernel.apply(&x).unwrap()), expected(&x.to_owned()));
        let mut around = Array4::from_elem([3, 8, 20, 44], 9.0f32);
        kernel.apply_into(&x, &mut around.slice_mut(s![.., ..;-1, .., 1..;2])).unwrap();
        assert_eq!(bits(around.slice(s![.., ..;-1, .., 1..;2])), expected(&x.to_owned()));
        assert!(around.slice(s![.., .., .., ..;2]).iter().all(|gap| *gap == 9.0));
    }
}

#[test]
fn more_stride_patterns_than_the_cache_holds_stay_right() {
    let kernel = compile(r#"{"op": "sum", "shape": [2], "kernel": 2}"#);
    let x = Array::range(0.0f32, 50.0, 1.0);
    for step in (1..40).chain(1..40) {
        assert_eq!(kernel.apply(&x.slice(s![..=step; step])), Ok(array![step as f32]));
    }
}

#[test]
fn any_batch_takes_other_extents_only_when_asked() {
    let kernel = stem().compile().unwrap();
    for batch in [0, 1, 3, 7] {
        let mut x = random([batch, 8, 40, 44]);
        x.invert_axis(Axis(0));
        assert_eq!(run(kernel.call().any_batch().workers(Workers::Exactly(3)), &x), expected(&x));
    }
    let refusal = problem(kernel.apply(&random([2, 8, 40, 44])));
    assert_eq!(refusal, "x has shape [2, 8, 40, 44], but must have [3, 8, 40, 44]");
    assert!(!compile(r#"{"op": "max", "shape": [4, 4], "kernel": 2}"#).has_batch_axis());
}

#[test]
fn whoever_works_the_answer_is_the_same() {
    let (kernel, x) = (stem().compile().unwrap(), random(SHAPE));
    let (answer, parts_run) = (expected(&x), AtomicUsize::new(0));
    let on_threads = |count: usize, part: &(dyn Fn(usize) + Sync)| {
        parts_run.fetch_add(count, Relaxed);
        std::thread::scope(|scope| (0..count).for_each(|index| _ = scope.spawn(move || part(index))));
    };
    let careless = |_: usize, part: &(dyn Fn(usize) + Sync)| [1, 1, usize::MAX].into_iter().for_each(part);
    let hosts = [Workers::Host(2, &on_threads), Workers::Host(4, &careless), Workers::Host(4, &|_, _| {})];
    for workers in [Workers::AtMost(1), Workers::AtMost(64), Workers::Exactly(5)].into_iter().chain(hosts) {
        assert_eq!(run(kernel.call().workers(workers).guard_scratch(Side::End), &x), answer);
    }
    let many = random([30, 8, 40, 44]);
    parts_run.store(0, Relaxed);
    assert_eq!(run(kernel.call().any_batch().workers(hosts[0]), &many), expected(&many));
    assert_eq!(parts_run.load(Relaxed), 2);

    let mut y = Array4::<f32>::zeros([3, 8, 20, 22]);
    let mut part = |index| {
        let call = kernel.call().workers(Workers::Part { index, count: 7 });
        call.forward(Tensor::from_array(&x), TensorMut::from_array(&mut y), None)
    };
    (0..7).rev().try_for_each(&mut part).unwrap();
    assert_eq!(problem(part(7)), "part 7 is not one of 7");
    assert_eq!(bits(&y), answer);
}

#[test]
fn nans_come_through_wherever_and_whenever_they_appear() {
    for target in Target::available() {
        let kernel = stem().compile_with(Options { target, ..Options::default() }).unwrap();
        let cells = 16 * 8 * 40 * 44;
        for nans in [0..0, cells - 1..cells, 0..cells, 0..1, cells / 2..cells / 2 + 1, 0..1, 0..0] {
            let mut x = random([16, 8, 40, 44]);
            x.as_slice_mut().unwrap()[nans].fill(f32::NAN);
            let answer = expected(&x);
            for workers in [Workers::AtMost(1), Workers::Exactly(2)] {
                assert_eq!(run(kernel.call().any_batch().workers(workers), &x), answer);
            }
        }
    }
}

#[test]
fn many_threads_compile_and_share_one_kernel() {
    let (shared, x) = (stem().compile().unwrap(), random(SHAPE));
    let answer = expected(&x);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| {
                let own = stem().compile().unwrap();
                let reversed = x.slice(s![..;-1, .., .., ..]);
                for kernel in [&shared, &own].repeat(20) {
                    assert_eq!(run(kernel.call().workers(Workers::Exactly(3)), &x), answer);
                    assert_eq!(bits(kernel.apply(&reversed).unwrap().slice(s![..;-1, .., .., ..])), answer);
                }
            });
        }
    });
}

#[test]
fn backward_uses_what_the_op_needs() {
    let (x, dy, at) = (array![1.0f32, 5.0, -7.0], array![10.0f32, 1.0], array![0i64, -1]);
    let gradient = |description: Description, has_x: bool, has_indices: bool| {
        let mut dx = array![9.0f32, 9.0, 9.0];
        let (x, at) = (has_x.then(|| Tensor::from_array(&x)), has_indices.then(|| Tensor::from_array(&at)));
        let kernel = description.shape([3]).kernel(2).stride(1).compile()?;
        kernel.backward(Tensor::from_array(&dy), x, at, TensorMut::from_array(&mut dx)).map(|()| dx.to_vec())
    };
    assert_eq!(gradient(Description::sum(), false, false), Ok(vec![10.0, 11.0, 1.0]));
    assert_eq!(gradient(Description::max(), true, false), Ok(vec![0.0, 11.0, 0.0]));
    assert_eq!(gradient(Description::max(), true, true), Ok(vec![10.0, 0.0, 0.0]));
    assert_eq!(gradient(Description::lp().p("inf"), true, true), Ok(vec![0.0, 10.0, -1.0]));
    assert_eq!(problem(gradient(Description::max(), false, false)), "backward of this op needs x or indices");
    assert_eq!(problem(gradient(Description::lp(), false, true)), "backward of this op needs x");
}

#[test]
fn a_bad_index_is_an_error_on_any_thread() {
    let kernel = stem().compile().unwrap();
    let (y, mut x) = (random([3, 8, 20, 22]), random(SHAPE));
    let mut indices = Array::from_elem(y.raw_dim(), -1i64);
    indices[[2, 7, 19, 21]] = 40 * 44;
    for workers in [Workers::AtMost(1), Workers::Exactly(4)] {
        let (y, indices) = (Tensor::from_array(&y), Tensor::from_array(&indices));
        let result = kernel.call().workers(workers).unpool(y, indices, TensorMut::from_array(&mut x));
        assert!(matches!(result, Err(Error::Argument(message)) if message.contains("index")));
    }
}

/// Most seeds draw a gather, which must hand over to a scatter.
#[test]
fn an_index_may_name_a_cell_outside_its_window() {
    let pool = Description::max().shape([6]).kernel(2).pool().unwrap();
    for seed in 0..8 {
        let kernel = Kernel::new(pool.clone(), Options { schedule_seed: Some(seed), ..Options::default() }).unwrap();
        for (at, expected) in [([1i64, 2, -1], [0, 1, 2, 0, 0, 0]), ([5, 2, 2], [0, 0, 6, 0, 0, 1])] {
            let (dy, at, mut dx) = (array![1.0f32, 2.0, 4.0], Array::from_iter(at), Array::from_elem(6, 9.0f32));
            let (dy, at) = (Tensor::from_array(&dy), Tensor::from_array(&at));
            kernel.backward(dy, None, Some(at), TensorMut::from_array(&mut dx)).unwrap();
            assert_eq!(dx.to_vec(), expected.map(|cell: u8| f32::from(cell)));
        }
    }
}

/// A call would hide a needless fault by starting again, so this runs the gather's IR, in tiles whose halos stick out.
#[test]
fn a_gather_faults_only_on_an_index_outside_its_window() {
    for (pad, outputs) in [(0, 7), (1, 9)] {
        let json =
            format!(r#"{{"op": "max", "shape": [9, 9], "kernel": 3, "stride": 1, "pad": {pad}, "indices": true}}"#);
        let pool = Description::from_json(&json).unwrap().pool().unwrap();
        let options =
            Options { schedule: r#"{"gather": true, "tile": [3, 3]}"#.parse().unwrap(), ..Options::default() };
        let lowered = Lowered::new(&pool, Direction::BackwardFromIndices, &options).unwrap();
        let faults = |row: i64, column: i64, index: i64| {
            let mut indices = vec![-1; (outputs * outputs) as usize];
            indices[(row * outputs + column) as usize] = index;
            let (dy, mut dx) = (vec![0; 4 * indices.len()], [0; 4 * 81]);
            poolc_interp::run(lowered.ir(), &[&dy, bytemuck::cast_slice(&indices)], &mut [&mut dx]).is_err()
        };
        for (row, column) in [(0, 0), (4, 0), (4, 4), (outputs - 1, outputs - 1)] {
            let holds = |at: i64, output: i64| (0..3).contains(&(at + pad - output));
            for index in (-11..92).chain([(1 << 32) + 40, 40 - (1 << 32), (1 << 32) - 1]) {
                let is_held = (0..81).contains(&index) && holds(index / 9, row) && holds(index % 9, column);
                assert_eq!(faults(row, column, index), !is_held && index != -1, "{json}: {index} at {row}, {column}");
            }
        }
    }
}

/// Only eight windows hold a cell, however far apart its taps are, so a scatter adds them in `f32` as a gather does.
#[test]
fn a_dilated_gradient_has_the_same_bits_in_parts() {
    let kernel = compile(r#"{"op": "max", "shape": [11, 11, 11], "kernel": 2, "stride": 1, "dilation": 5}"#);
    let (mut dy, mut at) = (Array::zeros([6, 6, 6]), Array::from_elem([6, 6, 6], -1i64));
    for (window, value) in [([0, 0, 0], 1e8f32), ([0, 5, 0], 1.0), ([5, 5, 5], -1e8)] {
        (dy[window], at[window]) = (value, 5 * 121 + 5 * 11 + 5);
    }
    for workers in [Workers::AtMost(1), Workers::Part { index: 0, count: 1 }] {
        let mut dx = Array::from_elem([11, 11, 11], 9.0f32);
        let (dy, at) = (Tensor::from_array(&dy), Tensor::from_array(&at));
        kernel.call().workers(workers).backward(dy, None, Some(at), TensorMut::from_array(&mut dx)).unwrap();
        assert_eq!(dx[[5, 5, 5]], (1e8 + 1.0) - 1e8);
    }
}

#[test]
fn arguments_of_the_wrong_kind_are_refused() {
    let kernel = compile(r#"{"op": "max", "shape": [4], "kernel": 2}"#);
    assert_eq!(problem(kernel.run(&[0f32; 5], &mut [0f32; 2])), "a slice of 5 elements does not have the shape [4]");
    assert_eq!(problem(kernel.run(&[0f32; 4], &mut [0i32; 2])), "y has dtype i32, but must have f32");
    assert_eq!(problem(kernel.apply(&Array2::<f32>::zeros((1, 4)))), "x has shape [1, 4], but must have [4]");
    let extra = problem(kernel.run_with_indices(&[0f32; 4], &mut [0.0; 2], &mut [0; 2]));
    assert_eq!(extra, "this op reads x and writes y, but was given 1 to read and 2 to write");
    assert!(problem(stem().compile_with(Options { threads: Some(0), ..Options::default() })).contains("threads"));

    let view = |len, shape, strides| Tensor::from_bytes(&[0; 64][..len], DType::F32, shape, strides).map(drop);
    assert_eq!(view(28, &[2, 2], Some(&[-5, 1])), Ok(()));
    assert_eq!(problem(view(27, &[2, 2], Some(&[-5, 1]))), "this f32 tensor of shape [2, 2] takes 28 bytes, not 27");
    assert!(view(20, &[2, 2], None).is_err() && view(64, &[2, 2], Some(&[1])).is_err());
    assert!(view(64, &[usize::MAX; 3], Some(&[isize::MIN, isize::MAX, isize::MIN])).is_err());
    assert!(view(0, &[1 << 32, 1 << 32], None).is_err());
}

#[test]
fn a_bool_output_holds_only_bools() {
    let kernel = compile(r#"{"op": "max", "shape": [2], "dtype": "bool", "kernel": 2}"#);
    let x = Tensor::from_bytes(&[0, 7], DType::Bool, &[2], None).unwrap();
    assert!(problem(kernel.forward(x, TensorMut::from_slice(&mut [false], &[1]).unwrap(), None)).contains("bool"));
    let pool = poolc::Pool { border: Border::Constant(7), ..kernel.pool().clone() };
    assert!(problem(Kernel::new(pool, Options::default())).contains("0 or 1"));
}

/// The cells of a 2 by 3 tensor.
fn cells(first: isize, strides: [isize; 2]) -> Vec<isize> {
    (0..6).map(|cell| first + cell / 3 * strides[0] + cell % 3 * strides[1]).collect()
}

#[test]
fn overlap_is_always_refused_and_taking_turns_is_not() {
    let kernel = compile(r#"{"op": "max", "shape": [2, 3], "dtype": "u8", "kernel": 1}"#);
    let mut memory = [0u8; 100];
    let start = memory.as_mut_ptr();
    let copy = |(from, from_strides): (isize, [isize; 2]), (to, to_strides): (isize, [isize; 2])| {
        // SAFETY: All the cells lie in `memory`, which nothing else uses.
        unsafe {
            let x = Tensor::from_raw_parts(start.offset(from), DType::U8, &[2, 3], Some(&from_strides))?;
            kernel.forward(x, TensorMut::from_raw_parts(start.offset(to), DType::U8, &[2, 3], Some(&to_strides))?, None)
        }
    };
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..600 {
        let [x, y] = [(); 2].map(|()| (rng.isize(44..56), [rng.isize(-8..=8), rng.isize(-3..=3)]));
        let (read, written) = (cells(x.0, x.1), cells(y.0, y.1));
        let clashes = |(at, cell): (usize, &isize)| read.contains(cell) || written[..at].contains(cell);
        if written.iter().enumerate().any(clashes) {
            assert!(problem(copy(x, y)).contains("may overlap"), "{x:?} {y:?}");
        }
    }
    assert_eq!(copy((0, [6, 1]), (3, [6, 1])), Ok(()));
    assert_eq!(copy((0, [6, 2]), (1, [6, 2])), Ok(()));
    assert_eq!(copy((0, [3, 1]), (6, [3, 1])), Ok(()));

    let mut both = Array2::from_shape_fn((2, 6), |(row, column)| (6 * row + column) as u8);
    let (x, mut y) = both.multi_slice_mut((s![.., ..;2], s![.., 1..;2]));
    kernel.apply_into(&x, &mut y).unwrap();
    assert_eq!(both, array![[0, 0, 2, 2, 4, 4], [6, 6, 8, 8, 10, 10]]);
}

#[test]
fn a_huge_window_over_four_cells_is_no_work() {
    let kernel = Description::max().shape([4]).kernel(1i64 << 33).pad(1i64 << 32).stride(1).compile().unwrap();
    assert_eq!(kernel.run_to_vec(&[1f32, 4.0, 2.0, 3.0]), Ok(vec![4f32; 5]));
}

#[test]
fn a_divisor_may_be_past_the_range_of_f32() {
    let padded = Description::avg().shape([1; 4]).kernel([1i64 << 40; 4]).pad("same").count_pad(true);
    assert_eq!(padded.compile().unwrap().run_to_vec(&[2f32.powi(100)]), Ok(vec![2f32.powi(-60)]));
    let tiny = Description::avg().shape([1]).kernel(1).divisor(2f64.powi(-160));
    assert_eq!(tiny.compile().unwrap().run_to_vec(&[2f32.powi(-100)]), Ok(vec![2f32.powi(60)]));
}

#[test]
fn a_cell_that_gets_many_gradients_loses_none_of_them() {
    // Each of the small ones would vanish if it were added to the first in `f32`.
    let (mut x, mut dy) = (Array::zeros(1025), Array::from_elem(1025, 2f32.powi(-25)));
    (x[512], dy[0]) = (1f32, 1.0);
    let gradient = |description: Description, x: &Array<f32, _>| {
        let (kernel, mut dx) = (description.shape(x.shape()).stride(1).compile().unwrap(), x.clone());
        let (dy, x) = (Tensor::from_array(&dy), Tensor::from_array(x));
        kernel.backward(dy, Some(x), None, TensorMut::from_array(&mut dx)).unwrap();
        dx.sum()
    };
    let total = 1.0 + 2f32.powi(-15);
    assert_eq!(gradient(Description::max().kernel(1025).pad(512), &x), total);
    assert_eq!(gradient(Description::sum().kernel(1).pad(512).border("edge"), &array![0.0]), total);
}

#[test]
fn the_gradient_of_a_long_edge_border_is_accurate() {
    let kernel = Description::avg().shape([3000]).kernel(4001).stride(1).pad(2000).border("edge").compile().unwrap();
    let (dy, mut dx) = (Array::from_elem(3000, 0.1f32), Array::<f32, _>::zeros(3000));
    kernel.backward(Tensor::from_array(&dy), None, None, TensorMut::from_array(&mut dx)).unwrap();
    // Window `n` holds the first cell `2001 - n` times.
    let exact = f64::from(0.1f32) * (2001.0 * 2002.0 / 2.0) / 4001.0;
    assert!((f64::from(dx[0]) / exact - 1.0).abs() < 1e-5, "{} is not {exact}", dx[0]);
}

#[test]
fn an_output_too_large_to_allocate_is_an_error() {
    let kernel =
        Description::max().shape([1, 1, 1, 1]).layout("NCHW").output_size([1 << 22, 1 << 23]).compile().unwrap();
    let result = kernel.apply(&Array::<f32, Ix4>::zeros([1; 4]));
    assert_eq!(result, Err(Error::Limit("cannot allocate 140737488355328 bytes for an output".into())));
}

#[test]
fn only_an_output_beyond_the_caches_is_streamed_and_fenced() {
    for (batch, is_large) in [(1, false), (64, true)] {
        let pool = Description::max().shape([batch, 112, 112, 64]).layout("NHWC").kernel(2).pool().unwrap();
        let options = Options { target: poolc::Target::Avx2, ..Options::default() };
        let assembly = Lowered::new(&pool, Direction::Forward, &options).unwrap().assembly().unwrap();
        assert_eq!(["vmovntps", "sfence"].map(|word| assembly.contains(word)), [is_large; 2]);
    }
}

#[test]
fn dumps_and_objects_need_not_be_for_this_cpu() {
    let lower = |target: &str| {
        let options = Options { target: target.parse().unwrap(), ..Options::default() };
        Lowered::new(&stem().pool().unwrap(), Direction::Forward, &options).unwrap()
    };
    assert!(lower("avx512").assembly().unwrap().contains("zmm"));
    assert!(lower("aarch64-apple-darwin").clif().unwrap().contains("fmax"));
    for (target, magic) in [("aarch64-apple-darwin", &b"\xcf\xfa"[..]), ("x86_64-pc-windows-msvc", b"\x64\x86")] {
        let object = lower(target).emit("stem").unwrap();
        assert!(object.bytes.starts_with(magic));
        assert!(object.header.contains("int stem(const float *x, float *y, void *scratch);"));
    }
    let lowered = lower("avx2");
    for name in ["", "1st", "_hidden", "a b", "x(); //", "é", "int", "while", "size_t"] {
        assert!(problem(lowered.emit(name)).contains(&format!("{name:?}")));
    }
}

/// The tile suits only a scatter, and the cost model would rather gather.
#[test]
fn a_forced_tile_decides_between_gather_and_scatter() {
    let pool = Description::max().shape([64, 64, 32]).layout("HWC").kernel(2).pool().unwrap();
    let gathers = |schedule: &str| {
        let options = Options { schedule: schedule.parse().unwrap(), ..Options::default() };
        Lowered::new(&pool, Direction::Backward, &options).unwrap().schedule().gather
    };
    assert_eq!([gathers("{}"), gathers(r#"{"tile": [33, 33, 32]}"#)], [Some(true), Some(false)]);
}

#[test]
fn a_header_declares_wide_indices_however_the_kernel_reads_them() {
    let pool = Description::max().shape([6]).kernel(2).pool().unwrap();
    let options = Options { schedule: r#"{"gather": true}"#.parse().unwrap(), ..Options::default() };
    let header = Lowered::new(&pool, Direction::Unpool, &options).unwrap().emit("unpool").unwrap().header;
    assert!(header.contains("const int64_t *indices") && header.contains("_INDICES_LEN 3 "), "{header}");
}
