//! Rules that count and report, and nothing else.

use std::time::Duration;

use crate::rig::{Rig, on_every_store};

fn counts(rig: &Rig, rule: &str) -> (u64, u64) {
    let counts = rig.gate.policy().rule(rule).unwrap().counts();
    (counts.shadow_delays, counts.shadow_refusals)
}

#[test]
fn a_shadow_never_refuses_or_delays_or_spares_an_enforced_rule() {
    let rules = "rules:
        - { name: trial, limit: 1/min, queue: 1, shadow: true }
        - { name: real, limit: 5/min }
        - { name: strict, key: user, if_missing: refuse, limit: 9/min, shadow: true }";
    on_every_store(rules, |rig| {
        for left in (0..5).rev() {
            let verdict = rig.check(&[]);
            assert!(verdict.is_allowed() && verdict.wait() == Duration::ZERO);
            assert_eq!(verdict.governing().unwrap().decision.remaining(), left);
            assert_eq!(verdict.limits().map(|limit| limit.rule).collect::<Vec<_>>(), ["real"]);
            assert_eq!(format!("{verdict:?}").matches(r#""shadow":true"#).count(), 1);
        }
        assert_eq!((counts(rig, "trial"), counts(rig, "strict")), ((1, 3), (0, 5)));
        assert_eq!(rig.check(&[]).rule(), Some("real"));
    });
}

#[test]
fn a_shadow_counts_as_it_would_if_enforced() {
    let rules = "rules:
        - { name: real, key: user, limit: 2/min }
        - { name: trial, limit: 5/min, shadow: true }";
    on_every_store(rules, |rig| {
        assert_eq!(rig.passes(&[("user", "a")], 20), 2);
        assert_eq!(counts(rig, "trial"), (0, 0), "refused requests cost it nothing");
        assert_eq!(rig.passes(&[("user", "b")], 2), 2);
        rig.reload(&rules.replace(", shadow: true", ""));
        assert_eq!(rig.passes(&[("user", "c")], 2), 1);
    });
}

#[test]
fn a_shadow_alone_is_listed_in_the_answer_and_its_counts_survive_a_reload() {
    let rules = "rules: [{ name: trial, limit: 1/min, shadow: true }]";
    let rig = Rig::new(rules);
    assert_eq!(rig.passes(&[], 2), 2);
    rig.reload(rules);
    let json = format!("{:?}", rig.check(&[]));
    assert!(json.starts_with(r#"{"allowed":true"#) && json.ends_with(r#","shadow":true}]}"#));
    assert_eq!(counts(&rig, "trial"), (0, 2));
}
