//! The manual says what the product does.

use super::*;

fn pages() -> Vec<(PathBuf, String)> {
    let pages =
        fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([project("README.md").into()]);
    pages
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Runs each `sh` block that works on the examples, except those that say they need a GPU.
#[test]
fn the_commands_on_the_examples_run() {
    let mut blocks = 0;
    for (page, text) in pages() {
        let all = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        for block in all.filter(|block| {
            block.contains("examples/") && !["GPU", "cargo", "slurm"].iter().any(|word| block.contains(word))
        }) {
            let folder = Folder::new();
            let ran = folder.run(&format!("set -e; cp -R $PROJECT/examples $PROJECT/interestingness .\n{block}"));
            assert_eq!(ran.status, 0, "{}:\n{block}{}", page.display(), ran.said);
            blocks += 1;
        }
    }
    assert!(blocks >= 9);
}

#[test]
fn every_pass_is_listed_with_its_summary() {
    let page = fs::read_to_string(project("docs/passes.md")).unwrap();
    for pass in ptx_reduce::passes::all() {
        assert!(page.contains(&format!("| `{}` | {} |", pass.name(), pass.summary())), "{}", pass.name());
    }
}

#[test]
fn links_lead_to_files() {
    let link = regex::Regex::new(r"\]\(([^):#]+)[#)]").unwrap();
    for (page, text) in pages() {
        for found in link.captures_iter(&text) {
            assert!(page.with_file_name(&found[1]).exists(), "{}: {}", page.display(), &found[1]);
        }
    }
}
