//! From the symptoms that a user names to an oracle for the bug that the input shows.

use std::time::{Duration, Instant};

use regex::Regex;

use super::{
    Bound, Failure, Finding, Misbehaviour, Observation, Oracle, Resource, Sanitizer, Script, Split, Verdict,
    failure::{ControlPasses, SameFailure},
    figure::{Cost, Figures},
    guard::Defined,
    kernel_fault::KernelFault,
    output::{Disassembler, Output},
    trial::{Builds, Check, Halt, Judged, Trial},
    until_shown,
    wrong_code::WrongCode,
};
use crate::{
    Cancel, Case, Error, Rate, Result,
    gpu::Gpu,
    input::{BuildHint, Input},
    launch::Launch,
    toolchain::{self, Build, Compiler, Tool},
};

/// A later test may take this many times as long as the first check, and at least [`LEAST_TIMEOUT`].
const TIMEOUT_FACTOR: u32 = 10;
const LEAST_TIMEOUT: Duration = Duration::from_secs(3);

/// What to keep. All that is named must hold; with nothing named, the suspect must fail as it does on the input.
/// A case that has a launch adds one symptom: the suspect alone misbehaves when it runs.
#[derive(Clone, Debug, Default)]
pub struct Symptoms {
    /// The suspect; by default the installed ptxas, else the pinned one. Its flags become the case's.
    pub compiler: Option<Build>,
    pub control: Control,
    /// A shell command from PTX to PTX that runs before the suspect only.
    pub rewrite: Option<String>,
    /// Candidates must stay defined when `bundled` runs this launch.
    pub guard: Option<Launch>,
    pub script: Option<Script>,
    pub message: Option<Regex>,
    pub sass: Option<Regex>,
    pub resources: Vec<Resource>,
    /// In seconds of CPU time.
    pub slower_than: Option<Bound>,
    /// In bytes.
    pub memory_over: Option<Bound>,
    /// With a launch: compute-sanitizer's report is the misbehaviour.
    pub sanitizer: Option<Sanitizer>,
    /// With a launch: keep the kernel's own fault, as `bundled` finds it, and blame no compiler.
    pub kernel_fault: bool,
    /// The limit for one test, in place of a multiple of the first check.
    pub timeout: Option<Duration>,
}

/// The build that must compile each candidate and not show the symptom.
#[derive(Clone, Debug, Default)]
pub enum Control {
    /// For a compile failure or a run, the suspect at `-O0` where that works. Otherwise none.
    #[default]
    Default,
    None,
    Build(Build),
}

/// The bug that an input shows, as an oracle.
pub struct Bug {
    symptoms: Symptoms,
    builds: Builds,
    checks: Vec<Box<dyn Check>>,
    timeout: Duration,
    input: Finding,
    rate: Rate,
    failure: Option<Failure>,
    misbehaviour: Option<Misbehaviour>,
}

impl Symptoms {
    /// The limit for the first check, unless [`Symptoms::timeout`] is set.
    pub const FIRST_TIMEOUT: Duration = Duration::from_secs(3600);

    fn looks_at_compile(&self) -> bool {
        self.message.is_some()
            || self.sass.is_some()
            || !self.resources.is_empty()
            || self.slower_than.is_some()
            || self.memory_over.is_some()
    }

    /// Runs the first check. `notify` is given lines for the user: what is fetched, and which control serves.
    pub fn establish(&self, case: &Case, notify: &dyn Fn(&str), cancel: &Cancel) -> Result<Bug> {
        let is_run = case.launch().is_some();
        if !is_run && (self.kernel_fault || self.sanitizer.is_some()) {
            return Err(Error::Input("a kernel's fault and a sanitizer's report need a launch: add --launch".into()));
        }
        case.launch().into_iter().chain(&self.guard).try_for_each(|launch| launch.check(case.module()))?;
        let needs_compiler = self.looks_at_compile() || if is_run { !self.kernel_fault } else { self.script.is_none() };
        let suspect = match &self.compiler {
            _ if !needs_compiler => Build::BUNDLED,
            Some(build) => build.clone(),
            None => Build::parse("", notify, cancel)?,
        };
        let needs_gpu = |build: &Build| {
            is_run && build.compiler != Compiler::Bundled || matches!(build.compiler, Compiler::Jit | Compiler::JitLink)
        };
        let named_control = if let Control::Build(build) = &self.control { Some(build) } else { None };
        let gpu = match needs_gpu(&suspect) || named_control.is_some_and(needs_gpu) {
            // A kernel at fault is told so even on a machine with no GPU.
            true => Some(
                Gpu::shared()
                    .or_else(|lack| super::wrong_code::find_fault(case, cancel).and(Err(lack)))?
                    .architecture(),
            ),
            false => None,
        };
        let suspect = suspect.targeting(case.module(), gpu.as_deref());
        let alike = |control: &Build| Build {
            architecture: control.architecture.clone().or(suspect.architecture.clone()),
            ..control.clone()
        };
        let control = named_control
            .filter(|build| !is_run || build.compiler != Compiler::Bundled)
            .map(|build| alike(build).targeting(case.module(), gpu.as_deref()));
        let builds = Builds {
            suspect,
            control,
            rewrite: self.rewrite.clone(),
            verbose: !self.resources.is_empty(),
            huge_pages: false,
            is_stand_in: false,
        };
        let case = case
            .clone()
            .guarded(self.guard.is_some())
            .with_flags(if case.flags().is_empty() { &builds.suspect.flags } else { case.flags() }.to_vec());
        let (bug, rate) = until_shown(|| self.observe(&case, builds.clone(), notify, cancel).map_err(Halt::on_input))?;
        Ok(Bug { rate, ..bug })
    }

