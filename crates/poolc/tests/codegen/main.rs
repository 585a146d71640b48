//! Machine code against the interpreter, op by op, and hand-written IR that misbehaves.

#[cfg(feature = "c-tests")]
mod objects;
mod samples;

use poolc::ir::{Verified, parse};
use poolc::{DType, Guarded, Program, Side, Target};
use samples::{Sample, bytes};

fn compile(text: &str, target: &Target) -> poolc::Result<Program> {
    Ok(Program::compile(Verified::new(parse(text).unwrap()).unwrap(), target)?)
}

/// Runs each sample on each target, with its buffers against guard pages.
fn check(samples: Vec<Sample>) {
    for (sample, side) in samples.iter().zip([Side::Start, Side::End].into_iter().cycle()) {
        for target in Target::available() {
            let guarded = |bytes: &Vec<u8>| Guarded::new(bytes.len(), side).unwrap();
            let mut inputs: Vec<_> = sample.inputs.iter().map(guarded).collect();
            inputs.iter_mut().zip(&sample.inputs).for_each(|(copy, input)| copy.copy_from_slice(input));
            let mut outputs: Vec<_> = sample.expected.iter().map(guarded).collect();
            let inputs: Vec<_> = inputs.iter().map(|input| &input[..]).collect();
            let mut outputs: Vec<_> = outputs.iter_mut().map(|output| &mut output[..]).collect();
            Program::compile(sample.func.clone(), &target).unwrap().run(&inputs, &mut outputs).unwrap();
            sample.check(&outputs, &target);
        }
    }
}

#[test]
fn every_op_matches_the_interpreter() {
    (0..2).for_each(|seed| check(samples::ops(seed)));
}

#[test]
fn control_flow_matches_the_interpreter() {
    (0..8).for_each(|seed| check(samples::control(seed)));
}

#[test]
fn a_scatter_reports_a_bad_index_and_writes_nothing() {
    let text = "func @f(%at: in i64[1], %x: in u8[1], %y: out u8[4]) {
        window.scatter [] %x()[0] to %y()[0] at %at()[0] step 1 extent 4
    }";
    for target in Target::available() {
        let program = compile(text, &target).unwrap();
        for index in [4, -2, 1 << 32, i64::MIN, i64::MAX] {
            let mut y = [0; 4];
            let error = program.run(&[&bytes(DType::I64, [index as u64]), &[7]], &mut [&mut y]).unwrap_err();
            assert!(error.to_string().contains(&index.to_string()), "{error}");
            assert_eq!(y, [0; 4]);
        }
    }
}

#[test]
fn unwritten_scratch_shows_nothing_of_earlier_runs() {
    let text = "func @f(%x: in u8[16], %t: scratch u8[16], %y: out u8[16]) {
        %stale = mem.load %t[0] : u8x16
        mem.store %y[0], %stale
        %secret = mem.load %x[0] : u8x16
        mem.store %t[0], %secret
    }";
    for target in Target::available() {
        let (program, mut y) = (compile(text, &target).unwrap(), [1; 16]);
        (0..2).for_each(|_| program.run(&[&[42; 16]], &mut [&mut y]).unwrap());
        assert_eq!(y, [0; 16]);
    }
}

#[test]
fn buffers_must_be_the_declared_ones() {
    let program = compile("func @f(%x: in f32[2], %y: out u8[3]) {\n}", &Target::Native).unwrap();
    let problem = |inputs: &[&[u8]], outputs: &mut [&mut [u8]]| program.run(inputs, outputs).unwrap_err().to_string();
    assert_eq!(problem(&[&[0; 7]], &mut [&mut [0; 3]]), "buffer 0 has 7 bytes, but must have 8");
    assert_eq!(problem(&[&[0; 8]], &mut []), "buffer 1 is missing");
    assert_eq!(problem(&[&[0; 8], &[]], &mut [&mut [0; 3]]), "the function takes only 2 buffers");
}

#[test]
fn scratch_too_large_to_allocate_is_an_error() {
    let program = compile("func @f(%t: scratch u8[140737488355328]) {\n}", &Target::Native).unwrap();
    let error = program.run(&[], &mut []).unwrap_err();
    assert_eq!(error.to_string(), "cannot allocate 140737488355328 bytes for scratch");
}

#[test]
fn a_vector_wider_than_the_target_is_an_error() {
    let text = "func @f(%y: out f32[16]) {
        %zeros = arith.const 0 : f32x16
        mem.store %y[0], %zeros
    }";
    for target in Target::available() {
        let bytes = target.machine().vector_bytes;
        let expected = (bytes < 64).then(|| format!("16 lanes of f32 do not fit this target's {bytes} bytes"));
        assert_eq!(compile(text, &target).err().map(|error| error.to_string()), expected);
    }
}

#[test]
fn a_shuffle_finer_than_the_target_permutes_is_an_error() {
    let text = |picks: &str| {
        let rest = ", _".repeat(28);
        format!(
            "func @f(%x: in u8[32], %y: out u8[32]) {{
                %a = mem.load %x[0] : u8x32
                %b = vec.shuffle %a, %a, [{picks}{rest}] : u8x32
                mem.store %y[0], %b
            }}"
        )
    };
    let cases = [
        ("20, 21, _, 23", Target::Avx2),
        ("52, 53, _, 55", Target::Avx2),
        ("20, _, _, 27", Target::Avx512),
        ("21, _, _, _", Target::Avx512Vbmi),
    ];
    for (picks, least) in cases {
        let mut is_enough = false;
        for target in &Target::available()[1..] {
            is_enough |= *target == least;
            match compile(&text(picks), target) {
                Ok(_) => assert!(is_enough, "{picks} on {target}"),
                Err(error) => assert!(!is_enough && error.to_string().contains("permute"), "{picks}: {error}"),
            }
        }
    }
}

#[test]
fn targets_parse_and_print() {
    for name in
        ["native", "cranelift", "avx2", "avx512", "avx512vbmi", "aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc"]
    {
        assert_eq!(name.to_uppercase().parse::<Target>().unwrap().to_string(), name);
    }
    for name in ["", "avx3", "riscv64gc-unknown-linux-gnu", "i686-unknown-linux-gnu", "aarch64_be-unknown-linux-gnu"] {
        assert!(name.parse::<Target>().unwrap_err().to_string().contains(name));
    }
    let foreign = compile("func @f() {\n}", &"aarch64-apple-darwin".parse().unwrap()).err().unwrap();
    assert_eq!(foreign.to_string(), "this CPU cannot run the target aarch64-apple-darwin");
}
