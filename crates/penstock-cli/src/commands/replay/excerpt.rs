//! A log's own text, made fit to show: short, with no control characters and no secrets.

use penstock_policy::Name;

const MOST_CHARS: usize = 100;
const MASK: &str = "****";
/// A word this long is taken for a token.
const TOKEN_LENGTH: usize = 20;

/// A line that could not be read, and so may hold anything anywhere.
pub(super) fn of_line(line: &[u8]) -> String {
    let line = String::from_utf8_lossy(&line[..line.len().min(MOST_CHARS * 8)]);
    let is_separator = |c: char| !(c.is_ascii_alphanumeric() || c == '-' || c == '_');
    let mut shown = String::new();
    for piece in line.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        shown += &if word.len() < TOKEN_LENGTH { piece.into() } else { piece.replace(word, MASK) };
        if piece.ends_with('?') || word.parse().is_ok_and(|name: Name| name.is_secret()) {
            shown += MASK;
            break;
        }
    }
    printable(&shown)
}

/// Why a line could not be read, less any text that the message quotes from it.
pub(super) fn of_error(error: &anyhow::Error) -> String {
    let message = error.to_string().replace(char::is_control, " ");
    let quoted = message.split_once("string \"");
    match quoted.and_then(|(before, rest)| Some((before, rest.rsplit_once("\", expected")?.1))) {
        Some((before, after)) => format!("{before}string, expected{after}"),
        None => message,
    }
}

/// Escapes whatever would steer a terminal or turn the text around.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars().take(MOST_CHARS) {
        match c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown.extend(text.chars().nth(MOST_CHARS).map(|_| '…'));
    shown
}
