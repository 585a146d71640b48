//! The `poolc` binary, run as its users run it.

use serde_json::{Value, json};
use std::fs;
use std::process::{Command, Output, Stdio};
use tempfile::TempDir;

const X: [f32; 8] = [1.0, 2.0, 3.0, 4.0, 8.0, 7.0, 6.0, 5.0];
const STEM: &str = "max --shape 1x4x12x12 --layout NCHW --kernel 3 --stride 2 --pad 1";

/// A folder to work in. It starts with `x.npy`, which holds [`X`] in two rows.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("x.npy", floats("2, 4", &X));
        folder
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_poolc"));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    #[track_caller]
    fn expect(&self, line: &str, status: i32) -> (String, String) {
        let Output { status: found, stdout, stderr } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(found.code(), Some(status), "poolc {line}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        self.expect(line, 0).0
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line)).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, status: i32, message: &str) {
        let (stdout, stderr) = self.expect(line, status);
        assert!(stdout.is_empty() && stderr.contains(message), "poolc {line}\n{stdout}{stderr}");
    }
}

fn npy(version: u8, code: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{code}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    let len = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], len, header.as_bytes(), data].concat()
}

fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy(1, "<f4", false, shape, &values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
}

fn load<T: npyz::Deserialize>(bytes: &[u8]) -> (Vec<u64>, Vec<T>) {
    let file = npyz::NpyFile::new(bytes).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

#[test]
fn random_data_is_checked_in_every_direction() {
    for direction in ["forward", "backward", "backward-from-indices", "unpool"] {
        let summary = Folder::new().run(&format!("run {STEM} --direction {direction}"));
        assert!(summary.ends_with("The result matches the interpreter.\n"), "{summary}");
    }
}

#[test]
fn files_go_forward_and_back() {
    let folder = Folder::new();
    for engine in ["jit", "interp"] {
        let max = format!("run max --kernel 2 --indices --engine {engine}");
        assert_eq!(folder.run(&format!("{max} -i x.npy -o y.npy --output-indices i.npy")), "");
        assert_eq!(load(&folder.read("y.npy")), (vec![1, 2], vec![8f32, 6.0]));
        assert_eq!(load(&folder.read("i.npy")), (vec![1, 2], vec![4i64, 6]));
        for rest in ["backward -i y.npy -i x.npy", "unpool --shape 2,4 -i y.npy -i i.npy"] {
            folder.run(&format!("{max} -o back.npy --direction {rest}"));
            assert_eq!(load(&folder.read("back.npy")), (vec![2, 4], vec![0f32, 0.0, 0.0, 0.0, 8.0, 0.0, 6.0, 0.0]));
        }
    }
}

#[test]
fn every_form_of_npy_gives_the_same_result() {
    let folder = Folder::new();
    for version in 1..=3 {
        for (code, encode) in [("<f4", f32::to_le_bytes as fn(f32) -> [u8; 4]), (">f4", f32::to_be_bytes)] {
            for (is_fortran, values) in [(false, X), (true, [0, 4, 1, 5, 2, 6, 3, 7].map(|at| X[at]))] {
                folder.write("x.npy", npy(version, code, is_fortran, "2, 4", values.map(encode).as_flattened()));
                for engine in ["jit", "interp"] {
                    let summary = folder.run(&format!("run sum --kernel 1,2 -i x.npy --engine {engine}"));
                    assert_eq!(summary, "y: f32 [2, 2] = 3.0 7.0 15.0 11.0\n");
                }
            }
        }
    }
}

#[test]
fn every_dtype_survives_a_copy() {
    let folder = Folder::new();
    for dtype in poolc::DType::ALL {
        folder.run(&format!("run max --shape 5 --kernel 1 --dtype {dtype} -o a.npy"));
        folder.run(&format!("run max --kernel 1 --dtype {dtype} -i a.npy -o b.npy"));
        assert_eq!(folder.read("a.npy"), folder.read("b.npy"));
    }
    folder.write("empty.npy", floats("0, 4", &[]));
    assert_eq!(folder.run("run max --layout NW --kernel 2 -i empty.npy"), "y: f32 [0, 2] =\n");
}

#[test]
fn every_form_of_spec_gives_the_same_result() {
    let folder = Folder::new();
    folder.write("op.json", "\u{feff}{\r\n\"op\": \"avg\",\r\n\"kernel\": 3\r\n}\r\n");
    for spec in [
        "avg --shape ?,9,8 --layout NHW --kernel 3,3 --pad same",
        "AVG --shape nullx9X8 --layout nhw --kernel 3x3 --pad SAME --count_pad --ceil False",
        "op.json --shape [null,9,8] --layout NHW --pad [0,[0,1]]",
        r#"{"op":"avg","shape":[null,9,8],"layout":"NHW","kernel":2,"pad":"same"} --kernel 3"#,
    ] {
        let expected = json!({"shape": [null, 3, 3], "pads_begin": [0, 0], "pads_end": [0, 1]});
        assert_eq!(folder.json(&format!("infer {spec}")), expected);
    }
    let filled = folder.run("run min --kernel 2x4 --pad 1x0 --border constant --fill -inf -i x.npy");
    assert_eq!(filled, "y: f32 [2, 1] = -inf -inf\n");
}

#[test]
fn a_failed_run_names_its_cause_and_leaves_files_alone() {
    let folder = Folder::new();
    let whole = folder.read("x.npy");
    folder.write("y.npy", "precious");
    folder.write("short.npy", &whole[..whole.len() - 1]);
    folder.write("headless.npy", &whole[..20]);
    folder.write("complex.npy", npy(1, "<c8", false, "1,", &[0; 8]));
    folder.write("huge.npy", floats("1000000000, 1000000000", &[]));
    folder.write("far.npy", npy(1, "<i8", false, "1, 2", [0i64, 8].map(i64::to_le_bytes).as_flattened()));
    folder.write("pooled.npy", floats("1, 2", &[1.0, 2.0]));
    for (rest, message) in [
        ("-i short.npy", "truncated within the 32 bytes of f32 [2, 4]"),
        ("-i headless.npy", "truncated within its header"),
        ("-i y.npy", "not a valid .npy file"),
        ("-i complex.npy", "its dtype is '<c8'"),
        ("-i huge.npy", "cannot allocate"),
        ("-i missing.npy", "cannot read missing.npy"),
        ("-i x.npy --shape 4x2", "shape [2, 4]"),
        ("-i x.npy --dtype u8", "dtype f32"),
        ("-i x.npy --stride 0", "stride"),
        ("-i x.npy -i x.npy", "an --input for x, but got 2"),
        ("-i x.npy -i x.npy --direction backward", "dy must be f32 [1, 2]"),
        ("-i pooled.npy -i far.npy --shape 2x4 --direction unpool", "index is out of range: 8"),
        ("-i x.npy --output-indices i.npy", "returns indices"),
        ("-i x.npy --indices --output-indices nowhere/i.npy", "cannot write nowhere/i.npy"),
        ("-i x.npy --indices --output-indices ./y.npy", "two outputs"),
    ] {
        folder.assert_fails(&format!("run max --kernel 2 -o y.npy {rest}"), 1, message);
        assert_eq!(folder.read("y.npy"), b"precious");
        assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 8);
    }
}

