//! Cleaning up after this process, even if it is killed.
//!
//! A small shell waits for our end of a pipe to close. It then kills every process that carries our mark in its
//! environment, which finds those that left their process group too, and removes our scratch folders.

use std::{
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    sync::LazyLock,
    time::UNIX_EPOCH,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::{Error, Result};

const SCRIPT: &str = r#"
trap '' HUP INT TERM
read -r _
for _ in 1 2 3 4 5; do
    marked=$(grep -lszxF "$1=1" /proc/[0-9]*/environ) || [ -n "$marked" ] || break
    for file in $marked; do pid=${file%/*}; pid=${pid##*/}; kill -9 "-$pid" "$pid"; done
done
rm -rf -- "$2"*
"#;

static MARK: LazyLock<String> = LazyLock::new(|| {
    format!("PTX_REDUCE_{}_{:x}_", std::process::id(), UNIX_EPOCH.elapsed().unwrap_or_default().subsec_nanos())
});
static JANITOR: Mutex<Option<Child>> = Mutex::new(None);

fn folder_prefix() -> String {
    MARK.to_lowercase().replace('_', "-")
}

fn ensure_started() -> Result<()> {
    let mut janitor = JANITOR.lock();
    if janitor.is_none() {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "janitor", &MARK]).arg(std::env::temp_dir().join(folder_prefix()));
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        *janitor = Some(shell.spawn().map_err(Error::cannot("start /bin/sh"))?);
    }
    Ok(())
}

/// Gives a command a process group of its own, and has it and its descendants killed when this process ends.
pub fn adopt(command: &mut Command) -> Result<()> {
    command.env(&*MARK, "1").process_group(0);
    ensure_started()
}

/// A temporary folder, by its absolute path, that is removed when dropped or when this process ends.
pub fn scratch_folder() -> Result<TempDir> {
    ensure_started()?;
    tempfile::Builder::new().prefix(&folder_prefix()).tempdir().map_err(Error::cannot("make a temporary folder"))
}

/// Cleans up now and waits for it, for a program that is about to exit. Otherwise it happens just after the exit.
pub fn shut_down() {
    if let Some(mut janitor) = JANITOR.lock().take() {
        // Waiting closes the pipe. Nothing more can be done if it fails.
        let _ = janitor.wait();
    }
}
