//! A schedule of passes, read from TOML.

use std::{fs, path::Path, sync::LazyLock};

use itertools::Itertools;
use serde::Deserialize;

use crate::{Case, Error, Pass, Result, Sweep, passes};

const FORMAT: u32 = 1;

const BUILT_IN: [(&str, &str); 3] = [
    ("default", include_str!("../../strategies/default.toml")),
    ("fast", include_str!("../../strategies/fast.toml")),
    ("thorough", include_str!("../../strategies/thorough.toml")),
];

/// Which passes run, in what order, and how their edits are grouped.
#[derive(Clone, Debug)]
pub struct Strategy {
    pub(super) stages: Vec<Stage>,
    /// Whether the stages start again while any of them makes progress.
    pub(super) repeat: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub steps: Vec<Step>,
    pub repeat: bool,
    /// Whether all steps are first tried as one candidate.
    pub together: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub pass: Pass,
    pub options: Options,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    pass: toml::Spanned<String>,
    /// In place of the pass's own.
    sweep: Option<Sweep>,
    /// Into how many chunks the edits are cut at first.
    #[serde(default = "one")]
    pub parts: usize,
    /// After how many failures in a row the step gives up.
    pub patience: Option<usize>,
    /// The step is for cases with more instructions than this.
    pub above: Option<usize>,
    /// The step is for cases with at most this many instructions.
    pub up_to: Option<usize>,
    /// The step is only for cases with a launch, or only for those without.
    pub launch: Option<bool>,
    /// Each edit may grow the case, and counts if the shrinking that follows more than makes up for it.
    #[serde(default)]
    pub grow: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default = "one")]
    format: usize,
    /// A built-in strategy whose stages come first.
    extends: Option<String>,
    #[serde(default)]
    repeat: bool,
    #[serde(default)]
    stage: Vec<FileStage>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileStage {
    #[serde(default)]
    repeat: bool,
    #[serde(default)]
    together: bool,
    steps: Vec<Options>,
}

impl Step {
    pub fn sweep(&self) -> Sweep {
        self.options.sweep.unwrap_or(self.pass.sweep())
    }

    pub fn suits(&self, case: &Case) -> bool {
        let instructions = case.size().instructions;
        self.options.above.is_none_or(|least| instructions > least)
            && self.options.up_to.is_none_or(|most| instructions <= most)
            && self.options.launch.is_none_or(|wanted| wanted == case.launch().is_some())
    }
}

fn one() -> usize {
    1
}

impl Default for Strategy {
    fn default() -> Strategy {
        // Every reducer starts with one, and a fuzzer makes thousands.
        static DEFAULT: LazyLock<Strategy> =
            LazyLock::new(|| Strategy::named("default").expect("the default strategy is valid"));
        DEFAULT.clone()
    }
}

impl Strategy {
    /// `default`, `fast`, `thorough`, or the path of a file.
    pub fn named(name: &str) -> Result<Strategy> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
            return Strategy::parse(text);
        }
        let text = fs::read_to_string(Path::new(name)).map_err(|cause| {
            let known = BUILT_IN.iter().map(|(known, _)| known).join(", ");
            Error::Input(format!(
                "`{name}` is not a built-in strategy ({known}), and cannot be read as a file: {cause}"
            ))
        })?;
        Strategy::parse(&text).map_err(|cause| Error::Input(format!("{name}: {cause}")))
    }

    /// Reads the text of a strategy file.
    pub fn parse(text: &str) -> Result<Strategy> {
        let file: File = toml::from_str(text).map_err(|cause| Error::Input(cause.to_string()))?;
        if file.format > FORMAT as usize {
            return Err(Error::Input(format!(
                "format {} needs a newer ptx-reduce; this one reads up to {FORMAT}",
                file.format
            )));
        }
        let step = |options: Options| {
            let line = text[..options.pass.span().start].matches('\n').count() + 1;
            let pass =
                passes::named(options.pass.get_ref()).map_err(|cause| Error::Input(format!("line {line}: {cause}")))?;
            match options.parts {
                0 => Err(Error::Input(format!("line {line}: `parts` must be at least 1"))),
                _ => Ok(Step { pass, options }),
            }
        };
        let mut stages = match file.extends {
            Some(name) if BUILT_IN.iter().any(|(known, _)| *known == name) => Strategy::named(&name)?.stages,
            Some(name) => return Err(Error::Input(format!("`extends` must name a built-in strategy, not `{name}`"))),
            None => Vec::new(),
        };
        for stage in file.stage {
            stages.push(Stage {
                repeat: stage.repeat,
                together: stage.together,
                steps: stage.steps.into_iter().map(step).try_collect()?,
            });
        }
        if stages.iter().all(|stage| stage.steps.is_empty()) {
            return Err(Error::Input("a strategy needs a `[[stage]]` with at least one step".into()));
        }
        Ok(Strategy { stages, repeat: file.repeat })
    }

    /// Adds a pass, built in or the caller's own, to the last stage that repeats, or else to the last stage.
    pub fn add(&mut self, pass: Pass) {
        let stage = self.stages.iter().rposition(|stage| stage.repeat).unwrap_or(self.stages.len() - 1);
        let name = toml::Spanned::new(0..0, pass.name().to_owned());
        let options = Options {
            pass: name,
            sweep: None,
            parts: 1,
            patience: None,
            above: None,
            up_to: None,
            launch: None,
            grow: pass.grows(),
        };
        self.stages[stage].steps.push(Step { pass, options });
    }

    /// Takes every step of a built-in pass out.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        passes::named(name)?;
        self.stages.iter_mut().for_each(|stage| stage.steps.retain(|step| step.pass.name() != name));
        Ok(())
    }
}
