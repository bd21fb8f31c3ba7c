use ptx_reduce::{Subject, passes};

/// Applies all of each pass's edits, and the one that `choice` picks.
pub fn apply_every_pass(subject: &Subject, choice: usize) {
    for pass in passes::all() {
        let edits = pass.edits(subject);
        let Some(alone) = edits.chunks(1).nth(choice % edits.len().max(1)) else { continue };
        for edited in [alone, &edits].into_iter().filter_map(|edits| subject.case.apply(edits, pass.sweep())) {
            edited.size();
        }
    }
}
