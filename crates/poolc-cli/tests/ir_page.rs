//! The dumps in `docs/ir.md` are what its command prints. `UPDATE_EXPECT=1` rewrites them.

use std::process::Command;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/ir.md");
const FENCE: &str = "```";

/// The words of a shell command whose only syntax is single quotes and continued lines.
fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split('\'').enumerate().flat_map(|(n, part)| match n % 2 {
        0 => part.split_whitespace().filter(|word| *word != "\\").collect(),
        _ => vec![part],
    })
}

#[test]
fn the_page_shows_what_its_command_prints() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let command = page.split(FENCE).find_map(|part| part.strip_prefix("sh\npoolc")).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_poolc")).args(words(command)).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let printed = String::from_utf8(output.stdout).unwrap();
    let mut dumps = printed.trim_end().split("\n\n");
    let refresh = |part: &str| match part.starts_with("mlir\n") {
        true => format!("mlir\n{}\n", dumps.next().expect("the page has a section for a pass that changed nothing")),
        false => part.to_owned(),
    };
    let fresh: Vec<_> = page.split(FENCE).map(refresh).collect();
    assert_eq!(dumps.next(), None, "the page lacks a section for some pass");
    expect_test::expect_file![PAGE].assert_eq(&fresh.join(FENCE));
}
