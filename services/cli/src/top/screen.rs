//! Shows text on the terminal's alternate screen, and scrolls it.

use std::io::{self, Write};

use anyhow::Result;
use console::{Key, Term, style, truncate_str};
use tokio::sync::mpsc;

const ENTER: &str = "\x1b[?1049h";
const LEAVE: &str = "\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";

pub struct Screen {
    term: Term,
    /// Closed once the user has quit.
    keys: mpsc::Receiver<Key>,
    text: String,
    /// Why the text is out of date.
    trouble: Option<String>,
    top: usize,
}

impl Screen {
    pub fn open(text: String) -> io::Result<Screen> {
        let (mut term, (pressed, keys)) = (Term::stdout(), mpsc::channel(1));
        term.write_all(ENTER.as_bytes())?;
        // The terminal is raw only while a key is being read, so it is left as it was found.
        std::thread::spawn(move || {
            while let Ok(key) = Term::stdout().read_key_raw() {
                if matches!(key, Key::Char('q') | Key::CtrlC) || pressed.blocking_send(key).is_err() {
                    break;
                }
            }
        });
        let mut screen = Screen { term, keys, text, trouble: None, top: 0 };
        screen.paint().map(|()| screen)
    }

    pub fn show(&mut self, news: Result<String>) -> io::Result<()> {
        match news {
            Ok(text) => (self.text, self.trouble) = (text, None),
            Err(error) => self.trouble = Some(crate::print::plain(&format!("{error:#}"))),
        }
        self.paint()
    }

    /// Waits for a key. False if it is to quit.
    pub async fn obey_key(&mut self) -> io::Result<bool> {
        let Some(key) = self.keys.recv().await else { return Ok(false) };
        self.top = match key {
            Key::ArrowUp | Key::Char('k') => self.top.saturating_sub(1),
            Key::ArrowDown | Key::Char('j') => self.top + 1,
            Key::PageUp => self.top.saturating_sub(self.rows()),
            Key::PageDown | Key::Char(' ') => self.top + self.rows(),
            _ => self.top,
        };
        self.paint().map(|()| true)
    }

    /// Less the last, which is for the footer.
    fn rows(&self) -> usize {
        usize::from(self.term.size().0).saturating_sub(1)
    }

    fn paint(&mut self) -> io::Result<()> {
        let (rows, columns) = (self.rows(), usize::from(self.term.size().1).max(2));
        let hidden = self.text.lines().count().saturating_sub(rows);
        self.top = self.top.min(hidden);
        let footer = match (&self.trouble, hidden - self.top) {
            (Some(trouble), _) => style(format!("Out of date: {trouble}")).red().reverse(),
            (None, 0) => style("q quits".into()).dim(),
            (None, more) => style(format!("{more} more lines; arrows scroll, q quits")).dim(),
        };
        let lines = self.text.lines().skip(self.top).chain(std::iter::repeat("")).take(rows);
        let footer = footer.to_string();
        // A line that reached the last column would lose it to the clearing.
        let cut = |line| format!("{}{CLEAR_LINE}", truncate_str(line, columns - 1, "…"));
        let page = Vec::from_iter(lines.chain([&*footer]).map(cut)).join("\r\n");
        self.term.write_all(format!("{HOME}{page}").as_bytes())?;
        self.term.flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.term.write_all(LEAVE.as_bytes()).and_then(|()| self.term.flush()).ok();
    }
}
