//! The prompt's history, kept in a file that only its owner can read. Text that may contain a
//! secret is left out. If the file cannot be used, the prompt works without it.

use std::{
    env,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use rustyline::DefaultEditor;

use crate::output;

pub const ENTRIES: usize = 1000;

pub struct History {
    /// Absent if there is no home folder, or once the file has failed.
    file: Option<PathBuf>,
}

impl History {
    /// Loads the history of earlier runs into the editor.
    pub fn load(editor: &mut DefaultEditor) -> History {
        let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
        let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
        let mut history = History { file: state.map(|state| state.join("sillage/sql_history")) };
        history.use_file(|file| if file.exists() { editor.load_history(file) } else { Ok(()) });
        history
    }

    /// Adds an entry and appends it to the file at once, so that concurrent prompts lose no
    /// entries.
    pub fn add(&mut self, editor: &mut DefaultEditor, text: &str) {
        let upper = text.to_ascii_uppercase();
        if upper.contains("PASSWORD") || upper.contains("TOKEN") {
            return;
        }
        let added = editor.add_history_entry(text.trim());
        self.use_file(|file| {
            added?;
            if let Some(folder) = file.parent() {
                DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            }
            // The editor gives the file mode 0600.
            editor.append_history(file)
        });
    }

    fn use_file(&mut self, action: impl FnOnce(&Path) -> rustyline::Result<()>) {
        if let Some(file) = &self.file
            && let Err(error) = action(file)
        {
            output::note(format_args!("History is not saved: {}: {error}", file.display()));
            self.file = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn the_file_is_private_and_holds_no_secret() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/history");
        let (mut history, mut editor) =
            (History { file: Some(file.clone()) }, DefaultEditor::new().unwrap());
        for text in ["SELECT 1;", "ALTER USER a\nPassword 'hush';", "ALTER USER a token 'hush';"] {
            history.add(&mut editor, text);
        }
        let saved = fs::read_to_string(&file).unwrap();
        assert!(saved.contains("SELECT 1;") && !saved.contains("hush"), "{saved}");
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
