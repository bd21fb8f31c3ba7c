//! The flags that steer and limit the search.

use std::time::Duration;

use ptx_reduce::{Result, Strategy, oracle::parse_time, passes};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Search")]
pub struct SearchArguments {
    /// How many tests run at once [default: one for each core]
    #[arg(short, long, short_alias = 'n', alias = "n", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), help_heading = "Limits")]
    jobs: Option<u16>,
    /// Stop with the best result after this long
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Limits")]
    pub time_limit: Option<Duration>,
    /// `default`, `fast`, `thorough`, or a strategy file
    #[arg(long, value_name = "NAME|FILE", default_value = "default")]
    strategy: String,
    /// Add a pass to the strategy
    #[arg(long, value_name = "PASS")]
    add_pass: Vec<String>,
    /// Take a pass out of the strategy
    #[arg(long, value_name = "PASS")]
    remove_pass: Vec<String>,
    /// Keep the names of kernels, variables, labels and registers
    #[arg(long)]
    keep_names: bool,
}

impl SearchArguments {
    pub fn jobs(&self) -> usize {
        self.jobs.map_or_else(ptx_reduce::process::cores, usize::from)
    }

    pub fn strategy(&self) -> Result<Strategy> {
        let mut strategy = Strategy::named(&self.strategy)?;
        self.add_pass.iter().try_for_each(|name| passes::named(name).map(|pass| strategy.add(pass)))?;
        let renaming =
            ["renumber-registers", "rename-symbols", "straighten-path", "replay-fragments", "replay-suppliers"]
                .into_iter()
                .filter(|_| self.keep_names);
        self.remove_pass.iter().map(String::as_str).chain(renaming).try_for_each(|name| strategy.remove(name))?;
        Ok(strategy)
    }
}
