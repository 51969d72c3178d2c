//! The interactive prompt. Lines are gathered until they make a complete text, which then runs in
//! the session. A SQL error does not end the prompt. A broken session is replaced by a new one, but
//! text that was typed for an open transaction never runs outside that transaction.

use anyhow::{Result, bail, ensure};
use rustyline::{Behavior, Config, DefaultEditor, error::ReadlineError};
use sillage_client::{Client, Reason, Session, v1::TransactionState};
use tokio::signal::{
    ctrl_c,
    unix::{SignalKind, signal},
};

use super::{
    SqlRunner,
    entry::{self, Entry},
    history::{self, History},
    with_line,
};
use crate::output::{self, note};

/// What a shell reports for a process that Ctrl-C killed.
const INTERRUPTED: i32 = 130;

pub async fn run(client: &Client, session: &mut Session, runner: &SqlRunner) -> Result<()> {
    // Typing stays on the terminal when results are sent to a file.
    let config = Config::builder().behavior(Behavior::PreferTerm);
    let mut editor =
        DefaultEditor::with_config(config.max_history_size(history::ENTRIES)?.build())?;
    let mut history = History::load(&mut editor);
    note("End SQL with ; or a line GO. Ctrl-C cancels, and \\q or Ctrl-D quits.");

    while let Some(text) = read_text(&mut editor, session)? {
        history.add(&mut editor, &text);
        let has_lines = text.trim_end().contains('\n');
        if let Err(error) = run_text(client, runner, session, text).await {
            note(format_args!("error: {:#}", if has_lines { with_line(error) } else { error }));
        }
    }
    Ok(())
}

/// The next text, or `None` if the user quits.
fn read_text(editor: &mut DefaultEditor, session: &Session) -> Result<Option<String>> {
    let (mut text, mut entry) = (String::new(), Entry::Blank);
    loop {
        match editor.readline(&label(session.database(), session.transaction(), entry)) {
            Ok(line) if quits(&line, entry) => break,
            Ok(line) => text.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => break,
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                note("error: the input is not UTF-8, and was dropped; set the terminal to UTF-8");
                text.clear();
            }
            Err(error) => return Err(error.into()),
        }
        entry = entry::classify(&text);
        match entry {
            Entry::Blank => text.clear(),
            Entry::Finished => return Ok(Some(text)),
            Entry::Unfinished | Entry::Trigger => {}
        }
    }
    if entry != Entry::Blank {
        note("The unfinished text was not run.");
    }
    Ok(None)
}

/// Whether `line` asks to quit. Only `\q` works inside a text, where `exit` could be a column's
/// name.
fn quits(line: &str, entry: Entry) -> bool {
    let word = line.trim().trim_end_matches(';').to_ascii_lowercase();
    word == "\\q" || entry == Entry::Blank && matches!(&*word, "quit" | "exit")
}

/// The prompt string, which shows the database, the transaction and whether more input is expected.
fn label(database: &str, transaction: TransactionState, entry: Entry) -> String {
    let transaction = match transaction {
        TransactionState::Unspecified => "",
        TransactionState::Open => " (transaction)",
        TransactionState::Failed => " (failed transaction)",
    };
    let waiting = match entry {
        Entry::Blank | Entry::Finished => "",
        Entry::Unfinished => " ...",
        Entry::Trigger => " ...GO",
    };
    format!("{}{transaction}{waiting}> ", output::printable(database))
}

async fn run_text(
    client: &Client,
    runner: &SqlRunner,
    session: &mut Session,
    text: String,
) -> Result<()> {
    if session.is_broken() {
        let in_transaction = session.transaction() != TransactionState::Unspecified;
        reopen(client, session).await?;
        ensure!(!in_transaction, "the text was not run; start its transaction again");
    }

    // Handle Ctrl-C on another task, as this thread is busy while it prints.
    let (mut interrupts, canceller) = (signal(SignalKind::interrupt())?, session.canceller());
    let watcher = tokio::spawn(async move {
        interrupts.recv().await;
        note("\nCanceling. Press Ctrl-C again to quit.");
        tokio::join!(canceller.cancel(), async {
            interrupts.recv().await;
            std::process::exit(INTERRUPTED)
        });
    });
    let result = runner.run(session, text).await;
    watcher.abort();
    // Wait for the abort, or a late cancel could hit the next text.
    let _ = watcher.await;

    if let Err(error) = &result
        && session.is_broken()
    {
        note(format_args!("error: {error:#}"));
        return reopen(client, session).await;
    }
    result
}

/// Replaces a broken session with one in the same database, if that still exists.
async fn reopen(client: &Client, session: &mut Session) -> Result<()> {
    let open = async {
        match client.with_database(session.database()).session().await {
            Err(error) if error.reason == Reason::UnknownDatabase => client.session().await,
            opened => opened,
        }
    };
    *session = tokio::select! {
        opened = open => opened?,
        _ = ctrl_c() => bail!("there is no session; the next text tries to open one"),
    };
    note("The session broke, and this is a new one. Variables and any open transaction are lost.");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_quit_only_between_texts() {
        assert!(quits(" Exit; ", Entry::Blank) && quits("\\q", Entry::Trigger));
        assert!(!quits("exit", Entry::Unfinished));
    }

    #[test]
    fn the_label_shows_the_state_and_no_control_characters() {
        assert_eq!(label("main", TransactionState::Unspecified, Entry::Blank), "main> ");
        let label = label("a\x1b", TransactionState::Open, Entry::Unfinished);
        assert_eq!(label, "a\\u{1b} (transaction) ...> ");
    }
}
