//! The library as a fuzzer uses it.

use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use ptx_reduce::{
    Cancel, Case, Edit, Error, Event, Pass, Reducer, StopReason, Strategy, Subject, Symptoms, batch::Batch, generate,
    oracle::Script,
};

fn kernel(seed: u64) -> Case {
    Case::new(generate::kernel(seed, 80).0)
}

fn stores(case: &Case) -> bool {
    case.module().to_string().contains("st.global")
}

#[test]
fn a_predicate_that_panics_on_a_worker_is_reported_and_the_best_case_kept() {
    let (caller, mut best) = (thread::current().id(), Vec::new());
    let input = kernel(1).size().instructions;
    let steps = AtomicUsize::new(0);
    let predicate = |case: &Case| {
        assert!(thread::current().id() == caller || steps.load(Ordering::Relaxed) == 0, "out of cheese");
        stores(case)
    };
    let listener = |event: Event| {
        if let Event::Best { case, .. } = event {
            steps.store(input - case.size().instructions, Ordering::Relaxed);
            best = case.to_bytes();
        }
    };
    let outcome = Reducer::new(&predicate).jobs(3).on_event(listener).reduce(kernel(1)).unwrap();
    assert!(matches!(&outcome.stop_reason, StopReason::Failed(Error::Panicked(why)) if why == "out of cheese"));
    assert!(stores(&outcome.case) && outcome.case.size().instructions < input);
    assert_eq!(outcome.case.to_bytes(), best);

    let next = Reducer::new(&stores).jobs(3).reduce(kernel(1)).unwrap();
    assert!(matches!(next.stop_reason, StopReason::Finished), "the shared workers still serve");
}

#[test]
fn trouble_before_the_search_is_a_typed_error() {
    let error = |predicate: fn(&Case) -> bool| Reducer::new(&predicate).reduce(kernel(1)).unwrap_err();
    assert!(matches!(error(|_| false), Error::NoSymptom(_)));
    assert!(matches!(error(|_| true), Error::Input(_)));
    assert!(matches!(error(|_| panic!("at once")), Error::Panicked(why) if why == "at once"));
}

#[test]
fn cancelling_gives_the_best_case_so_far() {
    let cancel = Cancel::new();
    let listener = |event: Event| {
        if matches!(event, Event::Best { pass: Some(_), .. }) {
            cancel.cancel();
        }
    };
    let outcome = Reducer::new(&stores).cancel(&cancel).on_event(listener).reduce(kernel(2)).unwrap();
    assert!(matches!(outcome.stop_reason, StopReason::Interrupted));
    assert!(stores(&outcome.case) && outcome.case.size() < kernel(2).size());
}

#[test]
fn reductions_on_many_threads_share_their_workers() {
    let workers = Mutex::new(HashSet::new());
    let reduce = |seed| {
        let caller = thread::current().id();
        let predicate = |case: &Case| {
            workers.lock().unwrap().extend(Some(thread::current().id()).filter(|id| *id != caller));
            stores(case)
        };
        Reducer::new(&predicate).jobs(2).reduce(kernel(seed)).unwrap().case.to_bytes()
    };
    let together = thread::scope(|scope| {
        [1, 2, 3, 4, 5].map(|seed| scope.spawn(move || reduce(seed))).map(|thread| thread.join().unwrap())
    });
    assert_eq!(together, [1, 2, 3, 4, 5].map(reduce));
    assert_eq!(workers.into_inner().unwrap().len(), 2);
}

#[test]
fn a_narrow_reduction_leaves_the_other_workers_free() {
    let threads = Mutex::new(Vec::new());
    let most = AtomicUsize::new(0);
    let predicate = |case: &Case| {
        threads.lock().unwrap().push(());
        thread::sleep(Duration::from_millis(2));
        most.fetch_max(threads.lock().unwrap().len(), Ordering::Relaxed);
        threads.lock().unwrap().pop();
        stores(case)
    };
    let (cancel, mut tests) = (Cancel::new(), 0);
    let listener = |event: Event| {
        tests += usize::from(matches!(event, Event::Tested { .. }));
        // The last runs of a result use every worker.
        if tests == 4 {
            cancel.cancel();
        }
    };
    Reducer::new(&predicate).jobs(4).width(1).cancel(&cancel).on_event(listener).reduce(kernel(1)).unwrap();
    assert_eq!(most.into_inner(), 1);
}

#[test]
fn a_callers_pass_does_what_no_built_in_one_can() {
    let case = Case::from_text(".version 8.0\n.target sm_90\n.entry k()\n{\nmembar.gl;\nmembar.cta;\n}\n");
    let predicate = |case: &Case| {
        let text = case.module().to_string();
        text.contains("membar.gl") && text.contains("membar.cta") || text.contains("membar.sys")
    };
    let fuse = |subject: &Subject| {
        let (module, fused) = (subject.module(), ptx_reduce::ptx::Instruction::new("membar.sys", []));
        let indices: Vec<usize> = module.instructions().map(|(index, _)| index).collect();
        indices
            .windows(2)
            .map(|pair| Edit::rewriting(module, pair[0], fused.clone()).remove(module, [pair[1]]))
            .collect()
    };
    let mut strategy = Strategy::default();
    let instructions = |strategy: &Strategy| {
        Reducer::new(&predicate).strategy(strategy.clone()).reduce(case.clone()).unwrap().case.size().instructions
    };
    assert_eq!(instructions(&strategy), 2);
    strategy.add(Pass::new("fuse-fences", "Makes two fences one", fuse));
    assert_eq!(instructions(&strategy), 1);
}

#[test]
fn findings_in_memory_are_reduced_and_grouped() {
    let folder = tempfile::tempdir().unwrap();
    let script = Script::new("grep -q 'popc\\|brev' \"$1\"", "kernel.ptx").unwrap();
    let batch = Batch::new(folder.path(), Symptoms { script: Some(script), ..Symptoms::default() }).unwrap();
    let reduce = |(name, opcode): (&str, &str)| {
        let body = format!(".reg .b32 a;\nmov.b32 a, 5;\n{opcode}.b32 a, a;\nret;");
        batch
            .reduce(name, &Case::from_text(format!(".version 8.0\n.target sm_90\n.entry k()\n{{\n{body}\n}}\n")))
            .unwrap()
    };
    let summary = batch.summarise(&[("a", "popc"), ("b", "brev"), ("../a", "popc"), ("d", "not")].map(reduce)).unwrap();
    let members: Vec<_> = summary.groups.iter().map(|group| group.members.join(" ")).collect();
    assert_eq!(members, ["../a a", "b"]);
    assert_eq!(summary.failed.iter().map(|failed| &failed.finding).collect::<Vec<_>>(), ["d"]);
}
