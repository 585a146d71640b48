//! The interpreter on small functions, written as text.

use poolc_interp::Error;

const X: [f32; 8] = [3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0, 6.0];
const INDICES: [i64; 4] = [2, -1, 2, 0];

/// Runs `body` with `%x` = [`X`] and `%i` = [`INDICES`], and gives `%y`. `%t` is scratch.
fn run(body: &str) -> Result<[f32; 4], Error> {
    let text = format!("func @f(%x: in f32[8], %i: in i64[4], %t: scratch f32[4], %y: out f32[4]) {{ {body} }}");
    let (func, mut y) = (poolc_ir::parse_and_verify(&text).unwrap(), [0f32; 4]);
    let inputs = [bytemuck::cast_slice(&X), bytemuck::cast_slice(&INDICES)];
    poolc_interp::run(&func, &inputs, &mut [bytemuck::cast_slice_mut(&mut y)]).map(|()| y)
}

#[test]
fn three_levels_agree() {
    let pool = r#"pool.forward {"dtype": "f32", "reduce": "sum", "border": "ignore", "skip_nan": false, "indices": null,
        "axes": [{"extent": 8, "window": {"slide":
            {"kernel": 3, "stride": 2, "dilation": 1, "before": 1, "after": 1, "outputs": 4}}}]} %x(1), %y(1)"#;
    let window = "window.reduce sum [4] : f32 { term %x(1) taps [-1..2 scale 2 clip 0..8] output %y(1) }";
    let loops = "loop.task o in 0..4 {
        %zero = arith.const 0 : f32
        %sum = loop.for j in max(0, 1 - 2*o)..3 carry(%so_far = %zero) {
            %tap = mem.load %x[2*o + j - 1] : f32
            %next = arith.add %so_far, %tap : f32
            loop.yield %next
        }
        mem.store %y[o], %sum
    }";
    assert_eq!([pool, window, loops].map(run), [const { Ok([2.0, 4.0, 5.0, 17.0]) }; 3]);
}

#[test]
fn formulas_see_positions_counts_and_extras() {
    let argmax = "window.reduce argmax [4] : f32, i32 {
        term %x(1) taps [0..3 scale 2 clip 0..8] {
            %value = window.param 0 : f32
            %at = window.position [10] : i32
            window.yield %value, %at
        }
        extra %x(1)
        output %y(1) {
            %at = window.param 1 : i32
            %extra = window.param 2 : f32
            %count = window.count 0, 0..3 scale 2 clip 0..8 : f32
            %place = arith.convert %at : f32
            %product = arith.mul %extra, %count : f32
            %sum = arith.add %place, %product : f32
            window.yield %sum
        }
    }";
    assert_eq!(run(argmax), Ok([29.0, 17.0, 62.0, 72.0]));
}

#[test]
fn edges_fold_or_clip() {
    let copy = |taps| run(&format!("window.reduce copy [4] : f32 = 7 {{ term %x(1) taps [{taps}] output %y(1) }}"));
    assert_eq!(copy("-2..-1 reflect 8"), Ok([4.0, -1.0, 3.0, -1.0]));
    assert_eq!(copy("-2..-1 clip 0..8"), Ok([7.0, 7.0, 3.0, -1.0]));
}

#[test]
fn long_sums_are_accurate_and_padding_is_free() {
    let sum = |term| run(&format!("window.reduce sum [4] : f32 {{ term {term} output %y(1) }}"));
    assert_eq!(sum("%x(1) taps [-4294967296..4294967296 clip 0..8]"), Ok([19.0; 4]));
    let tenths = sum("taps [0..100000] { %tenth = arith.const 0.1 : f32 window.yield %tenth }");
    assert!(tenths.unwrap().iter().all(|sum| (sum - 10_000.0).abs() < 0.01));
}

#[test]
fn scatters_assign_add_skip_and_refuse() {
    let scatter = |rest| {
        let fill = "%ones = arith.const 1 : f32x4 mem.store %y[0], %ones";
        run(&format!("{fill} window.scatter [4] %x(1) to %y(0) at %i(1) step 1 extent {rest}"))
    };
    assert_eq!(scatter("4"), Ok([1.0, 1.0, 4.0, 1.0]));
    assert_eq!(scatter("4 accumulate"), Ok([2.0, 1.0, 8.0, 1.0]));
    assert_eq!(scatter("2"), Err(Error::BadIndex));
}

#[test]
fn carried_values_move_at_once() {
    let swap = "%a = mem.load %x[0] : f32x2 %b = mem.load %x[2] : f32x2
        %c, %d = loop.for n in 0..3 carry(%p = %a, %q = %b) { loop.yield %q, %p }
        mem.store %y[0], %c mem.store %y[2], %d";
    assert_eq!(run(swap), Ok([4.0, 1.0, 3.0, -1.0]));
}

#[test]
fn garbage_may_be_dropped_but_not_stored() {
    let shuffled = |picks| {
        run(&format!(
            "%a = mem.load %x[0; 6, 1, _, _] : f32x8 %low = vec.part %a, 0 : f32x4 %junk = mem.load %t[0] : f32x4
            %b = vec.shuffle %low, %junk, [{picks}] : f32x4 mem.store %y[0], %b"
        ))
    };
    assert_eq!(shuffled("3, 2, 1, 0"), Ok([4.0, -1.0, 6.0, 2.0]));
    assert_eq!(shuffled("3, 6, 1, 0"), Err(Error::Uninitialised("%t[2]".into())));
    assert_eq!(shuffled("3, _, 1, 0"), Err(Error::Unspecified("%y[1]".into())));
}

#[test]
fn tasks_keep_to_themselves() {
    let tasks = |body| run(&format!("loop.task n in 0..4 {{ %a = mem.load %x[n] : f32 {body} }}"));
    let stale = "loop.when n in 0..1 { mem.store %t[0], %a } %b = mem.load %t[0] : f32 mem.store %y[n], %b";
    assert_eq!(tasks(stale), Err(Error::Uninitialised("%t[0]".into())));
    assert_eq!(tasks("mem.store %y[floordiv(n, 2)], %a"), Err(Error::Race("%y[0]".into())));
    assert_eq!(tasks("mem.store %y[n], %a %b = mem.load %y[0] : f32"), Err(Error::Race("%y[0]".into())));
    assert_eq!(tasks("loop.when n in 0..3 { mem.store %y[n], %a }"), Err(Error::Unwritten("%y[3]".into())));
}

#[test]
fn buffers_are_checked_without_the_verifier() {
    let run = |signature: &str, body: &str| {
        let func = poolc_ir::parse(&format!("func @f({signature}) {{ {body} }}")).unwrap();
        poolc_interp::run(&func, &[], &mut [&mut [0; 2]]).map_err(|error| error.to_string())
    };
    let load = |at| format!("%a = mem.load %y[{at}] : u8");
    assert_eq!(run("%y: out u8[2] gaps", ""), Ok(()));
    assert_eq!(run("%y: out u8[2] gaps", &load(1)).unwrap_err(), "%y[1] is used before its task writes it");
    assert_eq!(run("%y: out u8[2]", &load(2)).unwrap_err(), "%y[2] is out of bounds, length is 2");
    assert_eq!(run("%y: out u8[3]", "").unwrap_err(), "%y takes 3 bytes, got 2");
    assert_eq!(run("%y: in u8[2]", "").unwrap_err(), "expected [1, 0] inputs and outputs, got [0, 1]");
    let huge = run("%y: out u8[2], %t: scratch u8[140737488355328]", "");
    assert_eq!(huge.unwrap_err(), "cannot allocate 140737488355328 cells for %t");
}
