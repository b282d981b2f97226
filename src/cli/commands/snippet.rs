//! Shows a fault with the line that it is on.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};

use super::printout::printable;
use crate::config::Fault;

pub enum Severity {
    Fault,
    Warning,
}

pub struct Snippets {
    renderer: Renderer,
    lines: HashMap<Arc<str>, Vec<String>>,
}

impl Snippets {
    pub fn new() -> Self {
        let in_colour = io::stdout().is_terminal() && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { renderer: if in_colour { Renderer::styled() } else { Renderer::plain() }, lines: HashMap::new() }
    }

    pub fn render(&mut self, severity: Severity, fault: &Fault) -> String {
        let level = match severity {
            Severity::Fault => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let (title, path) = (level.primary_title(printable(&fault.cause)), printable(&fault.source));
        let lines = self.lines.entry(fault.source.clone()).or_insert_with(|| read_lines(Path::new(&*fault.source)));
        let group = match fault.position.map(|position| (position.line as usize, position.column as usize)) {
            None => title.element(Origin::path(path)),
            Some((line, column)) => match lines.get(line.wrapping_sub(1)) {
                None => title.element(Origin::path(path).line(line).char_column(column)),
                Some(text) => {
                    let mark = AnnotationKind::Primary.span(marked(text, column));
                    title.element(Snippet::source(text).path(path).line_start(line).annotation(mark))
                }
            },
        };
        format!("{}\n", self.renderer.render(&[group]))
    }
}

/// None for a pipe, which cannot be read twice. Each character keeps its column.
fn read_lines(path: &Path) -> Vec<String> {
    let bytes = path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default();
    let is_unsafe = |letter: char| letter.is_control() && letter != '\t';
    encoding_rs::UTF_8.decode(&bytes).0.lines().map(|line| line.replace(is_unsafe, "\u{fffd}")).collect()
}

/// The word at the column. Column 1 stands for the whole line.
fn marked(line: &str, column: usize) -> Range<usize> {
    if column <= 1 {
        let start = line.len() - line.trim_start_matches([' ', '-']).len();
        return start..line.trim_end().len().max(start);
    }
    let start = line.char_indices().nth(column - 1).map_or(line.len(), |(at, _)| at);
    let word = line[start..].split([' ', ',', '}', ']']).next().unwrap_or_default();
    start..start + word.trim_end_matches(':').len()
}
