//! `weir completions`: a shell's completion script.

use clap::Args;
use clap_complete::{Shell, generate};

use super::{Failure, Printout};

const EXAMPLES: &str = "\
Examples:
  source <(weir completions bash)
  weir completions zsh > ~/.zfunc/_weir
  weir completions fish > ~/.config/fish/completions/weir.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<Printout, Failure> {
        let (mut script, mut printout) = (Vec::new(), Printout::default());
        generate(self.shell, &mut crate::cli::command(), "weir", &mut script);
        printout.verbatim(String::from_utf8_lossy(&script).trim_end());
        Ok(printout)
    }
}
