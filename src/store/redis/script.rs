//! Assembles a run's Lua script from the pieces that it needs, so that it pays for nothing else.
//!
//! Redis runs a whole script afresh each time, and every function, table and branch in it costs. So the Lua files
//! are templates, with these directives in comments:
//!
//! - `--#if FEATURE`, `--#else` and `--#end` keep lines only for runs with that feature.
//! - `--#terms NAME...` names the numbers that a charge brings. `terms.NAME` becomes a read of the input.
//! - `--#run SECTION` puts in the `--#on SECTION` part of each algorithm that the run uses.
//! - `--#include helpers` puts in those paragraphs of `helpers.lua`, `tally.lua` and the algorithms' tops that are used.
//!
//! An algorithm's sections work on the counter `KEYS[k]`, whose string is `stored[k]`:
//!
//! | Section | Does |
//! |---|---|
//! | `load` | Sets `state` to what is stored, or to an unused one |
//! | `measure` | Sets `level` and `capacity` |
//! | `charge`, `refund` | Changes `state` by `cost`. A refund may leave some units in `left_over`, for a later run |
//! | `report` | Appends a snapshot to `reply`, after `replied` |
//! | `undo`, `rewind` | Corrects `state` for a charge made at `charged_at`, and sets `changed` if it must be saved |
//! | `save` | The only one that writes. See `save.lua` |

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use data_encoding::HEXLOWER;

use super::literal;
use crate::algorithm::LUA_FILES;

const DECIDE: &str = include_str!("lua/decide.lua");
const CORRECT: &str = include_str!("lua/correct.lua");
const PROBE: &str = include_str!("lua/probe.lua");
const START: &str = include_str!("lua/start.lua");
const SAVE: &str = include_str!("lua/save.lua");
const HELPERS: &str = include_str!("lua/helpers.lua");
const TALLY: &str = include_str!("lua/tally.lua");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Plain,
    /// For proxies that inspect scripts: every command names a literal `KEYS[n]`.
    Literal,
}

/// What a run uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Recipe {
    /// Whether it makes corrections, and decides nothing.
    pub corrects: bool,
    /// A bit for each `Terms::number`.
    pub algorithms: u32,
    pub tallies: bool,
    pub quotas: bool,
    /// Whether a call names one counter several times.
    pub repeats: bool,
    pub refunds: bool,
    pub vetoes: bool,
    /// In the literal form, how many keys it can reach.
    pub literal_keys: Option<usize>,
}

pub struct Script {
    pub source: String,
    pub sha: String,
}

impl Script {
    pub fn new(recipe: Recipe) -> Self {
        Self::finish(&recipe.assemble(), recipe.literal_keys)
    }

    pub fn probe(form: Form) -> Self {
        Self::finish(PROBE, (form == Form::Literal).then_some(1))
    }

    /// Comments would only lengthen each EVAL, and give an inspecting proxy words to object to.
    fn finish(text: &str, literal_keys: Option<usize>) -> Self {
        let mut source: String = code_lines(text).flat_map(|line| [line, "\n"]).collect();
        if let Some(keys) = literal_keys {
            source = literal::rewrite(&source, keys);
        }
        let sha = HEXLOWER.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, source.as_bytes()).as_ref());
        Self { source, sha }
    }
}

/// Scripts that between them hold every line of Lua, with their comments, for linters.
#[doc(hidden)]
pub fn scripts_to_lint() -> Vec<(&'static str, String)> {
    let algorithms = u32::MAX;
    let whole = Recipe { algorithms, tallies: true, ..Recipe::default() };
    vec![
        ("decide", Recipe { quotas: true, repeats: true, refunds: true, vetoes: true, ..whole }.assemble()),
        ("decide_literal", Recipe { literal_keys: Some(1), ..whole }.assemble()),
        ("correct", Recipe { corrects: true, ..whole }.assemble()),
        ("probe", PROBE.to_owned()),
    ]
}

impl Recipe {
    fn has(&self, feature: &str) -> bool {
        match feature {
            "tallies" => self.tallies,
            "quotas" => self.quotas,
            "repeats" => self.repeats,
            "refunds" => self.refunds,
            "vetoes" => self.vetoes,
            "may_unpack" => self.literal_keys.is_none(),
            _ => unreachable!("a Lua file asks for the unknown feature {feature}"),
        }
    }

    /// Each with its number.
    fn algorithm_files(&self) -> impl Iterator<Item = (usize, &'static str)> {
        LUA_FILES.iter().copied().enumerate().filter(|(number, _)| self.algorithms & (1 << number) != 0)
    }

