//! A fuzzer reduces for days in one process. This is the only test of its process, since it counts what that holds.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    env, fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use ptx_reduce::{Cancel, Case, Oracle, Reducer, StopReason, Strategy, Symptoms, oracle::Script};

struct Counting;

static HEAP: AtomicUsize = AtomicUsize::new(0);

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Ordering::Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Ordering::Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Descriptors, threads, child processes and temporary files.
fn held() -> [usize; 4] {
    let list = |path: &str| fs::read_dir(path).unwrap().flatten().map(|entry| entry.path()).collect::<Vec<_>>();
    let own = std::process::id();
    let is_child = |stat: &String| stat.rsplit(')').next().unwrap().split(' ').nth(2) == Some(&own.to_string());
    let children =
        list("/proc").iter().filter_map(|path| fs::read_to_string(path.join("stat")).ok()).filter(is_child).count();
    [
        list("/proc/self/fd").len(),
        list("/proc/self/task").len(),
        children,
        list(env::temp_dir().to_str().unwrap()).len(),
    ]
}

#[test]
fn a_thousand_reductions_hold_no_more_than_ten() {
    let temporary = tempfile::tempdir().unwrap();
    // SAFETY: no other thread is at work yet.
    unsafe { env::set_var("TMPDIR", temporary.path()) };
    let script = Script::new("grep -q popc \"$1\"", "kernel.ptx").unwrap();
    let symptoms = Symptoms { script: Some(script), ..Symptoms::default() };
    let strategy = Strategy::parse("[[stage]]\nsteps = [{ pass = 'remove-instructions' }]").unwrap();
    let reduce = |number: usize| {
        // Names differ each time, as they would fill any table that is never emptied.
        let body = format!(".reg .b32 a{number};\npopc.b32 a{number}, {number};\nret;");
        let case = Case::from_text(format!(".version 8.0\n.target sm_90\n.entry k{number}()\n{{\n{body}\n}}\n"));
        let bug = number.is_multiple_of(5).then(|| symptoms.establish(&case, &|_| {}, &Cancel::new()).unwrap());
        let closure = |case: &Case| case.module().to_string().contains("popc");
        let oracle = bug.as_ref().map_or(&closure as &dyn Oracle, |bug| bug);
        let outcome = Reducer::new(oracle).strategy(strategy.clone()).jobs(2).reduce(case).unwrap();
        assert!(matches!(outcome.stop_reason, StopReason::Finished) && outcome.case.size().instructions == 1);
    };
    (0..10).for_each(reduce);
    let (before, heap) = (held(), HEAP.load(Ordering::Relaxed));
    (10..1000).for_each(reduce);
    assert_eq!(held(), before);
    // The workers' queues free their blocks a little late.
    let growth = HEAP.load(Ordering::Relaxed).saturating_sub(heap);
    assert!(growth < 32 << 10, "the heap grew by {growth} bytes");
}
