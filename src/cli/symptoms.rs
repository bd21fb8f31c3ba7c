//! The flags that name builds and symptoms, and the first check of an input.

use std::{ffi::OsStr, path::PathBuf, time::Duration};

use ptx_reduce::{
    Bug, Cancel, Case, Result, Symptoms,
    input::{BuildHint, Input},
    launch::Launch,
    oracle::{Bound, Control, Resource, Sanitizer, Script, parse_size, parse_time},
    process,
    toolchain::Build,
};
use regex::Regex;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Symptoms (all must hold; with none, the compiler must fail as it does on the input)")]
pub struct SymptomArguments {
    /// The command exits 0. One executable gets the candidate as its argument; other text runs under `sh -c`, with
    /// `$1` and `@@` for the candidate
    #[arg(long, short = 'c', value_name = "CMD", alias = "command")]
    pub test: Option<String>,
    /// Run the test in this folder, not in a fresh one
    #[arg(long)]
    test_here: bool,
    /// The suspect alone misbehaves when it runs this launch: wrong values, a fault or a hang
    #[arg(long, value_name = "FILE")]
    pub launch: Option<PathBuf>,
    /// With --launch: compute-sanitizer reports an error, such as `memcheck` or `memcheck:Invalid __local__`
    #[arg(long, value_name = "TOOL[:REGEX]")]
    sanitizer: Option<Sanitizer>,
    /// With --launch: the kernel itself is at fault, as it is in the input
    #[arg(long, conflicts_with = "sanitizer")]
    kernel_fault: bool,
    /// The compiler's output matches, whatever its exit status
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, value_parser = lines_pattern)]
    message: Option<Regex>,
    /// The suspect's disassembly matches, and a named control's does not
    #[arg(long, value_name = "REGEX", value_parser = lines_pattern)]
    sass: Option<Regex>,
    /// A figure from `ptxas -v` holds: `spill_stores>0`, `registers>control+32`
    #[arg(long, value_name = "COMPARISON")]
    resource: Vec<Resource>,
    /// Compiling takes more CPU time: `20s`, `control*10`
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Bound::parse(text, |time| Ok(parse_time(time)?.as_secs_f64())))]
    slower_than: Option<Bound>,
    /// Compiling takes more memory: `2G`, `control+500M`
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Bound::parse(text, |size| Ok(parse_size(size)? as f64)))]
    memory_over: Option<Bound>,

    /// The suspect and its flags: '13.0.88 -O3', '/opt/cuda/bin/ptxas -O2', 'jit -O4', jit-link, nvjitlink or bundled
    /// [default: the one that the input names, else the installed ptxas, else 13.0.88]
    #[arg(long, value_name = "BUILD", allow_hyphen_values = true, help_heading = "Builds")]
    compiler: Option<String>,
    /// The build that must compile each candidate and not show the symptom, or `none`
    #[arg(long, value_name = "BUILD", allow_hyphen_values = true, help_heading = "Builds")]
    control: Option<String>,
    /// Candidates must stay defined when `bundled` runs this launch
    #[arg(long, value_name = "LAUNCH", help_heading = "Builds")]
    pub guard: Option<PathBuf>,
    /// A PTX-to-PTX tool, from standard input to standard output, that runs before the suspect only
    #[arg(long, value_name = "CMD", help_heading = "Builds")]
    rewrite: Option<String>,

    /// The limit for one test [default: 10 times the first check, which may take an hour]
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Limits")]
    timeout: Option<Duration>,
    /// The memory that all compilers and scripts share [default: half of what is available]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Limits")]
    memory_budget: Option<u64>,
    /// Save a candidate aside when the test exits with this status
    #[arg(long, value_name = "STATUS", hide_short_help = true)]
    also_interesting: Option<i32>,
}

/// A pattern in which `^` and `$` match at each line.
fn lines_pattern(text: &str) -> Result<Regex, regex::Error> {
    regex::RegexBuilder::new(text).multi_line(true).build()
}

impl SymptomArguments {
    /// Whether a run would be on the GPU, which is then worth starting early.
    pub fn uses_gpu(&self) -> bool {
        !self.kernel_fault && self.compiler.as_deref().is_none_or(|build| build.trim() != "bundled")
    }

    pub fn load_launch(&self) -> Result<Option<Launch>> {
        self.launch.as_deref().map(Launch::load).transpose()
    }

    /// Text that differs whenever the builds, the symptoms, the test's file or the guard's launch do.
    pub fn identity(&self) -> Result<String> {
        let script = self.test.as_ref().and_then(|test| std::fs::read(test).ok());
        let guard = self.guard.as_deref().map(Launch::load).transpose()?;
        Ok(format!("{self:?} {script:?} {:?}", guard.map(|guard| Case::from_text("").with_launch(guard).key())))
    }

    /// `file_name` is what a script finds its candidate under, and `hint` the build that the input names.
    pub fn resolve(
        &self,
        file_name: &OsStr,
        hint: Option<&BuildHint>,
        notify: &dyn Fn(&str),
        cancel: &Cancel,
    ) -> Result<Symptoms> {
        self.memory_budget.into_iter().for_each(process::set_memory_budget);
        let hinted = |with_version: bool| {
            let words = hint.iter().flat_map(|hint| hint.version.iter().filter(|_| with_version).chain(&hint.flags));
            shlex::try_join(words.map(String::as_str)).unwrap_or_default()
        };
        let compiler = match self.compiler.as_deref().map(str::trim) {
            // A compiler alone takes the input's flags.
            Some(name)
                if !name.starts_with('-') && !name.contains(" -") && !name.starts_with("jit") && name != "bundled" =>
            {
                Some(format!("{name} {}", hinted(false)))
            }
            Some(build) => Some(build.to_owned()),
            None => hint.filter(|_| self.test.is_none()).map(|_| hinted(true)),
        };
        let compiler = compiler.map(|text| Build::parse(&text, notify, cancel)).transpose()?;
        let control = match self.control.as_deref().map(str::trim) {
            None => Control::Default,
            Some("none") => Control::None,
            Some(text) => {
                let build = Build::parse(text, notify, cancel);
                // Flags alone are the suspect's compiler with other flags.
                let own = compiler.as_ref().filter(|_| text.starts_with('-'));
                Control::Build(build.map(|build| Build {
                    compiler: own.map_or(build.compiler.clone(), |suspect| suspect.compiler.clone()),
                    ..build
                })?)
            }
        };
        let mut script = self.test.as_deref().map(|command| Script::new(command, file_name)).transpose()?;
        if let Some(script) = &mut script {
            (script.in_callers_folder, script.also_interesting) = (self.test_here, self.also_interesting);
        }
        Ok(Symptoms {
            compiler,
            control,
            rewrite: self.rewrite.clone(),
            guard: self.guard.as_deref().map(Launch::load).transpose()?,
            script,
            message: self.message.clone(),
            sass: self.sass.clone(),
            resources: self.resource.clone(),
            slower_than: self.slower_than,
            memory_over: self.memory_over,
            sanitizer: self.sanitizer.clone(),
            kernel_fault: self.kernel_fault,
            timeout: self.timeout,
        })
    }

    /// The bug of the input's first module that shows the symptom.
    pub fn establish(
        &self,
        input: &Input,
        file_name: &OsStr,
        launch: Option<&Launch>,
        notify: &dyn Fn(&str),
        cancel: &Cancel,
    ) -> Result<Bug> {
        Bug::in_input(input, launch, &|hint| self.resolve(file_name, hint, notify, cancel), notify, cancel)
    }
}
