//! The manual: its links resolve, and its examples work.
//!
//! Every code block is fenced and names its language. Readers do not see a second word.
//!
//! | Fence | What is checked |
//! |---|---|
//! | `yaml` | It loads as a rules file |
//! | `yaml settings` | It does so once `rules` is added |
//! | `yaml foreign` | Nothing, as it is another program's |
//! | `json` | It is one or more values |
//! | `sh`, `console` | Its syntax; and it [runs](terminal), if it calls Penstock |
//! | `sh not-run`, `console not-run` | Its syntax |
//! | `rust`, `rust no_run` | Its page is among the doctests |
//! | any other language | Nothing |

mod links;
mod page;
mod terminal;

use std::fs;
use std::process::Command;

use page::{Block, Page};
use penstock_harness::repository;
use penstock_policy::Config;
use terminal::Terminal;

const DOCTESTS: &str = "crates/penstock-harness/src/manual.rs";

/// Fails with all that `check` finds, as a line number and a remedy for each fault.
fn assert_every_page(check: impl Fn(&Page) -> Vec<(usize, String)>) {
    let mut report = String::new();
    for page in Page::all() {
        for (line, fault) in check(&page) {
            report += &format!("\n{}:{line}: {fault}\n", page.path.display());
        }
    }
    assert!(report.is_empty(), "{report}\n{} lists the kinds of block.", file!());
}

#[test]
fn links_resolve() {
    assert_every_page(links::broken);
}

#[test]
fn examples_are_well_formed() {
    assert_every_page(|page| {
        let fault = |block: &Block| Some((block.line, check_form(page, block).err()?));
        page.blocks.iter().filter_map(fault).collect()
    });
}

#[test]
fn shell_examples_run() {
    assert_every_page(|page| {
        let mut terminal = Terminal::new();
        // Each example builds on the last, so only a page's first failure means anything.
        let fault = |block: &Block| Some((block.line, terminal.follow(block).err()?));
        page.blocks.iter().find_map(fault).into_iter().collect()
    });
}

fn check_form(page: &Page, block: &Block) -> Result<(), String> {
    match block.fence()[..] {
        [] => Err("Fence this block and name its language, which may be `text`.".into()),
        ["yaml"] => load(&block.text).map(drop),
        ["yaml", "settings"] => load(&format!("{}rules: []\n", block.text)).map(drop),
        ["yaml", "foreign"] => Ok(()),
        ["json"] => check_json(&block.text),
        ["sh" | "console"] | ["sh" | "console", "not-run"] => check_syntax(&block.commands()),
        ["rust"] | ["rust", "no_run"] => check_is_doctest(page),
        ["bash" | "shell"] => Err("Write ```sh, so that this block is run.".into()),
        ["yml"] => Err("Write ```yaml, so that this block is loaded.".into()),
        ["rs" | "jsonl"] => Err("Write ```rust or ```json, so that this block is checked.".into()),
        [_] => Ok(()),
        _ => Err("No test knows the words after this block's language.".into()),
    }
}

fn load(rules: &str) -> Result<Config, String> {
    Config::parse_with(rules, "the block", |name| Some(variable(name).into())).map_err(|error| {
        format!(
            "{error}\nCorrect it. For a fragment with no `rules` write ```yaml settings, and for \
             another program's file ```yaml foreign."
        )
    })
}

/// What `${NAME}` stands for in an example.
fn variable(name: &str) -> &'static str {
    match name {
        _ if name.contains("REDIS") => "redis://127.0.0.1:6379",
        _ if name.contains("URL") || name.contains("WEBHOOK") => "https://example.com/hook",
        _ => "a-secret",
    }
}

fn check_json(text: &str) -> Result<(), String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>();
    values.try_for_each(|value| value.map(drop)).map_err(|error| {
        format!("This is not JSON: {error}. Write it out in full, or fence it as ```text.")
    })
}

fn check_syntax(commands: &str) -> Result<(), String> {
    let output = Command::new("bash").args(["-n", "-c", commands]).output().unwrap();
    match output.status.success() {
        true => Ok(()),
        false => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}

fn check_is_doctest(page: &Page) -> Result<(), String> {
    let line = format!("#[doc = include_str!(\"../../../{}\")]", page.path.display());
    match fs::read_to_string(repository().join(DOCTESTS)).unwrap().contains(&line) {
        true => Ok(()),
        false => Err(format!("To make this a doctest, add to {DOCTESTS}:\n{line}\nmod NAME {{}}")),
    }
}
