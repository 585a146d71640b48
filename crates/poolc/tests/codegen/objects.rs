//! Object files, linked from C. These need `cc`, `aarch64-linux-gnu-gcc` and `qemu-aarch64` on an x86-64 Linux host.

use crate::samples::{self, Sample};
use fastrand::Rng;
use poolc::fuzz::Case;
use poolc::ir::Role;
use poolc::{Direction, Lowered, Object, Options, Target};
use std::fs::{self, File};
use std::process::Command;

/// How many of the fuzzer's cases each target gets.
const CASES: u64 = 150;

/// Reads each buffer, runs a kernel whole and then in two ranges, and writes its outputs each time.
const HARNESS: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static void *input(size_t bytes) {
    void *buffer = malloc(bytes + 1);
    if (fread(buffer, 1, bytes, stdin) != bytes) abort();
    return buffer;
}
static void output(void *buffer, size_t bytes) {
    fwrite(buffer, 1, bytes, stdout);
    memset(buffer, 0x55, bytes);
}
"#;

/// Fuzzer cases in their directions that take no indices. The final IR runs on the interpreter for comparison.
fn fuzzer_samples(target: &Target) -> Vec<Sample> {
    let mut rng = Rng::with_seed(5);
    let pools = (0..CASES).filter_map(|number| Some((number, Case::draw(5, number).description.pool().ok()?)));
    let small = pools.filter(|(_, pool)| pool.input_shape().iter().product::<i64>() < 20_000);
    let samples = small.map(|(number, pool)| {
        let direction = if pool.dtype.is_float() && number % 3 == 0 { Direction::Backward } else { Direction::Forward };
        let options = Options { target: target.clone(), schedule_seed: Some(number), ..Options::default() };
        let func = Lowered::new(&pool, direction, &options).unwrap().ir().clone();
        let inputs = samples::draw_inputs(&mut rng, &func);
        Sample::new(func, inputs)
    });
    samples.collect()
}

/// The C statements that run sample `number`.
fn statements(number: usize, sample: &Sample) -> String {
    let (mut setup, mut arguments, mut outputs) = (String::new(), String::new(), String::new());
    for buffer in sample.func.buffers.iter().filter(|buffer| buffer.role != Role::Scratch) {
        let name = &buffer.name;
        let bytes = format!("K{number}_{}_LEN * {}", name.to_uppercase(), buffer.dtype.bytes());
        setup += &format!("void *{name} = {}({bytes});\n", if buffer.role == Role::In { "input" } else { "malloc" });
        arguments += &format!("{name}, ");
        if buffer.role == Role::Out {
            outputs += &format!("output({name}, {bytes});\n");
        }
    }
    format!(
        "{{ {setup} char *scratch = (char *)malloc(K{number}_SCRATCH_BYTES + 1) + 1;
        if (k{number}({arguments}scratch)) abort();
        {outputs}
        if (k{number}_tasks({arguments}scratch, K{number}_TASKS / 3, INT64_MAX)) abort();
        if (k{number}_tasks({arguments}scratch, -1, K{number}_TASKS / 3)) abort();
        {outputs} }}\n"
    )
}

fn check(target: &Target, compiler: &str, runner: &str) {
    let samples: Vec<_> =
        [samples::ops(3), samples::control(3), fuzzer_samples(target)].into_iter().flatten().collect();
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    let mut link = Command::new(compiler);
    link.current_dir(&folder).args(["-std=c11", "-Wall", "-Werror", "-static", "-Wl,--fatal-warnings", "main.c"]);
    let (mut source, mut body) = (HARNESS.to_owned(), String::new());
    for (number, sample) in samples.iter().enumerate() {
        let arguments = sample.func.buffers.iter().filter(|buffer| buffer.role != Role::Scratch);
        let object =
            Object::new(&sample.func, &Vec::from_iter(arguments.cloned()), target, &format!("k{number}")).unwrap();
        write(&format!("k{number}.o"), &object.bytes);
        link.arg(format!("k{number}.o"));
        source += &object.header;
        body += &statements(number, sample);
    }
    write("main.c", format!("{source}int main(void) {{\n{body}}}\n").as_bytes());
    write("inputs", &samples.iter().flat_map(|sample| sample.inputs.concat()).collect::<Vec<_>>());
    assert!(link.status().unwrap().success());

    let inputs = File::open(folder.path().join("inputs")).unwrap();
    let run = Command::new(runner).arg(folder.path().join("a.out")).stdin(inputs).output().unwrap();
    assert!(run.status.success(), "{}", run.status);
    let mut rest = &run.stdout[..];
    for sample in samples.iter().flat_map(|sample| [sample; 2]) {
        let outputs: Vec<_> =
            sample.expected.iter().map(|expected| rest.split_off(..expected.len()).unwrap()).collect();
        sample.check(&outputs, target);
    }
    assert!(rest.is_empty());
}

#[test]
fn objects_for_this_cpu_match_the_interpreter() {
    Target::available().iter().for_each(|target| check(target, "cc", "env"));
}

#[test]
fn objects_for_any_x86_match_the_interpreter() {
    check(&"x86_64-unknown-linux-gnu".parse().unwrap(), "cc", "env");
}

#[test]
fn objects_for_arm_match_the_interpreter() {
    check(&"aarch64-unknown-linux-gnu".parse().unwrap(), "aarch64-linux-gnu-gcc", "qemu-aarch64");
}
