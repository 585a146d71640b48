//! Pins the code for typical loops. Run with `UPDATE_EXPECT=1` to accept a change.
//!
//! The tests that execute leaves are in `poolc-jit`, which may use `unsafe`.

use expect_test::expect_file;
use poolc_ir::{Verified, parse};
use poolc_x86::{Isa, compile, disassemble, supports};

/// Compares `NAME.asm` with what `NAME.ir` compiles to.
fn check(name: &str, isa: Isa, assume_no_nan: bool) {
    let path = format!("{}/tests/selection/{name}", env!("CARGO_MANIFEST_DIR"));
    let func = Verified::new(parse(&std::fs::read_to_string(format!("{path}.ir")).unwrap()).unwrap()).unwrap();
    let leaf = compile(&func, &func.body, isa, &[], assume_no_nan);
    expect_file![format!("{path}.asm")].assert_eq(&disassemble(&leaf));
}

#[test]
fn loads_fold_and_pointers_step() {
    check("rows", Isa::Avx2, true);
}

#[test]
fn carries_stay_in_their_registers() {
    check("sums", Isa::Avx2, false);
}

#[test]
fn shuffles_and_selections_need_no_control_vector() {
    check("shuffles", Isa::Avx2, false);
}

#[test]
fn shifts_join_conversions_and_a_load_leaves_out_gaps() {
    check("halves", Isa::Avx2, false);
}

#[test]
fn avx512_uses_masks_and_two_source_permutes() {
    check("masks", Isa::Avx512, false);
}

#[test]
fn avx512_gathers_from_plain_loads_and_masks_a_maximum() {
    check("gathers", Isa::Avx512, true);
}

#[test]
fn a_loop_that_converts_bf16_is_unsupported() {
    let supported = ["f16", "bf16"].map(|dtype| {
        let text = format!(
            "func @f(%x: in {dtype}[4]) {{
               loop.for i in 0..4 {{
                 %0 = mem.load %x[i] : {dtype}
                 %1 = arith.convert %0 : f32
               }}
             }}"
        );
        let func = parse(&text).unwrap();
        supports(&func, &func.body[0], Isa::Avx2)
    });
    assert_eq!(supported, [true, false]);
}
