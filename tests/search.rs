//! The search's promises, under predicates that follow no rule.

use proptest::{prelude::*, test_runner::RngSeed};
use ptx_reduce::{
    Cancel, Case, Event, Finding, Oracle, Reducer, StopReason, Strategy as Schedule, Subject, Verdict, generate,
    oracle::Split, passes,
};

/// Holds for the input, and for a share of the other cases that have an instruction, picked by their hash.
fn arbitrary_predicate(input: &Case, salt: u8, share: u8) -> impl Fn(&Case) -> bool + Sync + use<> {
    let input = input.key();
    move |case| {
        case.key() == input || case.size().instructions > 0 && case.key().as_bytes()[0].wrapping_add(salt) < share
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_search_ends_at_the_same_interesting_case_every_time(seed in 0..100u64, salt: u8, share in 20..250u8, jobs in 1..6usize) {
        let input = Case::new(generate::kernel(seed, 40).0);
        let holds = arbitrary_predicate(&input, salt, share);
        // Timing must not matter.
        let jittery = |case: &Case| {
            std::thread::sleep(std::time::UNIX_EPOCH.elapsed().map(|now| std::time::Duration::from_micros(u64::from(now.subsec_nanos() % 997))).unwrap());
            holds(case)
        };
        let [one, other] = [Reducer::new(&holds), Reducer::new(&jittery)].map(|reducer| reducer.jobs(jobs).reduce(input.clone()).unwrap());
        prop_assert!(matches!(one.stop_reason, StopReason::Finished), "{:?}", one.stop_reason);
        prop_assert!(holds(&one.case) && one.case.size() <= input.size());
        prop_assert_eq!(one.case.module().to_string(), other.case.module().to_string());
    }

    #[test]
    fn no_single_edit_improves_the_result(seed in 0..100u64, salt: u8, share in 5..120u8, jobs in 1..6usize) {
        let names = ["remove-instructions", "replace-with-constant", "fold-branches"];
        let steps = names.map(|name| format!("{{ pass = \"{name}\" }}")).join(", ");
        let schedule = Schedule::parse(&format!("[[stage]]\nrepeat = true\nsteps = [{steps}]")).unwrap();
        let input = Case::new(generate::kernel(seed, 40).0);
        let holds = arbitrary_predicate(&input, salt, share);
        let result = Reducer::new(&holds).strategy(schedule).jobs(jobs).reduce(input).unwrap().case;
        for pass in names.map(|name| passes::named(name).unwrap()) {
            for smaller in pass.edits(&Subject::new(result.clone())).iter().filter_map(|edit| result.apply([edit], pass.sweep())) {
                prop_assert!(smaller.size() >= result.size() || !holds(&smaller), "{:?}", pass);
            }
        }
    }
}

#[test]
fn every_built_in_strategy_finds_two_distant_instructions() {
    let input = Case::new(generate::kernel(3, 600).0);
    let count =
        |case: &Case, name: &str| case.module().instructions().filter(|(_, found)| found.opcode.name() == name).count();
    let holds = |case: &Case| count(case, "lop3") > 0 && count(case, "st") > 0;
    for (name, most) in [("default", 3), ("thorough", 3), ("fast", 16)] {
        let outcome =
            Reducer::new(&holds).strategy(Schedule::named(name).unwrap()).jobs(2).reduce(input.clone()).unwrap();
        assert!(outcome.case.size().instructions <= most, "{name}: {}", outcome.case.module());
    }
}

#[test]
fn a_result_that_was_accepted_by_chance_is_not_returned() {
    let input = Case::new(generate::kernel(3, 100).0);
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let is_real = |case: &Case| case.module().instructions().any(|(_, found)| found.opcode.name() == "st");
    let once_wrong = |case: &Case| {
        is_real(case) || case.size().instructions > 0 && calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) == 0
    };
    let outcome = Reducer::new(&once_wrong).jobs(1).reduce(input).unwrap();
    assert!(is_real(&outcome.case) && outcome.case.size().instructions <= 2, "{}", outcome.case.module());
}

fn has(case: &Case, name: &str) -> bool {
    case.module().instructions().any(|(_, found)| found.opcode.name() == name)
}

