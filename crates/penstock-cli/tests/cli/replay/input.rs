//! Files, gzip, standard input, and the order of lines.

use std::io::{Seek, Write};
use std::process::Command;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{PER_IP, column, json_of, line, report, run};

fn log(seconds: impl IntoIterator<Item = u32>) -> Vec<u8> {
    seconds.into_iter().map(line).collect::<String>().into_bytes()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

#[test]
fn joined_gzip_is_read_from_standard_input() {
    let (mut rules, mut input) =
        (tempfile::NamedTempFile::new().unwrap(), tempfile::tempfile().unwrap());
    rules.write_all(PER_IP.as_bytes()).unwrap();
    input.write_all(&[gzip(&log(0..3000)), gzip(&log(3000..6000))].concat()).unwrap();
    input.rewind().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    let output =
        command.arg("replay").arg(rules.path()).args(["-", "--json"]).stdin(input).output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    assert_eq!((&report["requests"], &report["allowed"]), (&json!(6000), &json!(100)));
}

#[test]
fn what_cannot_be_read_is_an_error_that_says_why() {
    let packed = gzip(&log(0..3000));
    let cases: [(&[u8], &[&str], &str); 4] = [
        (&packed[..packed.len() / 2], &[], "0.log: cannot read past line"),
        (b"time,ip\n1,192.0.2.1\n", &[], "No line of 0.log could be read"),
        (&packed, &["./0.log"], "given twice"),
        (&packed, &["absent.log"], "absent.log: cannot read it"),
    ];
    for (log, more, cause) in cases {
        let outcome = run(PER_IP, &[log], more);
        assert!(!outcome.succeeded && outcome.err.contains(cause), "{}", outcome.err);
    }
}

#[test]
fn a_log_in_the_place_of_the_rules_is_pointed_out() {
    let files = [("access.log", &log(0..1)[..]), ("rules.yaml", PER_IP.as_bytes())];
    let outcome = crate::command::penstock(&["replay", "access.log", "rules.yaml"], &files);
    assert!(outcome.err.contains("The rules file comes first"), "{}", outcome.err);
}

#[test]
fn any_line_ending_will_do() {
    let clean = String::from_utf8(log(0..3000)).unwrap();
    let expected = report(PER_IP, &clean);
    for saved in [clean.replace('\n', "\r\n"), clean.replace('\n', "\r"), clean.trim().into()] {
        assert_eq!(report(PER_IP, saved), expected);
    }
}

#[test]
fn lines_are_decided_in_order_of_time_and_printed_in_their_own() {
    let outcome = run(PER_IP, &[&log([61, 2, 1, 1, 120, 121])], &["--decisions"]);
    assert_eq!(column(&outcome, "allowed"), json!([true, false, true, false, false, true]));
}

#[test]
fn logs_are_merged_by_time_and_printed_one_after_another() {
    let logs = [log([120, 130]), gzip(&log([1, 60])), log([0, 70, 180])];
    let outcome = run(PER_IP, &logs.each_ref().map(Vec::as_slice), &["--decisions", "--reorder=0"]);
    assert_eq!(column(&outcome, "allowed"), json!([true, false, false, true, true, false, true]));
    assert_eq!(outcome.err, "");
}

#[test]
fn a_wrong_date_does_not_drag_the_clock_along() {
    let stray = line(0).replace("2027", "2099").into_bytes();
    let report =
        json_of(&run(PER_IP, &[&[stray, log(0..600)].concat()], &["--json", "--reorder=5"]));
    assert_eq!((&report["allowed"], &report["order"]["late"]), (&json!(11), &json!(0)));
}

#[test]
fn a_line_later_than_the_window_gains_nothing_and_is_reported() {
    let outcome = run(PER_IP, &[&log([60, 61, 62, 1])], &["--decisions", "--reorder=1"]);
    assert_eq!(column(&outcome, "allowed"), json!([true, false, false, false]));
    assert!(outcome.err.contains("1 request came too far out of order"), "{}", outcome.err);
}

#[test]
fn a_log_far_out_of_order_gives_no_report() {
    let outcome = run(PER_IP, &[&log((0..600).rev())], &["--reorder=10"]);
    assert!(!outcome.succeeded && outcome.out.is_empty());
    assert!(outcome.err.contains("sort the lines"), "{}", outcome.err);
}
