//! Interleaved measurement, and the lines that `scripts/bench` prints and counts.

/// What a comparison must reach. Every figure is a cost, so less is better.
#[derive(Clone, Copy, Debug)]
pub enum Goal {
    /// The peer costs at least this many times what we cost.
    TimesBetter(f64),
    /// We cost at most this many times what the peer costs.
    AtMost(f64),
    /// Reported for information.
    None,
}

/// Runs the contenders in turn, `rounds` times over, and returns the median figure of each.
///
/// Taking turns spreads the machine's drift evenly among them.
pub fn interleave<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> f64; N],
) -> [f64; N] {
    let mut figures = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contender, figures) in contenders.iter_mut().zip(&mut figures) {
            figures.push(contender());
        }
    }
    figures.map(|mut figures| {
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    })
}

/// Prints our cost beside a peer's.
pub fn compare(name: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), goal: Goal) {
    let better = theirs / ours;
    let verdict = match goal {
        Goal::TimesBetter(goal) => {
            format!("{better:.2}x better, goal {goal}x: {}", mark(better >= goal))
        }
        Goal::AtMost(goal) => format!(
            "{:.2}x its cost, goal at most {goal}x: {}",
            1.0 / better,
            mark(ours <= theirs * goal)
        ),
        Goal::None => format!("{better:.2}x better"),
    };
    println!("{name:<52} ours {ours:>8.2} {unit}, {peer} {theirs:.2} {unit}, {verdict}");
}

/// Prints a figure that has no peer, with the most it may be if it has a goal.
pub fn figure(name: &str, unit: &str, ours: f64, at_most: Option<f64>) {
    let verdict = at_most.map(|goal| format!(", goal at most {goal}: {}", mark(ours <= goal)));
    println!("{name:<52} ours {ours:>8.2} {unit}{}", verdict.unwrap_or_default());
}

/// Whether the command line asks for this comparison: it holds every word given, if any.
pub fn wanted(name: &str) -> bool {
    std::env::args().skip(1).filter(|word| !word.starts_with('-')).all(|word| name.contains(&word))
}

fn mark(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
