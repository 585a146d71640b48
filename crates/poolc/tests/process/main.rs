//! What kernels do to the process around them: its memory, its threads, its children and its float mode.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

#[cfg(feature = "heavy-tests")]
mod heavy;

use poolc::ndarray::{Array3, s};
use poolc::{Description, Kernel, Tensor, TensorMut, Workers};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: It hands every request to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: The caller has made the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: The caller has made the same promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// These tests look at the whole process, so they take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The permissions and the size of each mapping.
fn mappings() -> Vec<(String, usize)> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.splitn(4, ['-', ' ']).collect();
        let [start, end] = [0, 1].map(|at| usize::from_str_radix(fields[at], 16).unwrap());
        (line.split(' ').nth(1).unwrap().to_owned(), end - start)
    };
    fs::read_to_string("/proc/self/maps").unwrap().lines().map(parse).collect()
}

fn executable_bytes() -> usize {
    mappings().iter().filter(|(permissions, _)| permissions.contains('x')).map(|(_, bytes)| bytes).sum()
}

/// A kernel that gives the maximum of its `len` cells.
fn small_kernel(len: usize) -> Kernel {
    Description::max().shape([len]).kernel("global").compile().unwrap()
}

fn planes_kernel() -> Kernel {
    Description::max().shape([16, 64, 64]).layout("CHW").kernel(9).stride(1).pad(4).compile().unwrap()
}

/// Whether the kernel spreads a constant over its output.
fn works(kernel: &Kernel, workers: Workers, value: f32) -> bool {
    let (x, mut y) = (Array3::from_elem([16, 64, 64], value), Array3::<f32>::zeros([16, 64, 64]));
    let result = kernel.call().workers(workers).forward(Tensor::from_array(&x), TensorMut::from_array(&mut y), None);
    result.is_ok() && y.iter().all(|cell| *cell == value || (cell.is_nan() && value.is_nan()))
}

#[test]
fn code_is_never_writable_and_goes_with_its_kernel() {
    let _turn = alone();
    let before = executable_bytes();
    let kernels: Vec<_> = (1..=100).map(small_kernel).collect();
    assert!(kernels[1].run_to_vec::<_, f32>(&[f32::NAN, 1.0]).unwrap()[0].is_nan());
    assert!(executable_bytes() >= before + 100 * 4096);
    assert!(mappings().iter().all(|(permissions, _)| !permissions.contains("wx")));
    drop(kernels);
    assert_eq!(executable_bytes(), before);
}

#[test]
fn a_repeated_call_allocates_nothing() {
    let _turn = alone();
    let kernel = planes_kernel();
    let (mut x, mut y) = (Array3::<f32>::zeros([16, 64, 65]), Array3::<f32>::zeros([16, 64, 64]));
    x[[9, 9, 9]] = f32::NAN;
    let mut calls = || {
        for workers in [Workers::AtMost(1), Workers::Exactly(3)] {
            let x = x.slice(s![.., .., 1..]);
            kernel
                .call()
                .workers(workers)
                .forward(Tensor::from_array(&x), TensorMut::from_array(&mut y), None)
                .unwrap();
        }
    };
    calls();
    let before = ALLOCATIONS.get();
    (0..10).for_each(|_| calls());
    assert_eq!(ALLOCATIONS.get(), before);
}

#[test]
fn idle_workers_sleep() {
    let _turn = alone();
    assert!(works(&planes_kernel(), Workers::Exactly(3), 1.0));
    let is_asleep = |number| {
        let threads = fs::read_dir("/proc/self/task").unwrap();
        let mut states = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("stat")).ok());
        states.any(|state| state.contains(&format!("(poolc-{number}) S")))
    };
    let mut looks = (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
    assert!(looks.any(|_| is_asleep(1) && is_asleep(2)));
}

#[test]
fn a_child_forked_at_any_moment_runs_and_compiles() {
    let _turn = alone();
    let (kernel, is_over) = (planes_kernel(), AtomicBool::new(false));
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let keep_on = |job: fn(&Kernel) -> bool| {
            let (kernel, is_over) = (&kernel, &is_over);
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    assert!(job(kernel));
                }
            })
        };
        keep_on(|kernel| works(kernel, Workers::Exactly(3), 2.0));
        keep_on(|_| works(&planes_kernel(), Workers::Exactly(2), f32::NAN));
        let statuses = (0..20).map(|_| {
            let mut status = -1;
            // SAFETY: The child uses only poolc and the allocator, and leaves by `_exit`. The alarm ends it if it hangs.
            unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::alarm(60);
                    let is_right = |kernel: &Kernel| works(kernel, Workers::Exactly(3), f32::NAN);
                    libc::_exit(i32::from(!(is_right(&kernel) && is_right(&planes_kernel()))));
                }
                libc::waitpid(child, &mut status, 0);
            }
            status
        });
        let statuses = statuses.collect();
        is_over.store(true, Relaxed);
        statuses
    });
    assert_eq!(statuses, [0; 20]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_callers_float_mode_is_ignored_and_kept() {
    /// Sets MXCSR, and returns what it was.
    fn swap_mode(mode: u32) -> u32 {
        let mut old = 0;
        // SAFETY: The test does no float arithmetic of its own while the mode is unusual.
        unsafe { std::arch::asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &raw mut old, in(reg) &raw const mode) };
        old
    }

    let _turn = alone();
    let tiny = f32::from_bits(1);
    let cases = [
        (Description::sum(), [tiny, tiny, 1.0, 1e-10], [2, 1f32.to_bits()]),
        (Description::max(), [0.0, tiny, f32::NAN, 1.0], [1, f32::NAN.to_bits()]),
    ];
    // The default; with the invalid flag up; rounding up and flushing subnormals; trapping on everything.
    for mode in [0x1f80, 0x1f81, 0xdfc0, 0x0000] {
        for (description, x, expected) in &cases {
            let (kernel, mut y) = (description.clone().shape([4]).kernel(2).compile().unwrap(), [0f32; 2]);
            let saved = swap_mode(mode);
            let result = kernel.run(x, &mut y);
            assert_eq!((swap_mode(saved), result), (mode, Ok(())));
            assert_eq!(y.map(|cell| if cell.is_nan() { f32::NAN } else { cell }.to_bits()), *expected);
        }
    }
}
