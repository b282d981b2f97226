//! Where the limits come from.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::xds::Xds;
use super::{Failure, Persona, Switch};
use crate::config::files::{Files, Namesakes};
use crate::server::reload::xds::XdsOptions;

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
enum ConfigType {
    File,
    GrpcXdsSotw,
}

pub enum ConfigSource {
    Files(Files),
    Xds(Box<XdsOptions>),
}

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
    /// Whether limits come from files or from an xDS server
    #[arg(long, env = "CONFIG_TYPE", ignore_case = true, default_value = "FILE", value_name = "TYPE")]
    config_type: ConfigType,
    /// Report healthy before any limits have arrived
    #[arg(long, env = "FORCE_START_WITHOUT_INITIAL_CONFIG")]
    force_start_without_initial_config: Option<Switch>,
    /// Report unhealthy while no domain is loaded
    #[arg(long, env = "HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")]
    healthy_with_at_least_one_config_loaded: Option<Switch>,
    #[command(flatten)]
    xds: Xds,
}

impl Source {
    pub fn starts_without_config(&self) -> bool {
        self.force_start_without_initial_config == Some(Switch::On)
    }

    pub fn health_needs_domain(&self) -> bool {
        self.healthy_with_at_least_one_config_loaded == Some(Switch::On)
    }

    pub fn config_source(&self, persona: Persona) -> Result<ConfigSource, Failure> {
        match self.config_type {
            ConfigType::File => Ok(ConfigSource::Files(self.files(persona)?)),
            ConfigType::GrpcXdsSotw if self.path.is_some() => {
                Err("limits come from files or from xDS, not both".into())
            }
            ConfigType::GrpcXdsSotw => Ok(ConfigSource::Xds(Box::new(self.xds.options()?))),
        }
    }

    fn files(&self, persona: Persona) -> Result<Files, Failure> {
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
