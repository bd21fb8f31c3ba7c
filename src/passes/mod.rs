//! The passes, one to a file. Adding one takes a file and a line in the registry below.

mod pass;
mod subject;
mod support;

pub use pass::Pass;
pub use subject::Subject;

use crate::{Error, Result};

macro_rules! registry {
    ($($name:ident,)*) => {
        $(mod $name;)*

        /// Every built-in pass.
        pub fn all() -> Vec<Pass> {
            vec![$($name::pass()),*]
        }
    };
}

registry! {
    isolate_stretches,
    isolate_effects,
    remove_kernels,
    remove_functions,
    remove_variables,
    remove_debug_info,
    remove_comments,
    remove_directives,
    remove_blocks,
    remove_effects,
    remove_instructions,
    remove_pairs,
    remove_unneeded,
    drop_dead_code,
    drop_unused_declarations,
    inline_calls,
    outline_regions,
    make_calls_direct,
    shrink_target_lists,
    drop_parameters,
    promote_functions,
    fold_branches,
    collapse_loops,
    cut_trip_counts,
    merge_loops,
    peel_loops,
    unroll_loops,
    merge_blocks,
    thread_jumps,
    guard_instructions,
    drop_guards,
    replace_branches,
    replace_with_constant,
    replace_with_operand,
    forward_copies,
    forward_stores,
    merge_registers,
    define_registers,
    address_variables,
    concentrate_pressure,
    simplify_opcodes,
    simplify_immediates,
    narrow_vectors,
    shrink_arrays,
    simplify_declarations,
    keep_one_output,
    drop_unexecuted,
    straighten_path,
    replay_fragments,
    replay_suppliers,
    isolate_thread,
    simplify_addresses,
    store_earlier_value,
    use_recorded_values,
    load_recorded_values,
    shrink_grid,
    shrink_buffers,
    simplify_data,
    drop_flags,
    renumber_registers,
    rename_symbols,
    tidy_layout,
}

pub fn named(name: &str) -> Result<Pass> {
    all().into_iter().find(|pass| pass.name() == name).ok_or_else(|| {
        let nearest =
            all().iter().map(Pass::name).min_by_key(|known| strsim::levenshtein(known, name)).unwrap_or_default();
        Error::Input(format!(
            "there is no pass `{name}`; the nearest is `{nearest}`, and `ptx-reduce passes` lists them all"
        ))
    })
}
