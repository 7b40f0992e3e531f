//! A budget of language-model tokens for each user, where a call's cost is known only afterwards.
//!
//! Run it with `cargo run -p penstock --example token_budget`. The model is made up.

use std::error::Error;
use std::time::Duration;

use penstock::{KeyedLimiter, Limit, LimitError};

const ESTIMATE: u64 = 400;

/// Stands in for a model, and returns the tokens that it used.
fn complete(prompt: &str) -> Result<u64, &'static str> {
    match prompt {
        "" => Err("the prompt is empty"),
        "Write a novel" => Ok(2500),
        _ => Ok(10 * prompt.len() as u64),
    }
}

fn ask(budget: &KeyedLimiter, user: &str, prompt: &str) -> Result<u64, Box<dyn Error>> {
    let reservation = budget.reserve(user, ESTIMATE).timeout(Duration::from_secs(2)).blocking()?;
    let result = complete(prompt);
    reservation.settle(result.unwrap_or(0));
    Ok(result?)
}

fn budget() -> Result<KeyedLimiter, LimitError> {
    KeyedLimiter::new(Limit::of("1000/min").burst(1000).and("50,000/day"))
}

fn main() -> Result<(), Box<dyn Error>> {
    let budget = budget()?;
    let calls = [
        ("alice", "Say hello"),
        ("alice", ""),
        ("alice", "Write a novel"),
        ("alice", "Say goodbye"),
        ("bob", "Say hello"),
    ];
    for (user, prompt) in calls {
        let outcome = match ask(&budget, user, prompt) {
            Ok(tokens) => format!("used {tokens}"),
            Err(error) => error.to_string(),
        };
        println!("{user:<5} {prompt:<13} | {:>4} left | {outcome}", budget.peek(user).remaining());
    }
    Ok(())
}

#[test]
fn a_long_answer_leaves_its_user_in_debt() {
    main().unwrap();
    let budget = budget().unwrap();
    assert_eq!(ask(&budget, "alice", "Write a novel").unwrap(), 2500);
    assert!(ask(&budget, "alice", "Say goodbye").is_err());
    assert_eq!(ask(&budget, "bob", "Say hello").unwrap(), 90);
}
