//! Each file in `files/` names passes and a schedule, and holds a function. What the passes print, or why they decline,
//! is pinned in the `.out` beside it (`UPDATE_EXPECT=1` rewrites those). The interpreter must also give the same
//! answer before and after, so an update cannot bless a miscompile.

use poolc_ir::{Func, Machine, Role, parse_and_verify};
use poolc_passes::{Error, PASSES, Scheduler};
use std::path::Path;

const MACHINE: Machine = Machine {
    vector_bytes: 16,
    vector_registers: 16,
    converts_f16: false,
    permuted_bytes: 16,
    l1_bytes: 32 << 10,
    l2_bytes: 512 << 10,
};

/// On whole numbers, whose sums are exact in any order: few enough for ties, and then enough for maxima to differ.
fn outputs(func: &Func) -> [Vec<Vec<u8>>; 2] {
    [9, 1000].map(|most| outputs_on(func, most))
}

fn outputs_on(func: &Func, most: i64) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut contents = |role| -> Vec<Vec<u8>> {
        let mut element = |dtype: poolc_ir::DType| {
            dtype.encode_int(rng.i64(-most..most)).to_le_bytes().into_iter().take(dtype.bytes())
        };
        let buffers = func.buffers.iter().filter(|buffer| buffer.role == role);
        buffers.map(|buffer| (0..buffer.len).flat_map(|_| element(buffer.dtype)).collect()).collect()
    };
    let (inputs, mut outputs) = (contents(Role::In), contents(Role::Out));
    let inputs: Vec<_> = inputs.iter().map(Vec::as_slice).collect();
    poolc_interp::run(func, &inputs, &mut Vec::from_iter(outputs.iter_mut().map(Vec::as_mut_slice))).unwrap();
    outputs
}

fn transform(text: &str) -> Result<String, Error> {
    let header = |key: &str| text.lines().find_map(|line| line.strip_prefix(key));
    let vector_bytes = header("// vector bytes: ").map_or(MACHINE.vector_bytes, |bytes| bytes.parse().unwrap());
    let permuted_bytes = if vector_bytes == 64 { 2 } else { MACHINE.permuted_bytes };
    let mut scheduler = Scheduler::new(
        Machine { vector_bytes, permuted_bytes, ..MACHINE },
        header("// schedule: ").unwrap_or("{}").parse()?,
    );
    let mut func = parse_and_verify(text).unwrap();
    let expected = outputs(&func);
    for name in header("// run: ").unwrap().split(',') {
        (PASSES.iter().find(|pass| pass.name == name).unwrap().run)(&mut func, &mut scheduler)?;
        func = parse_and_verify(&func.to_string()).unwrap_or_else(|error| panic!("{name}: {error}\n{func}"));
        assert_eq!(outputs(&func), expected, "{name} changed the answer\n{func}");
    }
    Ok(func.to_string())
}

#[test]
fn passes_print_what_is_pinned_and_keep_the_answer() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/files").read_dir().unwrap();
    let inputs: Vec<_> =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().unwrap() == "ir").collect();
    assert!(inputs.len() >= PASSES.len());
    for path in inputs {
        println!("{}", path.display());
        let printed =
            transform(&std::fs::read_to_string(&path).unwrap()).unwrap_or_else(|error| format!("error: {error}\n"));
        expect_test::expect_file![path.with_extension("out")].assert_eq(&printed);
    }
}

/// The window algorithms branch on how taps, stride and vector width divide each other, which the fuzzer's shapes
/// cover thinly.
#[test]
fn shifts_and_runs_keep_the_answer_for_any_row() {
    let rng = &mut fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let (taps, scale, step) = (rng.i64(4..32), rng.i64(1..5), rng.i64(1..3));
        let (extent, before, len) = (rng.i64(1..60), rng.i64(0..taps * step), rng.i64(1..14));
        let (start, end) = (-before, (taps - 1) * step + 1 - before);
        let reducer = if rng.bool() { "sum" } else { "max" };
        let func = format!(
            "func @row(%x: in f32[{extent}], %y: out f32[{len}]) {{ window.reduce {reducer} [{len}] : f32 {{
               term %x(1) taps [{start}..{end} scale {scale} step {step} clip 0..{extent}] output %y(1) }} }}"
        );
        for (passes, schedule) in [
            ("jam,vectorise", format!(r#"{{"blocks": [{{"size": [{len}], "lanes": [0, 1], "shifted": true}}]}}"#)),
            ("factor", format!(r#"{{"factors": [[{{"runs": {}}}]]}}"#, rng.i64(2..taps))),
        ] {
            transform(&format!("// run: {passes}\n// schedule: {schedule}\n{func}")).unwrap();
        }
    }
}

/// The same for folded borders, interleaved windows and twins, on every width of vector.
#[test]
fn folds_and_long_windows_keep_the_answer_for_any_row() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for _ in 0..1000 {
        let (len, channels, taps) = (rng.i64(1..7), rng.i64(1..4), rng.i64(8..70));
        let (extent, before) = (len * taps + rng.i64(0..len), rng.i64(0..taps));
        let slide = format!("{}..{} scale {}", -before, taps - before, rng.i64(taps / 4..taps + 2));
        let span = match rng.usize(..6) {
            fold @ 0..4 => format!("{slide} {} {extent}", ["edge", "reflect", "symmetric", "wrap"][fold]),
            4 => format!("{slide} clip 0..{extent}"),
            _ => format!("0..{} scale {extent} divisor {len} clip 0..{extent}", extent + len - 1),
        };
        let term = format!("term %x({channels}, 1) taps [{span}, 0..1 clip 0..{channels}]");
        let (result, body) = match rng.u8(..3) {
            0 => ("f32", format!("sum [{len}, {channels}] : f32 {{ {term} output %y({channels}, 1)")),
            1 => ("f32", format!("max [{len}, {channels}] : f32 {{ {term} output %y({channels}, 1)")),
            _ => (
                "i32",
                format!(
                    "argmax [{len}, {channels}] : f32, i32 {{
                   {term} {{ %v = window.param 0 : f32  %i = window.position [1, 0] : i32  window.yield %v, %i }}
                   output %y({channels}, 1) {{ %i = window.param 1 : i32  window.yield %i }}"
                ),
            ),
        };
        let (cells, results, bytes) = (extent * channels, len * channels, 16 << rng.u8(..3));
        let block = format!(
            r#"{{"size": [{}, {channels}], "lanes": [0, 2], "shifted": {}, "twins": {}}}"#,
            rng.i64(1..=len),
            rng.u8(..4) > 0,
            ["null", "0", "1"][rng.usize(..3)]
        );
        transform(&format!(
            r#"// run: jam,elide,vectorise,legalise,clean
// schedule: {{"blocks": [{block}]}}
// vector bytes: {bytes}
func @row(%x: in f32[{cells}], %y: out {result}[{results}]) {{ window.reduce {body} }} }}"#
        ))
        .unwrap();
    }
}
