//! The live view. Readings, keys and signals each come from a thread, so that a node that does not
//! answer holds up neither the keys nor the screen.

use std::io::{self, BufWriter};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TermionBackend;
use ratatui::termion::event::Key;
use ratatui::termion::get_tty;
use ratatui::termion::input::TermRead;
use ratatui::termion::raw::IntoRawMode;
use ratatui::termion::screen::IntoAlternateScreen;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGWINCH};
use signal_hook::iterator::Signals;

use super::endpoint::Endpoint;
use super::sample::Sample;
use super::screen;
use super::watch::Watch;

enum Input {
    Reading(io::Result<Sample>),
    Key(Key),
    Resized,
    Quit,
}

/// Returns with the terminal as it was.
pub(super) fn run(mut watch: Watch, endpoint: Endpoint, interval: Duration) -> io::Result<()> {
    let (keyboard, mut signals) = (
        get_tty()?,
        Signals::new([SIGHUP, SIGINT, SIGTERM, SIGWINCH])?,
    );
    let output = io::stdout().into_raw_mode()?.into_alternate_screen()?;
    let mut terminal = Terminal::new(TermionBackend::new(BufWriter::new(output)))?;

    let (sender, inputs) = mpsc::sync_channel(1);
    feed(
        &sender,
        keyboard.keys().map_while(Result::ok).map(Input::Key),
    )?;
    feed(
        &sender,
        std::iter::from_fn(move || match signals.forever().next()? {
            SIGWINCH => Some(Input::Resized),
            _ => None,
        }),
    )?;
    feed(
        &sender,
        std::iter::repeat_with(move || {
            thread::sleep(interval);
            Input::Reading(endpoint.read())
        }),
    )?;

    let mut scroll = 0;
    loop {
        let frame = terminal.draw(|frame| {
            let area = frame.area();
            let text = screen::lay_out(&watch, area.width.into(), area.height.into(), &mut scroll);
            frame.render_widget(text, area);
        })?;
        let page = usize::from(frame.area.height / 2).max(1);
        match inputs.recv().unwrap_or(Input::Quit) {
            Input::Reading(reading) => watch.update(reading),
            Input::Quit | Input::Key(Key::Char('q' | 'Q') | Key::Esc | Key::Ctrl('c')) => {
                return Ok(());
            }
            Input::Key(Key::Down | Key::Char('j')) => scroll += 1,
            Input::Key(Key::Up | Key::Char('k')) => scroll = scroll.saturating_sub(1),
            Input::Key(Key::PageDown | Key::Char(' ')) => scroll += page,
            Input::Key(Key::PageUp) => scroll = scroll.saturating_sub(page),
            Input::Key(Key::Home) => scroll = 0,
            Input::Key(_) | Input::Resized => {}
        }
    }
}

/// However a source ends, the view ends too: without its keys, nobody could leave it.
fn feed(
    sender: &SyncSender<Input>,
    mut source: impl Iterator<Item = Input> + Send + 'static,
) -> io::Result<()> {
    struct Feed(SyncSender<Input>);
    impl Drop for Feed {
        fn drop(&mut self) {
            // If this fails, the view has ended already.
            let _ = self.0.send(Input::Quit);
        }
    }
    let sender = sender.clone();
    let thread = thread::Builder::new().spawn(move || {
        let feed = Feed(sender);
        source.all(|input| feed.0.send(input).is_ok())
    });
    thread.map(drop)
}