#[cfg(unix)]
#[test]
fn an_output_keeps_its_link_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::new();
    let file = folder.0.path().join("x.npy");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, folder.0.path().join("link.npy")).unwrap();
    folder.run("run max --kernel 2 -i link.npy -o link.npy");
    assert_eq!(load(&folder.read("x.npy")), (vec![1, 2], vec![8f32, 6.0]));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

/// A cap on processor time, unlike a clock, does not depend on how busy the machine is.
#[cfg(target_os = "linux")]
#[test]
fn limits_are_named_within_a_gigabyte_and_ten_seconds() {
    let folder = Folder::new();
    let capped = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -v 1048576 && ulimit -t 10 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_poolc")]);
        let Output { status, stdout, stderr } = shell.args(line.split(' ')).current_dir(&folder.0).output().unwrap();
        (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
    };
    let loops: String = (0..100_000).map(|n| format!("loop.for i{n} in 0..1 {{\n")).collect();
    folder.write("deep.pir", format!("func @f() {{\n{loops}"));
    folder.write("deep.json", "[".repeat(100_000));
    let (past, huge) = ((1i64 << 40) + 1, format!("--kernel {} --pad {} --stride 1", 1i64 << 33, 1i64 << 32));
    for (line, message) in [
        (format!("run max --kernel 1 --shape {}1", "1x".repeat(12)), "limit of 12"),
        ("run max --kernel 1 --shape 16777216x16777216".into(), "limit of 2^47"),
        (format!("run max --shape 4 --kernel {past}"), "limit of 2^40"),
        (format!("run max --shape 4 --kernel 1 --stride {past}"), "limit of 2^40"),
        (format!("run max --shape 4 --kernel 1 --dilation {past}"), "limit of 2^40"),
        (format!("run max --shape 4 --kernel 1 --pad {past}"), "limit of 2^40"),
        (format!("run sum --shape 4x4 {huge} --border wrap"), "limit of 2^47"),
        (format!("run avg --shape 4x4 {huge} --count-pad --dtype u8"), "limit of 2^53"),
        ("dump avg --shape 4294967296 --kernel global --dtype i64".into(), "limit of 2^31"),
        ("infer /dev/zero".into(), "limit of 1 MiB"),
        ("infer deep.json".into(), "recursion limit"),
        ("opt /dev/zero".into(), "limit of 16 MiB"),
        ("opt deep.pir".into(), "limit of 256"),
        ("run max --shape 65536x65536 --kernel 2".into(), "cannot allocate f32 [65536, 65536]"),
        ("run max -i x.npy --output-size 65536".into(), "cannot allocate f32 [65536, 65536]"),
        ("run max -i x.npy --output-size 65536 --engine interp".into(), "cannot allocate"),
        ("run max -i x.npy --output-size 10000 --engine interp".into(), "cannot allocate"),
        (format!("run sum --shape 4 {huge} --border wrap"), "cannot allocate"),
        (format!("run sum --shape 4 {huge} --border wrap --engine interp"), "cannot allocate"),
    ] {
        let (status, output) = capped(&line);
        assert!(status == Some(1) && output.contains(message), "poolc {line}\n{status:?}: {output}");
    }
    let (status, output) = capped(&format!("run max --shape 4 {huge}"));
    assert!(status == Some(0) && output.ends_with("matches the interpreter.\n"), "{output}");
}

