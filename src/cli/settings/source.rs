//! Where the limits come from.

use std::path::PathBuf;

use clap::Args;

use super::{Failure, Persona, Switch};
use crate::config::files::{Files, Namesakes};

#[derive(Debug, Args)]
#[command(next_help_heading = "Limits")]
pub struct Source {
    /// A limits file, or a folder of them
    #[arg(value_name = "FILE_OR_DIR")]
    path: Option<PathBuf>,
    /// Without FILE_OR_DIR, limits are read from ROOT/SUBDIRECTORY/APPDIRECTORY
    #[arg(long, env = "RUNTIME_ROOT", value_name = "DIR")]
    runtime_root: Option<PathBuf>,
    #[arg(long, env = "RUNTIME_SUBDIRECTORY", value_name = "NAME")]
    runtime_subdirectory: Option<String>,
    #[arg(long, env = "RUNTIME_APPDIRECTORY", value_name = "NAME", default_value = "config")]
    runtime_appdirectory: String,
    /// Skip files whose names start with a dot [default: true for FILE_OR_DIR, else false]
    #[arg(long, env = "RUNTIME_IGNOREDOTFILES")]
    runtime_ignoredotfiles: Option<Switch>,
    /// Also read APPDIRECTORY.* beside the folder, such as config.yaml [default: true]
    #[arg(long, env = "RUNTIME_WATCH_ROOT")]
    runtime_watch_root: Option<Switch>,
}

impl Source {
    pub fn files(&self, persona: Persona) -> Result<Files, Failure> {
        if let Some(path) = self.path.clone() {
            return Ok(Files {
                path,
                namesakes: Namesakes::Never,
                ignore_dotfiles: self.runtime_ignoredotfiles != Some(Switch::Off),
            });
        }
        let mut path = match (self.runtime_root.clone(), persona) {
            (Some(root), _) => root,
            (None, Persona::Ratelimit) => "/srv/runtime_data/current".into(),
            (None, Persona::Weir) => return Err("name the limits to serve: weir serve FILE_OR_DIR".into()),
        };
        // Go joins these even if they start with a slash.
        path.extend(
            self.runtime_subdirectory.iter().chain([&self.runtime_appdirectory]).map(|name| name.trim_matches('/')),
        );
        Ok(Files {
            path,
            namesakes: if self.runtime_watch_root == Some(Switch::Off) {
                Namesakes::IfMissing
            } else {
                Namesakes::Always
            },
            ignore_dotfiles: self.runtime_ignoredotfiles == Some(Switch::On),
        })
    }
}
