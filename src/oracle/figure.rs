//! Symptoms that are a figure: a resource that ptxas reports, or the time or memory that it takes.

use std::{fmt, str::FromStr, sync::LazyLock, time::Duration};

use regex::Regex;

use super::{
    Observation, Reason,
    trial::{Builds, Check, Halt, Judged, Trial},
};
use crate::{
    Error, Result,
    process::{self, End, Finished, Limits},
};

/// A candidate must pass a bound on time or memory by this factor, or noise would decide whether the result does.
const MARGIN: f64 = 1.3;

/// `factor` times the control's figure, plus `offset`. With a factor of zero it is a plain number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bound {
    pub factor: f64,
    pub offset: f64,
}

impl Bound {
    /// Reads `N`, `control`, `control+N`, `control-N` or `control*K`, with `amount` reading each `N`.
    pub fn parse(text: &str, amount: impl Fn(&str) -> Result<f64>) -> Result<Bound> {
        let text = text.replace(' ', "");
        Ok(match text.strip_prefix("control").map(|rest| rest.split_at_checked(1).unwrap_or(("+", "0"))) {
            None => Bound { factor: 0.0, offset: amount(&text)? },
            Some(("+", rest)) => Bound { factor: 1.0, offset: amount(rest)? },
            Some(("-", rest)) => Bound { factor: 1.0, offset: -amount(rest)? },
            Some(("*", rest)) => Bound { factor: number(rest)?, offset: 0.0 },
            Some(_) => {
                return Err(Error::Input(format!(
                    "`{text}` must be `control`, `control+N`, `control-N` or `control*K`"
                )));
            }
        })
    }

    pub fn is_relative(self) -> bool {
        self.factor != 0.0
    }

    fn given(self, control: Option<f64>) -> f64 {
        self.factor * control.unwrap_or(0.0) + self.offset
    }
}

fn number(text: &str) -> Result<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or_else(|| Error::Input(format!("`{text}` is not a number")))
}

/// Seconds, or a time with a unit: `800ms`, `5m`.
pub fn parse_time(text: &str) -> Result<Duration> {
    let plain = number(text).ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    plain
        .or(humantime::parse_duration(text).ok())
        .ok_or_else(|| Error::Input(format!("`{text}` is not a time such as 30, 800ms or 5m")))
}

/// Bytes, or a size with a unit: `500M`, `2GiB`. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|_| Error::Input(format!("`{text}` is not a size such as 500M or 2G")))
}

/// A comparison of a figure from `ptxas -v`, such as `registers>control+32`. Over several functions, the largest counts.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub name: &'static str,
    /// `>`, `>=`, `<`, `<=`, `==` or `!=`.
    pub comparison: &'static str,
    pub bound: Bound,
    text: String,
}

impl Resource {
    /// Each figure's name, and the words that follow its number in ptxas's output.
    pub const FIGURES: [(&'static str, &'static str); 5] = [
        ("registers", "registers"),
        ("spill_stores", "bytes spill stores"),
        ("spill_loads", "bytes spill loads"),
        ("stack", "bytes stack frame"),
        ("shared", "bytes smem"),
    ];

    fn figure(&self, output: &str) -> f64 {
        static FIGURE: LazyLock<Regex> = LazyLock::new(|| Regex::new("([0-9]+) ([a-z ]+)").expect("a valid pattern"));
        let is_own = |words: &str| Resource::FIGURES.contains(&(self.name, words.trim()));
        FIGURE
            .captures_iter(output)
            .filter(|found| is_own(&found[2]))
            .filter_map(|found| found[1].parse().ok())
            .fold(0.0, f64::max)
    }

    fn holds(&self, figure: f64, control: Option<f64>) -> bool {
        let bound = self.bound.given(control);
        match self.comparison {
            ">" => figure > bound,
            ">=" => figure >= bound,
            "<" => figure < bound,
            "<=" => figure <= bound,
            "!=" => figure != bound,
            _ => figure == bound,
        }
    }
}

impl FromStr for Resource {
    type Err = Error;