#[test]
fn mistakes_get_suggestions() {
    let folder = Folder::new();
    folder.assert_fails("run max --kernal 2", 2, "--kernel");
    folder.assert_fails(r#"run {"op":"max","kernal":2}"#, 1, "kernel");
    folder.assert_fails(&format!("dump {STEM} --after vectorize"), 2, "vectorise");
    folder.assert_fails("infer missing.json", 1, "cannot read missing.json");
    assert!(folder.run("--help").contains("Examples:"));
}

#[test]
fn dumps_parse_back_and_passes_run_alone() {
    let folder = Folder::new();
    let all = folder.run(&format!("dump {STEM} --after all"));
    let dumps: Vec<_> = all.split("// after ").skip(1).map(|dump| dump.split_once('\n').unwrap()).collect();
    assert_eq!(dumps[0].0, "input");
    assert!(dumps.iter().all(|dump| dump.0 != "scan"), "a small window is not scanned");
    for (_, ir) in &dumps {
        folder.write("dump.pir", ir);
        assert_eq!(folder.run("opt dump.pir").trim(), ir.trim());
    }
    folder.write("input.pir", dumps[0].1);
    assert_eq!(folder.run("opt input.pir --passes lower"), folder.run(&format!("dump {STEM} --after lower")));
    assert_eq!(folder.run("opt input.pir --passes all"), folder.run(&format!("dump {STEM}")));
    assert!(folder.run(&format!("dump {STEM} --emit clif")).contains("block0"));
    assert!(folder.run(&format!("dump {STEM} --emit asm --target avx512")).contains("mm0"));
}

#[test]
fn bad_ir_is_shown_with_its_line() {
    let folder = Folder::new();
    folder.write("bad.pir", "func @f(%x: in f32[8]) {\r\n  %0 = mem.load %x[8] : f32\r\n}\r\n");
    folder.assert_fails(
        "opt bad.pir",
        1,
        "bad.pir: line 2, column 3: an access to %x may reach 8, length is 8\n  |   %0",
    );
}

#[test]
fn a_printed_schedule_can_be_forced() {
    let folder = Folder::new();
    let report = folder.json(&format!("bench {STEM} --millis 1 --search 5 --json"));
    assert_eq!(report["schedule"], folder.json(&format!("dump {STEM} --emit schedule")));
    assert!(report["best"]["ratio"].as_f64().unwrap() >= 1.0, "{report}");
    let drawn = folder.json(&format!("dump {STEM} --emit schedule --schedule-seed 3"));
    assert_eq!(folder.json(&format!("bench {STEM} --millis 1 --json --schedule {drawn}"))["schedule"], drawn);
}

#[test]
fn fuzz_counts_its_cases_and_repeats_one() {
    let folder = Folder::new();
    assert!(folder.run("fuzz --cases 6 --seed 1").ends_with("6 agreed, 0 skipped, 0 failed\n"));
    assert_eq!(
        folder.run(&format!("fuzz --case {}", poolc::fuzz::Case::draw(1, 0))),
        "1 agreed, 0 skipped, 0 failed\n"
    );
}

#[test]
fn emit_writes_an_object_and_its_header() {
    let folder = Folder::new();
    folder.run(&format!("emit {STEM} -o stem-pool.o --target aarch64-unknown-linux-gnu"));
    assert!(folder.read("stem-pool.o").starts_with(b"\x7fELF"));
    assert!(String::from_utf8(folder.read("stem-pool.h")).unwrap().contains("int stem_pool(const float *x"));
    folder.assert_fails(&format!("emit {STEM} -o stem.h"), 1, "cannot end in .h");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (folder, (reader, writer)) = (Folder::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = folder.command(&format!("dump {STEM}")).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
