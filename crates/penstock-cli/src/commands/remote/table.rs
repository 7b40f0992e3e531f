//! Columns for a terminal.

use unicode_width::UnicodeWidthStr;

/// The rows under their headings, each column as wide as its widest cell.
pub(in crate::commands) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad =
            |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.width());
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