    fn from_str(text: &str) -> Result<Resource> {
        let names = Resource::FIGURES.map(|(name, _)| name);
        let wrong = || {
            Error::Input(format!(
                "`{text}` is not a comparison such as `spill_stores>0`; the figures are {}",
                names.join(", ")
            ))
        };
        let (comparison, (name, bound)) = [">=", "<=", "==", "!=", ">", "<"]
            .into_iter()
            .find_map(|sign| Some((sign, text.split_once(sign)?)))
            .ok_or_else(wrong)?;
        let name = names.into_iter().find(|known| *known == name.trim()).ok_or_else(wrong)?;
        Ok(Resource { name, comparison, bound: Bound::parse(bound, number)?, text: text.to_owned() })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn need_control(is_relative: bool, builds: &Builds) -> Result<()> {
    match is_relative && builds.control.is_none() {
        true => Err(Error::Input("a bound that mentions `control` needs --control".into())),
        false => Ok(()),
    }
}

pub(super) struct Figures(Vec<Resource>);

impl Figures {
    pub fn new(resources: &[Resource], builds: &Builds) -> Result<Figures> {
        need_control(resources.iter().any(|resource| resource.bound.is_relative()), builds)?;
        Ok(Figures(resources.to_vec()))
    }
}

impl Check for Figures {
    fn judge(&self, trial: &Trial) -> Judged {
        let output = &trial.suspect_success()?.finished.output;
        self.0.iter().try_fold(Observation::default(), |seen, resource| {
            let of_control = || {
                Ok::<_, Halt>(trial.control(trial.limits())?.map(|control| resource.figure(&control.finished.output)))
            };
            let (figure, control) =
                (resource.figure(output), if resource.bound.is_relative() { of_control()? } else { None });
            let detail = format!(
                "{} is {figure}{}",
                resource.name,
                control.map_or(String::new(), |control| format!(", and {control} with the control"))
            );
            if !resource.holds(figure, control) {
                return Err(Reason::Absent(format!("with {}, {detail}", trial.suspect_build())).into());
            }
            if !resource.bound.is_relative() && of_control()?.is_some_and(|control| resource.holds(control, None)) {
                return Err(Reason::Control(format!("`{resource}` holds with the control too")).into());
            }
            Ok(seen.and(Observation::new(resource.to_string()).with_detail(detail)))
        })
    }
}

/// Compiling takes too much CPU time or memory.
pub(super) struct Cost {
    /// Seconds, then bytes.
    bounds: [Option<Bound>; 2],
    stops_early: bool,
    margin: f64,
}

fn costs(finished: &Finished) -> [f64; 2] {
    [finished.cpu_time.as_secs_f64(), finished.peak_memory as f64]
}

impl Cost {
    pub fn of_input(time: Option<Bound>, memory: Option<Bound>, stops_early: bool, trial: &Trial) -> Judged<Cost> {
        need_control(time.into_iter().chain(memory).any(Bound::is_relative), trial.builds)?;
        if memory.is_some_and(|bound| bound.offset >= process::memory_budget() as f64) {
            return Err(Error::Input(format!(
                "--memory-over is beyond the memory budget of {} MiB; raise --memory-budget",
                process::memory_budget() >> 20
            ))
            .into());
        }
        let mut cost = Cost { bounds: [time, memory], stops_early, margin: MARGIN };
        // An input that is only just past a bound leaves less room.
        cost.margin = (1.0 + (cost.measure(trial)?.0 - 1.0) * 0.8).clamp(1.0, MARGIN);
        Ok(cost)
    }

    /// The least factor by which the suspect passes the bounds, and its compile.
    fn measure<'a>(&self, trial: &'a Trial) -> Judged<(f64, &'a Finished)> {
        let is_relative = self.bounds.iter().flatten().any(|bound| bound.is_relative());
        let control =
            if is_relative { trial.control(trial.limits())?.map(|control| costs(&control.finished)) } else { None };
        let bounds = [0, 1].map(|which| self.bounds[which].map(|bound| bound.given(control.map(|costs| costs[which]))));
        let mut limits = trial.limits();
        match bounds.map(|bound| bound.filter(|_| self.stops_early).map(|bound| bound * self.margin * 1.1)) {
            [Some(seconds), None] => {
                limits = Limits { cpu_time: Duration::try_from_secs_f64(seconds).ok(), ..Limits::default() }
            }
            [None, Some(bytes)] => limits.memory = Some(bytes as u64),
            _ => {}
        }
        let finished = &trial.suspect(limits)?.finished;
        let factors = costs(finished).into_iter().zip(bounds).filter_map(|(cost, bound)| Some(cost / bound?));
        Ok((factors.fold(f64::INFINITY, f64::min), finished))
    }
}

impl Check for Cost {
    fn judge(&self, trial: &Trial) -> Judged {
        let (factor, finished) = self.measure(trial)?;
        let detail = format!(
            "{} took {:.2} s of CPU time and {} MiB",
            trial.suspect_build(),
            finished.cpu_time.as_secs_f64(),
            finished.peak_memory >> 20
        );
        if factor <= if trial.parent().is_some() { self.margin } else { 1.0 } {
            return Err(if finished.end == End::Exited(0) {
                Reason::Absent(detail).into()
            } else {
                trial.unexpected(trial.suspect(trial.limits())?)
            });
        }
        let passes = |control: &Finished| {
            self.bounds
                .iter()
                .zip(costs(control))
                .all(|(bound, cost)| bound.is_none_or(|bound| !bound.is_relative() && cost > bound.offset))
        };
        if trial.control(trial.limits())?.is_some_and(|control| passes(&control.finished)) {
            return Err(Reason::Control("the control takes that much too".into()).into());
        }
        let names = ["a slow compile", "a compile that takes much memory"]
            .into_iter()
            .zip(self.bounds)
            .filter_map(|(name, bound)| bound.and(Some(name)));
        Ok(Observation::new(itertools::join(names, ", and ")).with_detail(detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_are_read_from_the_largest_function() {
        let output = "    8 bytes stack frame, 12 bytes spill stores, 4 bytes spill loads\nptxas info    : Used 40 registers, used 1 barriers, 512 bytes smem\n\
                      ptxas info    : Used 72 registers, 360 bytes cmem[0]\n";
        let holds = |text: &str, control| {
            text.parse::<Resource>().map(|resource| resource.holds(resource.figure(output), control)).unwrap()
        };
        assert!(
            holds("registers==72", None)
                && holds("shared >= 512", None)
                && holds("spill_stores>11", None)
                && holds("stack<9", None)
        );
        assert!(
            holds("registers>control+32", Some(39.0))
                && !holds("registers>control+32", Some(40.0))
                && holds("registers>=control*2", Some(36.0))
        );
        assert!("regs>1".parse::<Resource>().unwrap_err().to_string().contains("spill_stores"));
    }

    #[test]
    fn times_and_sizes_take_units() {
        assert_eq!(["1.5", "800ms", "5m"].map(|text| parse_time(text).unwrap().as_millis()), [1500, 800, 300_000]);
        assert_eq!(["100", "500M", "1.5GiB"].map(|text| parse_size(text).unwrap()), [100, 500 << 20, 3 << 29]);
        assert!(parse_time("-1").is_err() && parse_time("1e99").is_err() && parse_size("big").is_err());
    }
}