    fn assemble(&self) -> String {
        let main = if self.corrects { CORRECT } else { DECIDE };
        let common = term_names(main);
        let (before, after) = main.split_once("--#include helpers\n").expect("both main files include the helpers");
        let body = self.expand(after, &common);

        let mut helpers = HELPERS.to_owned();
        if self.tallies {
            helpers += &self.expand(&format!("\n{TALLY}"), &term_names(TALLY));
        }
        for (_, file) in self.algorithm_files() {
            let top = file.split("--#on ").next().unwrap_or_default();
            helpers += &self.expand(&format!("\n{top}"), &[&common[..], &term_names(file)].concat());
        }
        [self.expand(before, &common), used_paragraphs(&helpers, &body), body].concat()
    }

    fn expand(&self, text: &str, terms: &[&str]) -> String {
        let mut expanded = String::new();
        let mut is_kept = true;
        for line in text.lines() {
            let directive = line.trim().strip_prefix("--#").map(|rest| rest.split_once(' ').unwrap_or((rest, "")));
            match directive {
                Some(("if", feature)) => is_kept = self.has(feature),
                Some(("else", _)) => is_kept = !is_kept,
                Some(("end", _)) => is_kept = true,
                _ if !is_kept => {}
                Some(("include", "start")) => expanded += &self.expand(START, terms),
                Some(("include", "save")) => expanded += &self.expand(SAVE, terms),
                Some(("run", section)) => expanded += &self.run(section, terms),
                Some(("terms", _)) => {}
                Some(_) => unreachable!("a Lua file has the unknown directive {line}"),
                None => expanded.extend([&self.rename(line, terms), "\n"]),
            }
        }
        expanded
    }

    /// One section of each algorithm, under a test of which the charge has unless there is only one.
    fn run(&self, section: &str, common: &[&str]) -> String {
        let count = self.algorithm_files().count();
        let mut code = String::new();
        for (place, (number, file)) in self.algorithm_files().enumerate() {
            let opening = match place {
                _ if count == 1 => "do".to_owned(),
                0 => format!("if terms.algorithm == {number} then"),
                _ if place + 1 == count => "else".to_owned(),
                _ => format!("elseif terms.algorithm == {number} then"),
            };
            let mut sections = file.split("--#on ").filter_map(|part| part.split_once('\n'));
            let (_, lines) = sections.find(|(name, _)| *name == section).expect("every algorithm has every section");
            code += &self.expand(&format!("{opening}\n{lines}"), &[common, &term_names(file)].concat());
        }
        if count > 0 { code + "end\n" } else { code }
    }

    /// Turns each `terms.NAME` into a read of the input.
    fn rename(&self, line: &str, terms: &[&str]) -> String {
        if line.trim_start().starts_with("--") {
            return line.to_owned();
        }
        let mut pieces = line.split("terms.");
        let mut renamed = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_at(piece.find(is_not_of_a_name).unwrap_or(piece.len()));
            let offset = terms.iter().position(|term| *term == name).expect("every term is declared");
            renamed +=
                &if offset == 0 { format!("input[terms]{rest}") } else { format!("input[terms + {offset}]{rest}") };
        }
        if self.literal_keys.is_some() { renamed.replace("struct.unpack", "read_numbers") } else { renamed }
    }
}

fn term_names(file: &str) -> Vec<&str> {
    file.lines().filter_map(|line| line.strip_prefix("--#terms ")).flat_map(str::split_whitespace).collect()
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"))
}

fn is_not_of_a_name(letter: char) -> bool {
    !letter.is_ascii_alphanumeric() && letter != '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    code_lines(text).flat_map(|line| line.split(is_not_of_a_name))
}

/// Drops each paragraph that begins by defining a name that nothing after it uses.
fn used_paragraphs(helpers: &str, body: &str) -> String {
    let mut used: hashbrown::HashSet<&str> = words(body).collect();
    let mut kept = Vec::new();
    for paragraph in helpers.rsplit("\n\n") {
        let defined = words(paragraph).find(|word| !matches!(*word, "local" | "function"));
        if defined.is_none_or(|name| used.contains(name)) {
            used.extend(words(paragraph));
            kept.push(paragraph);
        }
    }
    kept.into_iter().rev().flat_map(|paragraph| [paragraph, "\n\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_algorithm_has_every_section_and_declares_its_terms() {
        assert!(scripts_to_lint().iter().all(|(_, text)| !text.contains("--#") && !text.contains("(terms.")));
    }

    #[test]
    fn a_run_of_plain_fixed_windows_defines_no_function() {
        let script = Script::new(Recipe { algorithms: 1, ..Recipe::default() });
        assert!(!script.source.contains("function") && !script.source.contains("ZADD"), "{}", script.source);
    }
}
