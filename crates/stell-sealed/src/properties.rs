//! The Rust validator against the bundled package itself, on seeded random documents.

use std::process::Command;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::Package;

const CASES: usize = 3000;
/// Runs the script in each of the numbered folders, so that Python starts once.
const EACH: &str = "import os, sys
for n in range(int(sys.argv[2])): os.chdir(str(n)); exec(sys.argv[1], {}); os.chdir('..')";

fn text() -> impl Strategy<Value = String> {
    let edges = prop::sample::select(vec![
        '\0', '\x1f', '\x7f', '"', '\\', '/', '\u{2028}', '\u{e000}', '\u{ffff}', '😀', 'a',
    ]);
    let spelled = (prop_oneof![any::<char>(), edges], any::<bool>()).prop_map(|(c, escaped)| {
        if escaped {
            return c
                .encode_utf16(&mut [0; 2])
                .iter()
                .map(|unit| format!("\\u{unit:04X}"))
                .collect();
        }
        let quoted = serde_json::to_string(&c).unwrap();
        quoted[1..quoted.len() - 1].to_owned()
    });
    prop::collection::vec(spelled, 0..4)
        .prop_map(|parts: Vec<String>| format!("\"{}\"", parts.concat()))
}

fn number() -> impl Strategy<Value = String> {
    let finite = |bits| Some(f64::from_bits(bits)).filter(|number| number.is_finite());
    prop_oneof![
        "-?(0|[1-9][0-9]{0,40})",
        "-?(0|[1-9][0-9]{0,18})(\\.0{0,6}[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?",
        any::<u64>().prop_filter_map("finite", finite).prop_map(|number| format!("{number:e}")),
        // Between two shortest forms, these are ties.
        (1..999, -80..80)
            .prop_map(|(odd, power)| format!("{:.60e}", f64::from(odd) * 2f64.powi(power))),
        prop::sample::select(vec![
            "-0", "-0.0", "1e16", "1e15", "1e-4", "1e-5", "1e-400", "5e-324", "1e23"
        ])
        .prop_map(String::from),
    ]
}

fn document() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![1 => "null|true|false", 2 => text(), 4 => number()];
    leaf.prop_recursive(5, 40, 6, |inner| {
        let name = |key: &String| serde_json::from_str::<String>(key).unwrap();
        let object =
            prop::collection::vec((text(), inner.clone()), 0..6).prop_map(move |mut members| {
                let mut seen = std::collections::HashSet::new();
                members.retain(|(key, _)| seen.insert(name(key)));
                let members: Vec<_> =
                    members.iter().map(|(key, value)| format!("{key} :{value}")).collect();
                format!("{{ {}}}", members.join(","))
            });
        prop_oneof![
            object,
            prop::collection::vec(inner, 0..6)
                .prop_map(|items| format!("[{}\r\n]", items.join(",\t")))
        ]
    })
}

#[test]
fn the_validator_accepts_exactly_what_the_package_writes() {
    let package = Package::bundled("json-format").unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let strategy = document();
    let mut seeded = TestRunner::deterministic();
    let random = (0..CASES).map(|_| strategy.new_tree(&mut seeded).unwrap().current());
    let inputs: Vec<String> = random.chain(["9".repeat(32 << 10)]).collect();
    for (at, input) in inputs.iter().enumerate() {
        std::fs::create_dir_all(scratch.path().join(format!("{at}/output"))).unwrap();
        std::fs::write(scratch.path().join(format!("{at}/input.json")), input).unwrap();
    }
    let script = str::from_utf8(&package.files["main.py"]).unwrap();
    let arguments = ["-I", "-S", "-c", EACH, script, &inputs.len().to_string()];
    assert!(
        Command::new("python3").args(arguments).current_dir(&scratch).status().unwrap().success()
    );

    for (at, input) in inputs.iter().map(String::as_bytes).enumerate() {
        let output =
            std::fs::read(scratch.path().join(format!("{at}/output/result.json"))).unwrap();
        let verdict = package
            .spec
            .check_input(input)
            .and_then(|()| package.spec.check_output(input, &output));
        assert!(
            verdict.is_ok(),
            "{verdict:?}\n{}\n{}",
            inputs[at],
            String::from_utf8_lossy(&output)
        );
        let mut changed = output.clone();
        changed[at % output.len()] ^= 1 << (at % 7);
        assert!(package.spec.check_output(input, &changed).is_err(), "{}", inputs[at]);
    }
}
