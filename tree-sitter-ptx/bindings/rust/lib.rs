//! A [tree-sitter](https://tree-sitter.github.io) grammar for PTX.
//!
//! ```
//! let mut parser = tree_sitter::Parser::new();
//! parser.set_language(&tree_sitter_ptx::LANGUAGE.into()).unwrap();
//! let tree = parser.parse(".entry k() { ret; }", None).unwrap();
//! assert!(!tree.root_node().has_error());
//! ```

use tree_sitter_language::LanguageFn;

unsafe extern "C" {
    fn tree_sitter_ptx() -> *const ();
}

/// The grammar.
// SAFETY: the function is the one that the tree-sitter CLI generated in `src/parser.c`.
pub const LANGUAGE: LanguageFn = unsafe { LanguageFn::from_raw(tree_sitter_ptx) };

/// The syntax-highlighting query.
pub const HIGHLIGHTS_QUERY: &str = include_str!("../../queries/highlights.scm");

/// The grammar's node types, as JSON.
pub const NODE_TYPES: &str = include_str!("../../src/node-types.json");

#[cfg(test)]
mod tests {
    #[test]
    fn the_highlight_query_fits_the_grammar() {
        let query = tree_sitter::Query::new(&super::LANGUAGE.into(), super::HIGHLIGHTS_QUERY).unwrap();
        assert!(query.capture_names().contains(&"keyword"));
    }
}