/// Needs a `lop3`, and in its deferred part whatever else is given.
struct TwoParts<'a>(&'a (dyn Fn(&Case) -> bool + Sync));

impl Oracle for TwoParts<'_> {
    fn judge(&self, candidate: &Case, base: Option<&Finding>, cancel: &Cancel) -> ptx_reduce::Result<Verdict> {
        (|case: &Case| has(case, "lop3") && self.0(case)).judge(candidate, base, cancel)
    }

    fn split(&self) -> Option<Split<'_>> {
        Some(Split { first: Box::new(|case: &Case| has(case, "lop3")), deferred: Box::new(self.0) })
    }
}

#[test]
fn the_deferred_part_of_an_oracle_holds_for_every_case_that_is_reported() {
    for (seed, jobs) in [(3, 1), (4, 2), (5, 7)] {
        let oracle = TwoParts(&|case| has(case, "st"));
        let mut sizes = Vec::new();
        let reducer = Reducer::new(&oracle).jobs(jobs).on_event(|event| {
            if let Event::Best { case, .. } = event {
                assert!(has(case, "lop3") && has(case, "st"), "{}", case.module());
                sizes.push(case.size());
            }
        });
        let outcome = reducer.reduce(Case::new(generate::kernel(seed, 600).0)).unwrap();
        assert!(matches!(outcome.stop_reason, StopReason::Finished), "{:?}", outcome.stop_reason);
        assert!(outcome.case.size().instructions <= 3, "{}", outcome.case.module());
        assert!(sizes.iter().rev().is_sorted() && sizes.last() == Some(&outcome.case.size()));
    }
}

#[test]
fn a_deferred_part_that_agrees_is_seldom_asked_and_changes_nothing() {
    let (input, asked) = (Case::new(generate::kernel(3, 600).0), std::sync::atomic::AtomicUsize::new(0));
    let agrees = |_: &Case| asked.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < usize::MAX;
    let split = Reducer::new(&TwoParts(&agrees)).jobs(2).reduce(input.clone()).unwrap();
    let whole = Reducer::new(&|case: &Case| has(case, "lop3")).jobs(2).reduce(input.clone()).unwrap();
    assert_eq!(split.case.key(), whole.case.key());
    let mut reported = 0;
    let every_step = Reducer::new(&TwoParts(&|_| true))
        .every_step(true)
        .jobs(1)
        .on_event(|event| reported += usize::from(matches!(event, Event::Best { .. })))
        .reduce(input)
        .unwrap();
    assert!(
        reported > 8 && reported == every_step.statistics.history.len() && reported > split.statistics.history.len()
    );
    // The input, five stages at most, and once a second.
    assert!(asked.into_inner() <= 6 + split.statistics.seconds as usize);
}

#[test]
fn the_steps_of_a_stage_are_tried_together_and_then_one_by_one() {
    let steps = "[[stage]]\ntogether = true\nsteps = [{ pass = 'renumber-registers' }, { pass = 'rename-symbols' }]";
    let tests_and_text = |needed: &str| {
        let holds = |case: &Case| case.module().to_string().contains(needed);
        let input = Case::from_text(".version 8.0\n.target sm_90\n.entry name() {\n.reg .b32 a;\nmov.b32 a, 1;\n}");
        let outcome = Reducer::new(&holds).strategy(Schedule::parse(steps).unwrap()).jobs(1).reduce(input).unwrap();
        let tests: usize = outcome.statistics.passes.iter().map(|pass| pass.tests).sum();
        (tests, outcome.case.module().to_string())
    };
    let (tests, text) = tests_and_text("mov");
    assert!(tests == 1 && text.contains("%r0") && text.contains(".entry k"), "{tests}: {text}");
    let (_, text) = tests_and_text(".entry name");
    assert!(text.contains("%r0") && text.contains(".entry name"), "{text}");
}

#[test]
fn a_result_goes_without_the_code_that_made_it() {
    let input = Case::from_text(
        ".version 8.0\n.target sm_90\n.func (.param .b32 r) f() {\n.reg .b32 a;\npopc.b32 a, 1;\nst.param.b32 [r], a;\n}",
    );
    let outcome = Reducer::new(&|case: &Case| has(case, "popc")).reduce(input).unwrap();
    assert_eq!(outcome.case.size().instructions, 1, "{}", outcome.case.module());
}
