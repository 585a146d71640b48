//! The text form, and the verifier on hand-written text.

use expect_test::expect;
use poolc_ir::{DType, Expr, Func, Op, Type, Value, Var, Verified, parse, parse_and_verify, text, verify};

const EVERY_OP: &str = include_str!("every_op.pir");

fn function(body: &str) -> String {
    format!("func @f(%x: in f32[8], %i: in i64[8], %y: out f32[8]) {{\n{body}\n}}")
}

/// Each case is the body of a function, and the message that it gets.
#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    for (body, message) in cases {
        let error = parse_and_verify(&function(body)).expect_err(body);
        assert!(error.message.contains(message), "{body}\n{error}");
    }
}

#[test]
fn every_op_prints_as_it_was_written() {
    assert_eq!(parse_and_verify(EVERY_OP).unwrap().to_string(), EVERY_OP);
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    assert_eq!(parse(&format!("\u{feff}// saved on Windows\n{EVERY_OP}").replace('\n', "\r\n")), parse(EVERY_OP));
}

#[test]
fn names_are_renumbered() {
    let func = parse(
        "func @f(%y: out u8[9]) { loop.for %row in 0..3 { %one = arith.const 255 : u8 // all bits
        loop.for col in 0..3 { mem.store %y[(col + %row*3)], %one } } }",
    );
    expect![[r#"
        func @f(%y: out u8[9]) {
          loop.for i0 in 0..3 {
            %0 = arith.const 255 : u8
            loop.for i1 in 0..3 {
              mem.store %y[3*i0 + i1], %0
            }
          }
        }
    "#]]
    .assert_eq(&func.unwrap().to_string());
}

#[test]
fn constants_keep_their_bits() {
    for dtype in DType::ALL {
        let mut func = Func::default();
        for n in 0..=0xffffu64 {
            let bits = if dtype.bytes() == 2 { n } else { n.wrapping_mul(0x9e37_79b9_7f4a_7c15) & dtype.ones() };
            let value = func.add_value(Type::new(dtype, 1));
            func.body.extend((dtype.bytes() == 2 || n < 2000).then(|| Op::Let(value, Expr::Const(vec![bits]))));
        }
        assert!(parse(&func.to_string()).unwrap().body == func.body, "{dtype}");
    }
}

#[test]
fn errors_point_at_their_line() {
    let error = |body| parse_and_verify(&function(body)).unwrap_err().to_string();
    expect![[r#"
        line 3, column 3: an access to %x may reach 8, length is 8
          |   %v = mem.load %x[2*o + 2] : f32
          |   ^"#]]
    .assert_eq(&error("loop.for o in 0..4 {\n  %v = mem.load %x[2*o + 2] : f32\n}"));
    expect![[r#"
        line 2, column 6: expected an op that has a result, found `arith.cnst`
          | %v = arith.cnst 1 : f32
          |      ^"#]]
    .assert_eq(&error("%v = arith.cnst 1 : f32"));
}

#[test]
fn every_truncation_is_an_error() {
    assert!((0..EVERY_OP.trim_end().len()).all(|len| parse(&EVERY_OP[..len]).is_err()));
}

#[test]
fn limits_are_named() {
    let loops = |n| (0..n).map(|n| format!("loop.for v{n} in 0..1 {{")).collect::<String>() + &"}".repeat(n);
    let minima = |n| format!("loop.for a in 0..2 {{ loop.define b = {}a{} }}", "min(".repeat(n), ", 1)".repeat(n));
    for deepest in [loops(text::MAX_DEPTH - 1), minima(text::MAX_DEPTH - 2)] {
        let printed = parse_and_verify(&function(&deepest)).unwrap().to_string();
        assert_eq!(parse(&printed).unwrap().to_string(), printed);
    }
    let quotients = |n| (2..n).map(|n| format!(" + floordiv(a, {n})")).collect::<String>();
    let defines = (2..2000).map(|n| format!("loop.define b{n} = floordiv(a, {n})\n")).collect::<String>();
    assert_refused(&[
        (&loops(text::MAX_DEPTH), "limit of 256"),
        (&minima(100_000), "limit of 256"),
        (&" ".repeat(text::MAX_BYTES), "limit of 16 MiB"),
        (&format!("loop.for a in 0..2 {{ loop.define b = a{} }}", quotients(300)), "limit of 256 terms"),
        (&format!("loop.for a in 0..2 {{ {defines} }}"), "limit of 1024"),
    ]);
}

#[test]
fn bad_text_is_refused() {
    assert_refused(&[
        ("%a = arith.sqrt %a : f32", "no value `a` is in scope"),
        ("loop.for a in 0..2 {} loop.define b = a", "no variable `a` is in scope"),
        ("loop.for a in 0..2 { loop.for a in 0..2 {} }", "`a` is already defined"),
        ("loop.for a in 0..2 { loop.define b = a*a }", "not affine"),
        ("loop.define b = floordiv(1, 0)", "a positive divisor"),
        ("loop.define b = 99999999999999999999", "out of range"),
        ("%a = arith.const 256 : u8", "an element of type u8"),
        ("%a = loop.for b in 0..2 {}", "carries 0 values, yields 0 and names 1"),
        ("pool.forward {\"dtype\": \"f31\"}", "unknown variant `f31`"),
    ]);
}

#[test]
fn bad_types_are_refused() {
    let pair = "%a = arith.const 1 : f32x8 %b = arith.const 1 : u8x32";
    assert_refused(&[
        ("%a = arith.const 1 : f32x3", "power of two"),
        ("%a = arith.const 1 : f32x32", "at most 64 bytes"),
        ("%a = arith.const 1 : bool", "use u8"),
        ("%a = arith.const [1, 2] : f32", "a constant of 2 lanes"),
        ("%a = arith.index 1 : i16", "not i16"),
        ("%a = window.param 0 : f32", "belongs in a formula"),
        ("%a = mem.load %x[0] : i32", "%x holds f32"),
        ("%a = mem.load %x[0; 0, 1, 2] : f32x4", "3 equal runs"),
        (&format!("{pair} %c = arith.add %a, %b : f32x8"), "an operand is u8x32"),
        (&format!("{pair} %c = arith.mul %b, %b : u8x32"), "Mul does not take u8"),
        (&format!("{pair} %c = arith.convert %b : f32x8"), "cannot take u8x32 to f32x8"),
        (&format!("{pair} %c = arith.gt %a, %a : f32x8"), "not the mask"),
        (&format!("{pair} %c = arith.select %a, %a, %a : f32x8"), "must be i32x8"),
        (&format!("{pair} %c = vec.part %a, 2 : f32x4"), "no part 2"),
        (&format!("{pair} %c = vec.shuffle %a, %a, [16, _, _, _, _, _, _, _] : f32x8"), "past both"),
        (&format!("{pair} %r = loop.for n in 0..2 carry(%c = %a) {{ loop.yield %b }}"), "becomes u8x32"),
        (&format!("{pair} mem.store %x[0], %a"), "%x is an input"),
    ]);
}

#[test]
fn stray_accesses_and_bad_loops_are_refused() {
    const HUGE: i64 = 1 << 62;
    assert_refused(&[
        ("%a = mem.load %x[5] : f32x4", "may reach 8"),
        ("%a = mem.load %x[0; 0, -1] : f32x4", "may reach -1"),
        ("loop.for n in 0..4 { %a = mem.load %x[n] : f32 %b = mem.load %x[n + 5] : f32 }", "may reach 8"),
        (
            "loop.for n in 0..9 { loop.when n in 0..8 { %a = mem.load %x[n] : f32 } %b = mem.load %x[n] : f32 }",
            "reach 8",
        ),
        ("loop.for n in 0..0 { %a = mem.load %x[9] : f32 } %b = mem.load %x[9] : f32", "may reach 9"),
        (&format!("loop.for n in 0..3 {{ %a = mem.load %x[floordiv({HUGE}*n, {})] : f32 }}", HUGE - 1), "64 bits"),
        (&format!("loop.for n in 0..3 {{ loop.define m = {HUGE}*n }}"), "64 bits"),
        (&format!("loop.for n in -{HUGE}..{HUGE} {{}}"), "64 bits"),
        (&format!("%a = mem.load %x[-{HUGE}; {HUGE}] : f32"), "limit of 2^47"),
        ("loop.task n in 1..3 {}", "counts from 0"),
        ("loop.task n in 0..3 {} loop.define m = 0", "perfect nest"),
        ("loop.for m in 0..3 { loop.task n in 0..3 {} }", "perfect nest"),
        (&format!("loop.task m in 0..3 {{ loop.task n in 0..{HUGE} {{}} }}"), "number of tasks"),
        ("window.scatter [] %x() to %y() at %i() step 2 extent 5", "may reach 8"),
        ("window.scatter [] %x() to %y()[3] at %i() step -1 extent 5", "may reach -1"),
        ("window.scatter [] %x() to %y() at %i()[8] step 1 extent 0", "%i may reach 8"),
        ("window.scatter [] %x() to %y() at %x() step 1 extent 5", "indices are i32 or i64, not f32"),
        ("window.scatter [] %i() to %y() at %i() step 1 extent 5", "cannot put i64 in f32"),
    ]);
    for (signature, message) in
        [("in f32[35184372088833]", "2^47"), ("in u8[-1]", "length of -1"), ("in bool[1]", "u8")]
    {
        assert!(parse_and_verify(&format!("func @f(%x: {signature}) {{}}")).unwrap_err().message.contains(message));
    }
}

#[test]
fn accesses_that_cannot_run_or_that_need_a_search_are_accepted() {
    let load = |index: &str| format!("%v = mem.load %x[{index}] : f32");
    let many: String =
        (0..2000).map(|n| format!("loop.for b in a..a + 8 {{ %v{n} = mem.load %x[b - a] : f32 }}")).collect();
    for body in [
        format!("loop.when a in 9..12 {{ {} }}", load("9")),
        format!("loop.for b in a + 1..a + 1 {{ {} }}", load("9")),
        format!("loop.define b = 2*a {}", load("8*floordiv(b, 4) - 8*floordiv(a, 2)")),
        format!("loop.for b in a..a + 8 {{ loop.when b in 0..4 {{ {} }} }}", load("2*b - a")),
        many,
    ] {
        parse_and_verify(&function(&format!("loop.for a in 0..8 {{ {body} }}"))).unwrap();
    }
}

#[test]
fn a_search_of_too_many_cases_gives_up() {
    let maxima: Vec<_> = (1..=60).map(|n| format!("max({n}*a, 8 - a)")).collect();
    let body = format!("loop.for a in 0..8 {{ %v = mem.load %x[{}] : f32 }}", maxima.join(" + "));
    assert_refused(&[(&body, "may reach")]);
}

#[test]
fn bad_windows_and_pools_are_refused() {
    let window = |head: &str, taps: &str| format!("window.reduce {head} {{ term %x(1) taps [{taps}] output %y(1) }}");
    let finish = |nodes: &str| format!("window.reduce sum [8] : f32 {{ output %y(1) {{ {nodes} window.yield %a }} }}");
    let pool = EVERY_OP.lines().nth(1).unwrap();
    assert_refused(&[
        (&window("max [8] : f32", "0..2"), "%x may reach 8"),
        (&window("max [9] : f32", "0..2 clip 0..8"), "%y may reach 8"),
        (&window("max [8] : f32", "_, _"), "taps for 2 axes of 1"),
        (&window("max [8] : f32", "0..1 step 0"), "positive"),
        (&window("max [8] : f32", "0..1 divisor 2 step 2"), "both a step and a divisor"),
        (&window("max [8] : f32", "0..9223372036854775807"), "limit of 2^59"),
        (&window("max [8] : f32", "2..0 clip 0..8"), "end before they start"),
        (&window("max [8] : f32", "0..2 wrap 0"), "fold into some cells"),
        (&window("max [8] : f32", "0..1 wrap 0"), "some cells"),
        (&window("max [-1] : f32", "_"), "size of -1"),
        (&window("max [8] : f32 = 0", "_"), "its identity"),
        (&window("max [8] : f16", "_"), "Max cannot reduce (f16)"),
        (&window("argmax [8] : f32", "_"), "ArgMax cannot reduce (f32)"),
        (&window("argmax [8] : f32, i64", "_"), "ArgMax cannot reduce (f32, i64)"),
        (&window("sum [8] : f64", "_"), "yields (f32), but must yield (f64)"),
        (&window("sum [8] lanes 0..2 : f32", "_"), "not axes"),
        (&(window("sum [8] : f32", "_") + &window("sum [1, 8] : f32", "_, _")), "an earlier one has rank 1"),
        (&finish("%a = window.param 1 : f32"), "parameter 1"),
        (&finish("%a = window.position [] : f32"), "0 weights"),
        (&finish("%a = window.count 1, _ : f32"), "axis 1 of 1"),
        (&finish("%a = mem.load %x[0] : f32"), "only scalar arithmetic"),
        (&pool.replace("%y(2)", "%y(4)"), "%y may reach 8"),
        (&pool.replace(", %y(2)", ""), "takes 2 tensors"),
        (&pool.replace("f32", "f64"), "x is f64"),
        (&pool.replace("\"outputs\":3", "\"outputs\":-3"), "from 8 to -3"),
    ]);
}

#[test]
fn only_the_loop_level_is_compiled() {
    assert!(Verified::new(parse(EVERY_OP).unwrap()).unwrap_err().message.contains("loop level"));
}

#[test]
fn scopes_are_checked_in_ir_that_no_text_could_give() {
    let func = parse(&function("loop.for n in 0..2 { %a = arith.index n : f32 %b = arith.sqrt %a : f32 }")).unwrap();
    let (nest, inner) = (func.body[0].clone(), func.body[0].body());
    let cases = [
        (vec![inner[0].clone()], "a variable is used outside its scope"),
        (vec![Op::repeat(Var(0), 0, 2, vec![nest.clone()])], "bound again"),
        (vec![Op::repeat(Var(1), 0, 2, vec![])], "undeclared"),
        (vec![nest.clone(), nest], "defined twice"),
        (vec![Op::repeat(Var(0), 0, 2, inner[..1].to_vec()), inner[1].clone()], "a value is used outside its scope"),
        (vec![Op::Let(Value(7), Expr::Const(vec![0]))], "no type"),
    ];
    for (body, message) in cases {
        let func = Func { body, ..func.clone() };
        assert!(verify(&func).unwrap_err().message.contains(message), "{func}");
    }
}