    fn observe(&self, case: &Case, mut builds: Builds, notify: &dyn Fn(&str), cancel: &Cancel) -> Judged<Bug> {
        let is_run = case.launch().is_some();
        let keeps_failure = !is_run && !self.looks_at_compile() && self.script.is_none();
        let may_choose = matches!(self.control, Control::Default) && builds.suspect.compiler != Compiler::Bundled;
        let suspect = builds.suspect.with_flags(case.flags());
        if may_choose && (suspect.level() != Some(0) || self.rewrite.is_some()) && (keeps_failure || is_run) {
            builds.control = Some(suspect.at_level(0));
        } else if may_choose && is_run {
            builds.control = Some(suspect.at_level(3));
        }

        let started = Instant::now();
        let trial = Trial::new(case, None, &builds, self.timeout.unwrap_or(Symptoms::FIRST_TIMEOUT), cancel);
        // Cheap checks come first, and the one that sets the compiler's limits comes before those that use its output.
        let mut checks: Vec<(Box<dyn Check>, Observation)> = Vec::new();
        let mut add = |check: Box<dyn Check>| check.judge(&trial).map(|observation| checks.push((check, observation)));
        if let Some(launch) = &self.guard {
            add(Box::new(Defined::of_input(launch, &trial, notify)?.0))?;
        }
        if self.slower_than.is_some() || self.memory_over.is_some() {
            let stops_early = self.message.is_none() && self.sass.is_none() && self.resources.is_empty() && !is_run;
            add(Box::new(Cost::of_input(self.slower_than, self.memory_over, stops_early, &trial)?))?;
        }
        if let Some(pattern) = &self.message {
            add(Box::new(Output::Message(pattern.clone())))?;
        }
        if !self.resources.is_empty() {
            add(Box::new(Figures::new(&self.resources, &builds)?))?;
        }
        if let Some(pattern) = &self.sass {
            add(Box::new(Output::Sass(
                pattern.clone(),
                Disassembler::new(toolchain::locate(Tool::Nvdisasm, None, notify, cancel)?),
            )))?;
        }
        if let Some(script) = &self.script {
            add(Box::new(script.clone()))?;
        }
        let (mut failure, mut misbehaviour, mut keeps_control) = (None, None, true);
        let mut huge_pages = self.slower_than.is_none() && self.memory_over.is_none();
        if keeps_failure {
            let first = SameFailure::of_input(&trial, may_choose, self.timeout.is_some())?;
            (failure, keeps_control) = (Some(first.check.failure.clone()), first.control_passes);
            huge_pages = first.survives_huge_pages;
            checks.push((Box::new(first.check.clone()), first.observation));
            checks.push((Box::new(ControlPasses(first.check)), Observation::default()));
        } else if self.kernel_fault {
            let (check, observation) = KernelFault::of_input(&trial)?;
            checks.push((Box::new(check), observation));
        } else if is_run {
            let (check, observation, control_agrees) = WrongCode::of_input(&trial, self, notify)?;
            (misbehaviour, keeps_control) = (Some(check.misbehaviour.clone()), control_agrees);
            checks.push((Box::new(check), observation));
        }

        let (checks, observations): (Vec<_>, Vec<_>) = checks.into_iter().unzip();
        builds.huge_pages = huge_pages;
        builds.control.take_if(|_| !keeps_control);
        Ok(Bug {
            symptoms: self.clone(),
            builds,
            checks,
            timeout: self.timeout.unwrap_or((started.elapsed() * TIMEOUT_FACTOR).max(LEAST_TIMEOUT)),
            input: Finding {
                case: case.clone(),
                observation: observations.into_iter().fold(Observation::default(), Observation::and),
            },
            rate: Rate::default(),
            failure,
            misbehaviour,
        })
    }
}

