//! `ringtap top`: the terminal, the keys and the clock.

mod board;
mod view;

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGQUIT};

use self::board::Board;
use self::view::View;
use crate::exit::Usage;
use crate::filter::Filter;
use crate::live::{LiveArgs, interval};
use crate::sources::{Expectations, Paths};
use crate::summary::Intervals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// How often to update
    #[arg(long, value_name = "DURATION", value_parser = interval, default_value = "1s")]
    every: Duration,

    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    expect: Expectations,
}

/// Gives the terminal back however the command ends.
struct Screen(DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

pub fn run(args: Args) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        bail!(Usage("top needs a terminal; `ringtap stats --every 1s` prints to a pipe".into()));
    }
    let follower = args.live.follow(&args.paths, &args.expect.options())?;
    let mut intervals = Intervals::new(follower, args.paths.labeler());
    let mut stop = args.live.start(Duration::from_secs(2))?;
    stop.also_at(&[SIGHUP, SIGQUIT])?;
    let mut screen = Screen(ratatui::try_init().context("can't set up the terminal")?);
    let (mut board, mut view) = (Board::new(args.filter), View::new());
    let mut updated: Option<Instant> = None;
    loop {
        let pause =
            intervals.round(&mut stop, |notice| view.notice = crate::advice::describe(&notice))?;
        let mut is_stale = updated.is_none_or(|at| at.elapsed() >= args.every);
        if is_stale {
            let length = updated.replace(Instant::now()).map_or(args.every, |at| at.elapsed());
            board.update(
                intervals.take(|notice| view.notice = crate::advice::describe(&notice)),
                length,
            );
        }
        if event::poll(pause)? {
            if matches!(event::read()?, Event::Key(key) if !press(&mut view, key)) {
                break;
            }
            is_stale = true;
        }
        if stop.is_due() {
            break;
        }
        if is_stale {
            // A pause holds the picture still, and the rings go on being drained.
            if !view.is_paused {
                view.picture = board.picture();
            }
            screen.0.draw(|frame| view.draw(frame))?;
        }
    }
    drop(screen);
    intervals.finish();
    Ok(())
}

/// Tells whether to go on.
fn press(view: &mut View, key: KeyEvent) -> bool {
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return key.code != KeyCode::Char('c');
    }
    match key.code {
        KeyCode::Esc => {
            (view.filter, view.is_typing, view.shows_help) = (String::new(), false, false)
        }
        KeyCode::Enter => view.is_typing = false,
        KeyCode::Backspace if view.is_typing => drop(view.filter.pop()),
        KeyCode::Char(letter) if view.is_typing => view.filter.push(letter),
        KeyCode::Char('q') => return false,
        KeyCode::Char('/') => view.is_typing = true,
        KeyCode::Char('s') => view.sort = view.sort.next(),
        KeyCode::Char('p' | ' ') => view.is_paused ^= true,
        KeyCode::Char('?' | 'h') => view.shows_help ^= true,
        KeyCode::Down | KeyCode::Char('j') => view.scroll += 1,
        KeyCode::Up | KeyCode::Char('k') => view.scroll = view.scroll.saturating_sub(1),
        KeyCode::PageDown => view.scroll += 10,
        KeyCode::PageUp => view.scroll = view.scroll.saturating_sub(10),
        _ => {}
    }
    true
}
