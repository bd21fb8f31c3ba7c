//! Renaming the registers and labels of two SASS listings alike, so that a diff shows more than the allocation.
//!
//! Each renaming is one to one, so the listings keep their meaning.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};
use rustc_hash::FxHashMap;
use similar::DiffTag;

use super::diff::compare;

static NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)(\bU?[RP]|\bB|\.L_x_)\d+\b").expect("a valid pattern"));

/// A listing's instructions and labels, without addresses, padding and hints about the register cache.
fn code(listing: &str) -> Vec<String> {
    let line = |line: &str| match line.trim().strip_prefix("/*").and_then(|rest| rest.split_once("*/")) {
        Some((_, instruction)) => {
            let words = instruction.replace(".reuse", "").replace(';', " ").split_whitespace().join(" ");
            (words != "NOP").then(|| format!("    {words} ;"))
        }
        None => (line.ends_with(':') && !line.starts_with(".text.")).then(|| line.trim().to_owned()),
    };
    listing.lines().filter_map(line).collect()
}

/// Numbers names in order of appearance, after those that are already given.
#[derive(Default)]
struct Numbering {
    names: FxHashMap<String, String>,
    counts: FxHashMap<String, usize>,
}

impl Numbering {
    fn rename(&mut self, lines: &[String]) -> Vec<String> {
        let mut new = |found: &Captures| {
            let count = self.counts.entry(found[1].to_owned()).or_default();
            let next = || format!("{}{}", found[1].to_lowercase(), std::mem::replace(count, *count + 1));
            self.names.entry(found[0].to_owned()).or_insert_with(next).clone()
        };
        lines.iter().map(|line| NAME.replace_all(line, &mut new).into_owned()).collect()
    }
}

/// The good listing is numbered in order. A name in the bad one takes the name that it most often stands opposite.
pub fn canonical(good: &str, bad: &str) -> [Vec<String>; 2] {
    let mut numbering = Numbering::default();
    let (good, bad) = (numbering.rename(&code(good)), code(bad));
    let masked = |lines: &[String]| {
        lines
            .iter()
            .map(|line| NAME.replace_all(line, |found: &Captures| found[1].to_lowercase()).into_owned())
            .collect_vec()
    };
    let alike = compare(&masked(&good), &masked(&bad)).into_iter().filter(|change| change.tag() == DiffTag::Equal);
    let lines = alike.flat_map(|same| same.old_range().zip(same.new_range()));
    let pairs = lines.flat_map(|(old, new)| NAME.find_iter(&bad[new]).zip(NAME.find_iter(&good[old])));
    let votes = pairs.map(|(own, other)| (own.as_str(), other.as_str())).counts();
    numbering.names.clear();
    for ((own, other), _) in votes.into_iter().sorted_by_key(|&(pair, count)| (usize::MAX - count, pair)) {
        if !numbering.names.contains_key(own) && !numbering.names.values().contains(&other.to_owned()) {
            numbering.names.insert(own.to_owned(), other.to_owned());
        }
    }
    let bad = numbering.rename(&bad);
    [good, bad]
}

#[test]
fn another_allocation_is_no_difference_but_swapped_operands_are() {
    let listing = |lines: &[&str]| lines.iter().map(|line| format!("  /*0010*/   {line} ;\n")).join("");
    let good = listing(&["S2R R4, SR_TID.X", "MOV R7, 0x1", "IADD3 R2, R4, -R7, RZ", "@P1 STG.E [R4], R7", "NOP"]);
    let bad = listing(&[
        "MOV R1, 0x9",
        "S2R R0, SR_TID.X",
        "MOV R5, 0x1",
        "IADD3 R3, R5, -R0.reuse, RZ",
        "@P0 STG.E [R0], R5",
    ]);
    let [good, bad] = canonical(&good, &bad);
    let changed = bad.iter().filter(|line| !good.contains(line)).map(|line| line.trim()).collect_vec();
    assert_eq!((good.len(), changed), (4, vec!["MOV r3, 0x9 ;", "IADD3 r2, r1, -r0, RZ ;"]));
}
