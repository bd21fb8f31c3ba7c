//! Which architectures and ISA versions a ptxas knows.

use super::{Build, Compiler};
use crate::ptx::Module;

impl Build {
    /// This build with an architecture: its own, else the GPU's, else the module's, raised to the oldest it knows.
    pub fn targeting(&self, module: &Module, gpu: Option<&str>) -> Build {
        let oldest = match &self.compiler {
            Compiler::Bundled => return self.clone(),
            Compiler::Ptxas(tool) | Compiler::NvJitLink(tool) => match tool.release().map(|release| release[0]) {
                Some(..=11) => 35,
                Some(12) => 50,
                _ => 75,
            },
            Compiler::Jit | Compiler::JitLink => 75,
        };
        let target = module.directive_words(".target").into_iter().find(|word| number(word).is_some());
        let chosen = match (gpu, target) {
            // `sm_90a` is the GPU's `sm_90` with all of its instructions.
            (Some(gpu), target) if target.as_deref().and_then(number) != number(gpu) => gpu.to_owned(),
            (_, Some(target)) if number(&target) >= Some(oldest) => target.replace("compute_", "sm_"),
            _ => format!("sm_{oldest}"),
        };
        Build { architecture: self.architecture.clone().or(Some(chosen)), ..self.clone() }
    }
}

fn number(architecture: &str) -> Option<u32> {
    architecture
        .strip_prefix("sm_")
        .or(architecture.strip_prefix("compute_"))?
        .trim_end_matches(char::is_alphabetic)
        .parse()
        .ok()
}

/// If a compile failed because the module is newer than the compiler, what to do about it.
pub(crate) fn explain_too_new(build: &Build, module: &Module, output: &str) -> Option<String> {
    let signs = ["Unsupported .version", "Unsupported .target", "is not defined for option 'gpu-name'"];
    let isa = module.directive_words(".version").first().and_then(|version| super::store::numbers(version));
    let said = match output.lines().find(|line| signs.iter().any(|sign| line.contains(sign))) {
        Some(line) => line,
        // Some releases crash on a version that they do not know, and say nothing.
        None if isa.as_ref()? > &newest_isa(build)? => "its `.version` is of a later release",
        None => return None,
    };
    let release = match (isa.as_deref(), build.architecture.as_deref().and_then(number)) {
        // From ISA 9.0 on, each release of CUDA 13 has brought the version of the same minor number.
        (Some(&[9, minor]), _) if minor > 2 => format!("13.{minor}"),
        (Some([9, 1 | 2]), _) => "13.2.78".to_owned(),
        (Some(&[major, _]), _) if major > 9 => {
            return Some(format!("{build} is too old for this module; name a newer ptxas with --compiler\n  {said}"));
        }
        // CUDA 13 dropped these.
        (_, Some(..75 | 101)) => "12.9.86".to_owned(),
        _ => super::PINNED_VERSION.to_owned(),
    };
    Some(format!("{build} does not know this module's `.version` or architecture; try --compiler {release}\n  {said}"))
}

/// No newer ISA than this can be known to a build: CUDA 11.x brought 7.x at most, 12.x brought 8.x, and 13.x brings 9.x.
fn newest_isa(build: &Build) -> Option<Vec<u32>> {
    let (Compiler::Ptxas(tool) | Compiler::NvJitLink(tool)) = &build.compiler else { return None };
    let release = tool.release().filter(|release| (11..=13).contains(&release[0]))?;
    Some(vec![release[0] - 4, release[1]])
}
