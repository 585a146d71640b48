//! Runs a function whose first two buffers are its input and its output, on the CPU and on the interpreter.
#![allow(unsafe_code)]

use iced_x86::{CpuidFeature, Decoder, DecoderOptions, Mnemonic};
use poolc_ir::{Buffer, Func, Op, Role, Verified};
use poolc_jit::Target;
use poolc_x86::{Input, Isa, Leaf};
use std::ffi::c_int;

const PAGE: usize = 4096;
const FE_INVALID: c_int = 1;
/// What the output holds where nothing is stored.
const UNTOUCHED: u8 = 0x5a;
const SCRATCH_OFFSET: usize = 24;

unsafe extern "C" {
    safe fn feclearexcept(flags: c_int) -> c_int;
    safe fn fetestexcept(flags: c_int) -> c_int;
}

/// Bytes that touch an inaccessible page at one end.
struct Guarded {
    mapping: *mut u8,
    size: usize,
    bytes: *mut [u8],
}

impl Guarded {
    fn new(contents: &[u8], at_end: bool, protection: c_int) -> Self {
        let usable = contents.len().next_multiple_of(PAGE);
        let size = usable + 2 * PAGE;
        // SAFETY: the mapping is new, and only the pages between its guards are written, once they are writable.
        unsafe {
            let mapping = libc::mmap(std::ptr::null_mut(), size, 0, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0);
            assert_eq!(libc::mprotect(mapping.add(PAGE), usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            let start = mapping.cast::<u8>().add(PAGE + if at_end { usable - contents.len() } else { 0 });
            start.copy_from(contents.as_ptr(), contents.len());
            assert_eq!(libc::mprotect(mapping.add(PAGE), usable, protection), 0);
            Self { mapping: mapping.cast(), size, bytes: std::ptr::slice_from_raw_parts_mut(start, contents.len()) }
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        // SAFETY: nothing points into the mapping any more.
        unsafe { libc::munmap(self.mapping.cast(), self.size) };
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub output: Vec<u64>,
    pub raised_invalid: bool,
}

fn to_bytes(buffer: &Buffer, elements: &[u64]) -> Vec<u8> {
    elements.iter().flat_map(|element| element.to_le_bytes().into_iter().take(buffer.dtype.bytes())).collect()
}

fn to_elements(buffer: &Buffer, bytes: &[u8]) -> Vec<u64> {
    let element = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(buffer.dtype.bytes()).map(element).collect()
}

fn blank(buffer: &Buffer) -> Vec<u8> {
    vec![UNTOUCHED; buffer.len as usize * buffer.dtype.bytes()]
}

pub fn interpret(func: &Func, input: &[u64]) -> Vec<u64> {
    let mut output = blank(&func.buffers[1]);
    poolc_interp::run(func, &[&to_bytes(&func.buffers[0], input)], &mut [&mut output]).unwrap();
    to_elements(&func.buffers[1], &output)
}

/// The leaf's ops, and the values of the variable to call it with: a body that is one loop stays outside.
fn outline(func: &Func) -> (&[Op], std::ops::Range<i64>) {
    match &func.body[..] {
        [Op::Loop(nest)] => (&nest.body, nest.start.constant..nest.end.constant),
        ops => (ops, 0..1),
    }
}

pub fn compile(func: &Verified, isa: Isa, assume_no_nan: bool) -> Leaf {
    assert!(func.body.iter().all(|op| poolc_x86::supports(func, op, isa)));
    let leaf = poolc_x86::compile(func, outline(func).0, isa, &[0, 0, SCRATCH_OFFSET], assume_no_nan);
    check_features(&leaf, isa);
    leaf
}

/// A leaf may need only the CPU features that `Target::runs_here` asks for, and those of every x86-64.
fn check_features(leaf: &Leaf, isa: Isa) {
    use CpuidFeature::*;
    let is_detected = |feature: &CpuidFeature| match feature {
        INTEL8086 | INTEL186 | INTEL286 | INTEL386 | X64 | CMOV | MULTIBYTENOP | SSE | AVX | AVX2 | F16C => true,
        AVX512F | AVX512BW | AVX512DQ | AVX512VL => isa >= Isa::Avx512,
        AVX512_VBMI => isa >= Isa::Avx512Vbmi,
        _ => false,
    };
    let instructions = Decoder::new(64, &leaf.code, DecoderOptions::NONE).into_iter();
    for instruction in instructions.take_while(|instruction| instruction.mnemonic() != Mnemonic::Ret) {
        let features = instruction.cpuid_features();
        assert!(
            !instruction.is_invalid() && features.iter().all(is_detected),
            "{isa:?}: {:?} needs {features:?}",
            instruction.code()
        );
    }
}

/// Runs with the buffers against a guard page at either end. Gives nothing if the CPU lacks `isa`.
pub fn run(func: &Verified, isa: Isa, leaf: &Leaf, input: &[u64]) -> Option<Outcome> {
    let is_there = [Target::Avx2, Target::Avx512, Target::Avx512Vbmi][isa as usize].runs_here();
    let code = is_there.then(|| Guarded::new(&leaf.code, false, libc::PROT_READ | libc::PROT_EXEC))?;
    let [first, second] = [false, true].map(|at_end| {
        let buffers = Vec::from_iter(func.buffers.iter().map(|buffer| match buffer.role {
            Role::In => Guarded::new(&to_bytes(buffer, input), at_end, libc::PROT_READ),
            _ => Guarded::new(&blank(buffer), at_end, libc::PROT_READ | libc::PROT_WRITE),
        }));
        feclearexcept(FE_INVALID);
        for step in outline(func).1 {
            let words = Vec::from_iter(leaf.inputs.iter().map(|input| match input {
                Input::Buffer(id) => buffers[id.0 as usize].bytes.expose_provenance() as i64,
                Input::Scratch => (buffers[2].bytes.expose_provenance() - SCRATCH_OFFSET) as i64,
                Input::Var(_) => step,
            }));
            // SAFETY: the CPU has the instructions, and the verified function stays inside buffers of these sizes.
            unsafe {
                std::mem::transmute::<*const u8, extern "sysv64" fn(*const i64)>(code.bytes.cast())(words.as_ptr())
            };
        }
        let raised_invalid = fetestexcept(FE_INVALID) != 0;
        // SAFETY: the output is mapped and initialised, and the leaf has returned.
        Outcome { output: to_elements(&func.buffers[1], unsafe { &*buffers[1].bytes }), raised_invalid }
    });
    assert_eq!(first, second);
    Some(first)
}
