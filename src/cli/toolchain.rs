//! `ptx-reduce toolchain`

use ptx_reduce::{
    Cancel, Result,
    toolchain::{self, PINNED_VERSION, Tool},
};

use super::{note, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the versions of ptxas that are installed or fetched
    List,
    /// Fetch versions of ptxas with pip, into the user's cache folder
    Install {
        #[arg(required = true, value_name = "VERSION")]
        versions: Vec<String>,
    },
    /// Print the path of a version of ptxas, fetching it if need be
    Path { version: String },
}

pub fn run(command: Command, cancel: &Cancel) -> Result<()> {
    let locate = |version: &str| toolchain::locate(Tool::Ptxas, Some(version), &|line| note(line), cancel);
    let row = |found: &toolchain::Installed| {
        print(format!("{:10}{}\n", found.version.as_deref().unwrap_or("unknown"), found.path.display()))
    };
    match command {
        Command::List => {
            let installed = toolchain::installed(Tool::Ptxas, cancel);
            if installed.is_empty() {
                note(format_args!("no ptxas is installed; {PINNED_VERSION} is fetched when one is first needed"));
            }
            installed.iter().try_for_each(row)
        }
        Command::Install { versions } => versions.iter().try_for_each(|version| row(&locate(version)?)),
        Command::Path { version } => print(format!("{}\n", locate(&version)?.path.display())),
    }
}
