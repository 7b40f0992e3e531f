//! `penstock completions`.

use std::process::Command;

use crate::command::penstock;

/// What bash offers for the last word of `line`.
fn offered_by_bash(line: &str) -> String {
    let script = penstock(&["completions", "bash"], &[]).out;
    let press_tab = r#"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _penstock penstock "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
        printf %s "${COMPREPLY[*]}""#;
    let output = Command::new("bash")
        .args(["-c", &format!("{script}{press_tab}"), "bash"])
        .args(line.split(' '))
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

#[test]
fn bash_completes_commands_and_options() {
    assert_eq!(offered_by_bash("penstock se"), "serve");
    assert_eq!(offered_by_bash("penstock rules ro"), "rollback");
    assert_eq!(offered_by_bash("penstock serve --up"), "--upstream");
}

#[test]
fn other_shells_get_a_script_and_unknown_ones_a_list() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(penstock(&["completions", shell], &[]).out.contains("upstream"), "{shell}");
    }
    let unknown = penstock(&["completions", "csh"], &[]);
    assert!(!unknown.succeeded && unknown.err.contains("zsh"), "{}", unknown.err);
}
