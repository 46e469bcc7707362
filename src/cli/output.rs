use std::io::{self, ErrorKind, Write};

use clap::ValueEnum;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Prints `report`, or the lines that `text` makes of it.
    pub fn print<T: Serialize>(
        self,
        report: &T,
        text: impl FnOnce(&T) -> Vec<String>,
    ) -> anyhow::Result<()> {
        let output = match self {
            Self::Json => escape_controls(&serde_json::to_string_pretty(report)?),
            Self::Yaml => format!("---\n{}", serde_saphyr::to_string(report)?.trim_end()),
            Self::Text => {
                text(report).iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
            }
        };
        Ok(write(&output)?)
    }
}

pub(super) fn write(lines: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{lines}") {
        // As when the output goes to `head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// On standard error, so that the results stay fit for other programs.
pub(super) fn note(text: impl ToString) {
    eprintln!("pitstop: {}", printable(&text.to_string()));
}

/// Names and messages come from files and from the cluster, and must not steer the terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars()
        .map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() })
        .collect()
}

/// JSON escapes only the controls below a space, and terminals obey those above too.
fn escape_controls(json: &str) -> String {
    let escape = |it: char| {
        if it.is_control() && it != '\n' { format!("\\u{:04x}", it as u32) } else { it.into() }
    };
    json.chars().map(escape).collect()
}

pub(super) fn warning_lines(warnings: &[String]) -> impl Iterator<Item = String> {
    warnings.iter().map(|warning| format!("  warning: {warning}"))
}

pub(super) fn qualified(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}") }
}

/// The heading and the rows, indented and in columns.
pub(super) fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Vec<String> {
    let rows = Vec::from_iter([head.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            format!("  {}", console::pad_str(cell, width, console::Alignment::Left, None))
        });
        String::from_iter(cells).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
