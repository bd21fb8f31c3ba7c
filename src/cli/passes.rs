//! `ptx-reduce passes` and `ptx-reduce apply`

use std::path::PathBuf;

use ptx_reduce::{Case, Result, Subject, launch::Launch, passes};

use super::print;

#[derive(clap::Args)]
pub struct Arguments {
    pass: String,
    file: PathBuf,
    /// For passes that follow a run, such as drop-unexecuted
    #[arg(long, value_name = "FILE")]
    launch: Option<PathBuf>,
}

pub fn list() -> Result<()> {
    print(passes::all().iter().map(|pass| format!("{:26}{}\n", pass.name(), pass.summary())).collect::<String>())
}

pub fn apply(arguments: Arguments) -> Result<()> {
    let pass = passes::named(&arguments.pass)?;
    let mut case = Case::from_file(&arguments.file)?;
    if let Some(path) = &arguments.launch {
        let launch = Launch::load(path)?;
        launch.check(case.module())?;
        case = case.with_launch(launch);
    }
    print(pass.apply(&Subject::new(case)).to_bytes())
}
