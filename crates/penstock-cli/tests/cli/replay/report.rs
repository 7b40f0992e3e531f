//! What the report says, in each of its forms.

use serde_json::{Value, json};

use super::{PER_IP, json_of, line, line_of, report, run};

fn from(client: &str, seconds: &[u32]) -> String {
    seconds.iter().map(|&second| line_of(client, second, "GET / HTTP/1.1", "200 5")).collect()
}

#[test]
fn says_whom_each_rule_refused_and_when() {
    let rules =
        "rules: [{ name: r, key: ip, limit: [2/min, 9/h] }, { name: s, limit: 1/h, shadow: true }]";
    let log = from("192.0.2.1", &[0, 30, 59, 60, 61, 3000]) + &from("192.0.2.2", &[5, 5, 5]);
    let report = report(rules, &log);
    let (rule, at) = (&report["rules"][0], |time| format!("2027-01-02T08:{time}Z"));
    assert_eq!((&report["refused"], &report["rules"][1]["refused"]), (&json!(3), &json!(8)));
    let most_refused = json!([
        {"key": "192.0.2.1", "refused": 2, "first": at("00:59"), "last": at("01:01")},
        {"key": "192.0.2.2", "refused": 1, "first": at("00:05"), "last": at("00:05")},
    ]);
    assert_eq!(rule["mostRefused"], most_refused);
    assert_eq!(
        rule["peaks"][0]["keys"][0],
        json!({"key": "192.0.2.1", "peak": 4, "at": at("01:01")})
    );
    assert_eq!(rule["peaks"][1]["keys"][0]["peak"], 6);
    let first_step =
        json!({"start": at("00:00"), "requests": 4, "allowed": 3, "delayed": 0, "refused": 1});
    assert_eq!(
        (&rule["timeline"]["stepMs"], &rule["timeline"]["steps"][0]),
        (&json!(30_000), &first_step)
    );

    let text = run(rules, &[log.as_bytes()], &[]).out;
    assert!(
        text.contains("9 requests: 6 allowed, 0 delayed, 3 (33.3%) refused from 2 keys"),
        "{text}"
    );
    assert!(
        text.contains("192.0.2.1     2         2027-01-02 08:00:59  2027-01-02 08:01:01"),
        "{text}"
    );
}

#[test]
fn a_peak_outlasts_a_flood_of_other_keys() {
    let crowd = (0..10_000).map(|n| from(&format!("10.0.{}.{}", n / 256, n % 256), &[n / 10]));
    let log = from("192.0.2.1", &[400, 410, 420, 459, 460]) + &crowd.collect::<String>();
    assert_eq!(report(PER_IP, log)["rules"][0]["peaks"][0]["keys"][0]["peak"], 4);
}

#[test]
fn a_repeated_attribute_is_named_by_the_value_that_was_refused() {
    let log = ["/?u=b", "/?u=a&u=b"]
        .map(|target| line_of("192.0.2.1", 0, &format!("GET {target}"), "200 5"));
    let rule =
        &report("rules: [{ name: r, key: query.u, limit: 1/min }]", log.concat())["rules"][0];
    assert_eq!((&rule["requests"], &rule["mostRefused"][0]["key"]), (&json!(2), &json!("b")));
}

#[test]
fn comparing_shows_the_boundary_burst_and_the_smoothing() {
    let log = line(59).repeat(10) + &line(60).repeat(10);
    let rules = "rules: [{ name: r, key: ip, limit: 10/min }]";
    let report = json_of(&run(rules, &[log.as_bytes()], &["--json", "--compare"]));
    let row = |rival: &Value| {
        let rule = &rival["rules"][0];
        let [in_period, in_tenth] = [0, 1].map(|span| &rule["peaks"][span]["keys"][0]["peak"]);
        json!([rival["algorithm"], rule["refused"], rule["longestWaitMs"], in_period, in_tenth])
    };
    let expected = json!([
        ["sliding-window", 10, 0, 10, 10],
        ["fixed-window", 0, 0, 20, 20],
        ["token-bucket", 10, 0, 10, 10],
        ["leaky-bucket", 10, 54_000, 10, 1],
    ]);
    assert_eq!(
        report["comparison"].as_array().unwrap().iter().map(row).collect::<Value>(),
        expected
    );
}

#[test]
fn notes_name_the_rules_that_the_log_cannot_do_justice() {
    let rules = "rules: [{ name: keyed, key: header.x-api-key, limit: 9/min }, \
                 { name: hosted, match: { host: a.example }, limit: 9/min }, \
                 { name: loaded, limit: 9/min, adaptive: { source: self } }, \
                 { name: quick, limit: 5/s }, { name: aligned, limit: 5/s, algorithm: fixed-window }]";
    let report = report(rules, line(0) + &line(1));
    let starts = [
        "rule `keyed`: the log has no `header.x-api-key`",
        "rule `keyed`: 2 requests lacked its key",
        "rule `hosted`: the log has no `host`",
        "rule `loaded`: a log holds no load",
        "rule `quick`: the log's times are whole seconds",
    ];
    let notes = report["notes"].as_array().unwrap();
    assert_eq!(notes.len(), starts.len(), "{notes:?}");
    for (note, start) in notes.iter().zip(starts) {
        assert!(note.as_str().unwrap().starts_with(start), "{note}");
    }
}

#[test]
fn log_text_stays_text_and_secrets_are_masked() {
    let rules = "rules: [{ name: <b>, key: [header.user-agent, query.api_key, header.referer], limit: 1/min }]";
    let headers = r#"200 5 "/in?sig=hunter2" "<script>\x1b[2J""#;
    let request = line_of("192.0.2.1", 0, "GET /?api_key=hunter2-hunter2-abcd", headers);
    let log = request.repeat(2)
        + "<img src=x> password=hunter2\nGET /?x=hunter2\n{\"attributes\": \"token=hunter2\"}";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report.html");
    let text = run(rules, &[log.as_bytes()], &["--compare", "--html", path.to_str().unwrap()]).out;
    let page = std::fs::read_to_string(path).unwrap();

    for shown in [&text, &page, &report(rules, &log).to_string()] {
        assert!(shown.contains("****abcd /in?****"), "{shown}");
        assert!(!shown.contains("hunter2") && !shown.contains('\x1b'), "{shown}");
    }
    assert!(page.contains("&lt;script&gt;") && page.contains("&lt;img") && page.contains("<svg"));
    assert!(!page.contains("<script") && !page.contains("<img") && page.contains("<h2>&lt;b&gt;"));
}

#[test]
fn the_page_never_replaces_a_log() {
    let outcome = run(PER_IP, &[line(0).as_bytes()], &["--html", "0.log"]);
    assert!(!outcome.succeeded && outcome.err.contains("will not replace it"), "{}", outcome.err);
}
