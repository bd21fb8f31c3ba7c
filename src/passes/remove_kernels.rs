//! Removes kernels, with the functions that only they call.
//!
//! ```text
//! .entry a() { ... }  ->  .entry b() { ... }
//! .entry b() { ... }
//! ```

use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("remove-kernels", "Removes kernels, with the functions that only they call", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let kernels: Vec<_> = module.functions().iter().filter(|function| module.header(function).is_kernel).collect();
    let is_launched = |name: &str| subject.case.launch().is_some_and(|launch| launch.kernel == name);
    // The only kernel is hardly ever free to go, and `remove-functions` still tries it.
    let others =
        kernels.iter().filter(|kernel| kernels.len() > 1 && !is_launched(&module.header(kernel).signature.name));
    others.map(|kernel| Edit::removing(module, module.extent(kernel))).collect()
}
