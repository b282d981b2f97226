//! `weir completions`: a shell's completion script.

use clap::Args;
use clap_complete::{Shell, generate};

use super::{Answer, Failure};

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
    pub fn run(self) -> Result<Answer, Failure> {
        let (mut script, mut answer) = (Vec::new(), Answer::default());
        generate(self.shell, &mut crate::cli::command(), "weir", &mut script);
        answer.verbatim(String::from_utf8_lossy(&script).trim_end());
        Ok(answer)
    }
}
