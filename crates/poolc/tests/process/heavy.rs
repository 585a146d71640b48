//! Checks that take gigabytes or minutes: `cargo test --release -p poolc --features heavy-tests --test process`.

use crate::{alone, mappings, small_kernel};
use poolc::ir::{Func, Machine, Role};
use poolc::passes::{Scheduler, optimise};
use poolc::{Description, Direction, Lowered, Options, Schedule, Target};

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
fn a_tensor_past_two_to_the_31_has_the_right_last_value_and_index() {
    let _turn = alone();
    let (rows, columns) = (32_800, 65_536);
    let mut x = vec![1u8; rows * columns];
    x[rows * columns - 1] = 200;
    for target in Target::available() {
        let plane = Description::max().shape([rows, columns]).kernel(8);
        let line = Description::max().shape([x.len()]).kernel(64);
        for description in [plane.clone(), plane.kernel("global"), line] {
            let options = Options { target: target.clone(), ..Options::default() };
            let kernel = description.dtype("u8").indices(true).compile_with(options).unwrap();
            let cells = kernel.output_shape().iter().product();
            let (mut y, mut indices) = (vec![0; cells], vec![0; cells]);
            kernel.run_with_indices(&x, &mut y, &mut indices).unwrap();
            assert_eq!((y.pop(), indices.pop()), (Some(200), Some(x.len() as i64 - 1)));
            assert!(y.iter().all(|cell| *cell == 1));
        }
    }
}

/// The schedule follows the caches, so this tries those of several CPUs and not only of this one.
#[test]
fn scratch_stays_small_beside_a_large_input() {
    let image = Description::max().shape([1, 3, 8000, 8000]).layout("NCHW").stride(1).pad("same");
    let volume = Description::avg().shape([1, 400, 400, 400, 3]).layout("NDHWC").stride(2).pad("same");
    let caches = [(32, 256), (32, 512), (32, 1024), (48, 1024), (48, 1280), (48, 2048)];
    let machines = [Target::Cranelift, Target::Avx2, Target::Avx512, Target::Avx512Vbmi]
        .map(|target| caches.map(|(l1, l2)| Machine { l1_bytes: l1 << 10, l2_bytes: l2 << 10, ..target.machine() }));
    for description in
        [image.clone().kernel(3), image.clone().kernel(101), image.kernel(5).indices(true), volume.kernel(3)]
    {
        let (pool, mut input) = (description.pool().unwrap(), None);
        let mut keep_first = |_, func: &Func| _ = input.get_or_insert_with(|| func.clone());
        Lowered::observed(&pool, Direction::Forward, &Options::default(), &mut keep_first).unwrap();
        let input_bytes = 4 * pool.input_shape().iter().product::<i64>();
        for &machine in machines.as_flattened() {
            let mut func = input.clone().unwrap();
            optimise(&mut func, &mut Scheduler::new(machine, Schedule::default()), &mut |_, _| {}).unwrap();
            let scratch = func.buffers.iter().filter(|buffer| buffer.role == Role::Scratch);
            let bytes: i64 = scratch.map(|buffer| buffer.len * buffer.dtype.bytes() as i64).sum();
            assert!(bytes < input_bytes / 50, "{bytes} bytes on {machine:?} for {pool:?}");
        }
    }
}

#[test]
fn a_hundred_thousand_kernels_leave_nothing_behind() {
    let _turn = alone();
    let churn = |count: usize| {
        (0..count).for_each(|number| drop(small_kernel(1 + number % 16)));
        (resident_bytes(), mappings().len())
    };
    let (before, after) = (churn(1000), churn(100_000));
    assert!(after.0 <= before.0 + (1 << 20) && after.1 <= before.1 + 2, "{before:?} became {after:?}");
}

#[test]
fn fifty_thousand_kernels_can_be_alive() {
    let _turn = alone();
    let kernels: Vec<_> = (0..50_000).map(|_| small_kernel(2)).collect();
    for kernel in &kernels {
        assert_eq!(kernel.run_to_vec(&[1f32, 2.0]), Ok(vec![2f32]));
        // This loads the kernel's second piece of code.
        assert!(kernel.run_to_vec::<_, f32>(&[f32::NAN, 2.0]).unwrap()[0].is_nan());
    }
    assert!(mappings().len() < 5000, "{} mappings", mappings().len());
}
