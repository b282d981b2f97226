//! What a command prints, and how it exits. Nobody's text gets to drive the terminal.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use serde::Serialize;

use crate::model::subject::is_visible;

/// A column grows no wider for one long cell.
const WIDEST_COLUMN: usize = 60;

#[derive(Default)]
pub struct Printout {
    is_no: bool,
    json: String,
    text: String,
}

/// Why there is no answer.
pub enum Failure {
    NotFound(String),
    Usage(String),
    Failed(String),
}

impl Printout {
    /// `--json` prints this value in place of the text.
    pub fn new(value: &impl Serialize) -> Self {
        let json = serde_json::to_string_pretty(value).expect("text and numbers always serialize");
        Self { json, ..Self::default() }
    }

    /// Exits with 1 unless this holds.
    pub fn yes_if(self, holds: bool) -> Self {
        Self { is_no: !holds, ..self }
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.verbatim(&printable(text.as_ref()));
    }

    /// For text that is known to be safe.
    pub fn verbatim(&mut self, text: &str) {
        self.text.extend([text, "\n"]);
    }

    /// With no rows, it prints nothing.
    pub fn table<const N: usize>(&mut self, headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows = [headings.map(str::to_owned)].into_iter().chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN)
        });
        for row in rows.iter().filter(|_| rows.len() > 1) {
            let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            self.verbatim(cells.join("  ").trim_end());
        }
    }
}

/// On one line, with control and invisible characters spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_visible(letter) { shown.push(letter) } else { shown.extend(letter.escape_default()) }
    }
    shown
}

/// JSON has to escape only some control characters. This escapes the rest, which leaves its meaning alone.
fn printable_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len() + 1);
    for letter in json.chars().chain(['\n']) {
        if letter == '\n' || is_visible(letter) {
            shown.push(letter);
        } else {
            let mut units = [0; 2];
            letter.encode_utf16(&mut units).iter().for_each(|unit| write!(shown, "\\u{unit:04x}").unwrap_or_default());
        }
    }
    shown
}

/// Such as `1m 30s`.
pub fn seconds(count: u64) -> String {
    humantime::format_duration(Duration::from_secs(count)).to_string()
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn finish(result: Result<Printout, Failure>, as_json: bool) -> ExitCode {
    let (code, cause) = match result.and_then(|printout| print(printout, as_json)) {
        Ok(code) => return code,
        Err(Failure::NotFound(cause)) => (1, cause),
        Err(Failure::Usage(cause)) => (2, cause),
        Err(Failure::Failed(cause)) => (3, cause),
    };
    if as_json {
        let _ = print(Printout::new(&serde_json::json!({"error": cause})), true);
    }
    let lines: Vec<_> = cause.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n       "));
    ExitCode::from(code)
}

fn print(printout: Printout, as_json: bool) -> Result<ExitCode, Failure> {
    let text = if as_json { printable_json(&printout.json) } else { printout.text };
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        // A reader such as `head` may leave once it has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(Failure::Failed(format!("cannot print: {error}"))),
        _ => Ok(ExitCode::from(u8::from(printout.is_no))),
    }
}
