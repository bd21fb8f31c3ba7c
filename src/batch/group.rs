//! Which results are the same bug. Merging two bugs hides one, so every merge needs two kinds of evidence.

use itertools::Itertools;

use super::{Entry, Reduced};

/// Crashes of one bug lie a few hundred bytes apart.
const NEAR_BYTES: u64 = 4 << 10;

pub type Member<'a> = (&'a Entry, &'a Reduced);

/// The groups, the largest first, each with its smallest result first.
///
/// Results are held only against a group's first result and its twins, so no chain of likenesses joins two bugs.
pub fn group(entries: &[Entry]) -> Vec<Vec<Member<'_>>> {
    let members = entries.iter().filter_map(|entry| Some((entry, entry.outcome.as_ref().ok()?)));
    let mut classes: Vec<Vec<Member>> = Vec::new();
    for member in members.sorted_by_key(|(entry, reduced)| (reduced.instructions_after, &entry.name)) {
        match classes.iter_mut().find(|class| are_twins(class[0].1, member.1)) {
            Some(class) => class.push(member),
            None => classes.push(vec![member]),
        }
    }
    let mut groups: Vec<Vec<Vec<Member>>> = Vec::new();
    for class in classes {
        let fits =
            |first: &[Member]| first.iter().cartesian_product(&class).any(|(one, other)| crash_alike(one.1, other.1));
        match groups.iter_mut().find(|group| fits(&group[0])) {
            Some(group) => group.push(class),
            None => groups.push(vec![class]),
        }
    }
    groups.into_iter().map(|classes| classes.concat()).sorted_by_key(|group| std::cmp::Reverse(group.len())).collect()
}

/// Whether two results crash at about one place, if that is known.
fn crash_nearby(one: &Reduced, other: &Reduced) -> Option<bool> {
    let (here, there) = one.crash_site.as_ref().zip(other.crash_site.as_ref())?;
    Some(here.file == there.file && here.offset.abs_diff(there.offset) < NEAR_BYTES)
}

/// The same symptom from the same operations, and no build that shows one and not the other. Only a pattern of
/// operations outweighs crashes at two places.
fn are_twins(one: &Reduced, other: &Reduced) -> bool {
    one.symptom == other.symptom
        && one.shape == other.shape
        && one.builds.iter().all(|(build, shows)| other.builds.get(build).is_none_or(|also| also == shows))
        && (one.shape.is_pattern() || crash_nearby(one, other) != Some(false))
}

/// The same crash at the same place, where one result has all the operations of the other.
fn crash_alike(one: &Reduced, other: &Reduced) -> bool {
    crash_nearby(one, other) == Some(true)
        && one.symptom == other.symptom
        && (one.shape.contains(&other.shape) || other.shape.contains(&one.shape))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{Case, batch::entry::Recipe, process::CrashSite};

    /// A symptom, opcodes, a crash site, and whether an older compiler shows it.
    type Row = (&'static str, &'static str, Option<u64>, Option<bool>);

    fn entry((index, &(symptom, opcodes, offset, older)): (usize, &Row)) -> Entry {
        let body = opcodes.split(' ').map(|opcode| format!("{opcode}.b32 a, a, a;")).join("\n");
        let case = Case::from_text(format!(".entry k() {{\n.reg .b32 a;\n{body}\n}}"));
        let reduced = Reduced {
            symptom: symptom.into(),
            shape: case.shape(),
            crash_site: offset.map(|offset| CrashSite { file: "ptxas".into(), offset }),
            builds: older.map(|shows| ("older".into(), shows)).into_iter().collect(),
            compiler: None,
            fingerprint: String::new(),
            instructions_before: 100,
            instructions_after: case.size().instructions,
            tests: 0,
            seconds: 0.0,
            stop_reason: "finished".into(),
            is_defined: None,
            recipe: Recipe { file_name: "k.ptx".into(), hint: None, flags: Vec::new(), has_launch: false },
        };
        Entry { outcome: Ok(reduced), ..Entry::pending(index.to_string(), Path::new(""), String::new()) }
    }

    /// The rows of each group, as `"02 1"`.
    fn grouped(rows: &[Row]) -> String {
        let entries = rows.iter().enumerate().map(entry).collect_vec();
        group(&entries).iter().map(|group| group.iter().map(|(entry, _)| &entry.name).join("")).join(" ")
    }

    #[test]
    fn twins_need_the_same_symptom_shape_and_builds() {
        let rows = [
            ("wrong", "and or", None, Some(true)),
            ("wrong", "mov and or", None, Some(true)),
            ("wrong", "and or", None, Some(false)),
            ("hang", "and or", None, Some(true)),
            ("wrong", "and or xor", None, Some(true)),
        ];
        assert_eq!(grouped(&rows), "01 2 3 4");
    }

    #[test]
    fn one_bug_may_crash_at_two_places_and_two_bugs_at_one() {
        let rows = [
            ("segv", "and or", Some(0x10000), Some(true)),
            ("segv", "and or", Some(0x90000), None),
            ("segv", "and or xor", Some(0x90200), Some(false)),
            ("segv", "shl shr", Some(0x10000), Some(true)),
            ("segv", "and or xor shl", Some(0x50000), Some(true)),
            ("segv", "not", Some(0x20000), Some(true)),
            ("segv", "not", Some(0x30000), Some(true)),
        ];
        assert_eq!(grouped(&rows), "012 5 6 3 4");
    }

    #[test]
    fn a_result_that_is_like_two_bugs_does_not_join_them() {
        let rows = [
            ("segv", "and", Some(0x10000), None),
            ("segv", "and or", Some(0x10000), None),
            ("segv", "or or or", Some(0x10000), None),
        ];
        assert_eq!(grouped(&rows), "01 2");
    }
}