impl Bug {
    /// The bug of an input's first module that shows the symptoms, which may depend on the build that the module names.
    /// A file is tried tidied, and only then as it was saved, so that a compiler's dislike of a byte order mark is not
    /// taken for the bug.
    pub fn in_input(
        input: &Input,
        launch: Option<&Launch>,
        symptoms: &dyn Fn(Option<&BuildHint>) -> Result<Symptoms>,
        notify: &dyn Fn(&str),
        cancel: &Cancel,
    ) -> Result<Bug> {
        let tidied = input.modules.iter().map(|source| (source, &source.text));
        let as_saved = input.modules.iter().filter_map(|source| Some((source, source.raw.as_ref()?)));
        let mut first_error = None;
        for (source, text) in tidied.chain(as_saved) {
            let case = launch.into_iter().fold(Case::from_text(text), |case, launch| case.with_launch(launch.clone()));
            match symptoms(source.build.as_ref().or(input.build.as_ref()))?.establish(&case, notify, cancel) {
                Ok(bug) => {
                    if input.modules.len() > 1 {
                        notify(&format!("{} shows the symptom", source.label));
                    }
                    return Ok(bug);
                }
                // Another module may hold the kernel, or suit this compiler.
                Err(error @ (Error::NoSymptom(_) | Error::Input(_) | Error::Environment(_))) => {
                    first_error = first_error.or(Some(error))
                }
                Err(error) => return Err(error),
            }
        }
        Err(first_error.expect("an input has a module"))
    }

    /// The input, with the suspect's flags, and what it showed. This is the case to reduce.
    pub fn input(&self) -> &Finding {
        &self.input
    }

    pub fn symptoms(&self) -> &Symptoms {
        &self.symptoms
    }

    /// The suspect with a case's flags; `None` where the symptoms use no compiler.
    pub fn suspect(&self, case: &Case) -> Option<Build> {
        let is_used = self.builds.suspect.compiler != Compiler::Bundled || self.misbehaviour.is_some();
        is_used.then(|| self.builds.suspect.with_flags(case.flags()))
    }

    /// The real build that serves as the control, besides `bundled`.
    pub fn control(&self) -> Option<&Build> {
        self.builds.control.as_ref()
    }

    /// How the suspect fails to compile the input, where no symptom was named.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// How the suspect's run goes wrong, for a case with a launch.
    pub fn misbehaviour(&self) -> Option<&Misbehaviour> {
        self.misbehaviour.as_ref()
    }

    /// Judges a case once, with another build and its flags in the suspect's place.
    pub fn judge_with(&self, suspect: &Build, case: &Case, cancel: &Cancel) -> Result<Verdict> {
        let is_stand_in = suspect.compiler != self.builds.suspect.compiler;
        let builds = Builds { suspect: suspect.clone(), is_stand_in, ..self.builds.clone() };
        // As its own base, the case is neither a first check nor an edit that a guard must compare with another.
        let own = Finding { case: case.clone().with_flags(suspect.flags.clone()), observation: Observation::default() };
        // The case may be far larger than the one whose first check set the limit.
        let [size, known] = [case, &self.input.case].map(|case| case.module().statements().len().max(1));
        let timeout = self.symptoms.timeout.unwrap_or(self.timeout.saturating_mul(size.div_ceil(known) as u32));
        verdict(&self.checks, &Trial::new(&own.case, Some(&own), &builds, timeout, cancel))
    }

    /// The text that the suspect is given for a case, which differs from the case's where there is a rewrite.
    pub(crate) fn suspect_text(&self, case: &Case, cancel: &Cancel) -> Result<Vec<u8>> {
        let trial = Trial::new(case, None, &self.builds, self.timeout, cancel);
        trial.suspect_text().map(<[u8]>::to_vec).map_err(Halt::on_input)
    }

    /// The limit for one test.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }
}

fn verdict(checks: &[Box<dyn Check>], trial: &Trial) -> Result<Verdict> {
    let and = |seen: Observation, check| Check::judge(check, trial).map(|more| seen.and(more));
    let observed = checks.iter().map(AsRef::as_ref).try_fold(Observation::default(), and);
    observed.map_or_else(Halt::into_verdict, |observation| Ok(Verdict::Interesting(observation)))
}

/// Some of a bug's checks.
struct Part<'a>(&'a Bug, &'a [Box<dyn Check>]);

impl Oracle for Part<'_> {
    fn judge(&self, candidate: &Case, base: Option<&Finding>, cancel: &Cancel) -> Result<Verdict> {
        let Part(bug, checks) = self;
        verdict(checks, &Trial::new(candidate, base.or(Some(&bug.input)), &bug.builds, bug.timeout, cancel))
    }
}

impl Oracle for Bug {
    fn judge(&self, candidate: &Case, base: Option<&Finding>, cancel: &Cancel) -> Result<Verdict> {
        Part(self, &self.checks).judge(candidate, base, cancel)
    }

    fn split(&self) -> Option<Split<'_>> {
        self.failure.as_ref().and(self.control())?;
        let (symptom, control) = self.checks.split_at(self.checks.len() - 1);
        Some(Split { first: Box::new(Part(self, symptom)), deferred: Box::new(Part(self, control)) })
    }

    fn already_seen(&self, case: &Case) -> Option<(Observation, Rate)> {
        (case.key() == self.input.case.key()).then(|| (self.input.observation.clone(), self.rate))
    }
}
