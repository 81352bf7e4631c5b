//! `ringtap top`: the terminal, the keys and the clock.

mod banner;
mod devices;
mod ranks;
mod view;

use std::cell::RefCell;
use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ringtap_analysis::{EventSummary, Intervals, RollingWindow};
use ringtap_reader::Notice;
use signal_hook::consts::{SIGHUP, SIGQUIT};

use self::banner::Banner;
use self::view::View;
use crate::exit::Usage;
use crate::filter::Filter;
use crate::live::{LiveArgs, interval};
use crate::monitor::Monitor;
use crate::signals::Interrupt;
use crate::sources::{Expectations, Paths};
use crate::{advice, output};

/// A diagnosis reads every timeline, so it is not made at each of very frequent updates.
const MOST_OFTEN_DIAGNOSED: Duration = Duration::from_millis(500);
const LEAST_OFTEN_DIAGNOSED: Duration = Duration::from_secs(2);

const DESCRIPTION: &str = "\
The dashboard shows the rate and the percentiles of each kernel and event, the latest reading \
of each value, and how busy each device is. It starts with the conclusion of `ringtap diagnose`, and marks stragglers, which are \
rings that do the same work more slowly than the others. Press ? for the keys and the columns, and q to quit.

Like tail, top consumes the rows that it reads, including those that a filter hides. To leave the \
rows unread, use --peek.";

const EXAMPLES: &str = "\
# Show every ring
ringtap top

# Update five times a second, and leave the rows for another reader
ringtap top --every 200ms --peek";

#[derive(clap::Args)]
#[command(before_help = DESCRIPTION, after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    paths: Paths,

    /// How often to update the screen
    #[arg(long, value_name = "DURATION", value_parser = interval, default_value = "1s")]
    every: Duration,

    #[command(flatten)]
    live: LiveArgs,

    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    expect: Expectations,
}

/// Restores the terminal when it is dropped, however the command ends.
struct Screen(DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

pub fn run(args: Args) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        bail!(Usage(
            "top needs a terminal; to print to a pipe or a file, use `ringtap stats --every 1s`"
                .into()
        ));
    }
    let sources = args.paths.sources(&args.expect.options());
    let mut follower = args.live.follow(&sources)?;
    let interrupt = Interrupt::listen(Duration::from_secs(2))?;
    interrupt.add_signal(SIGHUP)?;
    interrupt.add_signal(SIGQUIT)?;
    let mut screen = Screen(ratatui::try_init().context("can't set up the terminal")?);
    let last_notice = RefCell::new(String::new());
    let keep_notice = |notice: Notice| *last_notice.borrow_mut() = advice::describe(&notice);
    let mut intervals = Intervals::new(&sources, keep_notice);
    let mut window = RollingWindow::new();
    let mut view = View::new();
    let (sender, new_diagnoses) = mpsc::sync_channel(1);
    let watched = sources.clone().live_only(true);
    let _monitor = Monitor::start(
        args.every.clamp(MOST_OFTEN_DIAGNOSED, LEAST_OFTEN_DIAGNOSED),
        move || Some(watched.clone()),
        move |diagnoses| drop(sender.try_send(diagnoses)),
    )?;
    // Without the first diagnosis, a rank that only waits could be marked as a straggler.
    let mut diagnoses = new_diagnoses.recv().unwrap_or_default();
    let mut updated: Option<Instant> = None;
    let mut every = args.every;
    follower.run(&mut intervals, args.live.until(), |intervals, follower, pause| {
        let mut needs_drawing = updated.is_none_or(|at| at.elapsed() >= every);
        let is_update = needs_drawing;
        if is_update {
            let length = updated.replace(Instant::now()).map_or(args.every, |at| at.elapsed());
            let keep = |event: &EventSummary| args.filter.allows(event.category, &event.name);
            window.update(&intervals.take(follower), length, keep);
        }
        if let Ok(latest) = new_diagnoses.try_recv() {
            diagnoses = latest;
            needs_drawing = true;
        }
        if event::poll(pause)? {
            if matches!(event::read()?, Event::Key(key) if handle_key(&mut view, key).is_break()) {
                return Ok(ControlFlow::Break(()));
            }
            needs_drawing = true;
        }
        if interrupt.is_requested() {
            return Ok(ControlFlow::Break(()));
        }
        if needs_drawing {
            // Pausing freezes the figures on the screen. The rings are still read.
            if !view.is_paused {
                view.overview = window.overview_with(&diagnoses);
                view.diagnosis = Banner::choose(&diagnoses);
                view.taken_at = SystemTime::now();
            }
            view.notice.clone_from(&last_notice.borrow());
            screen.0.draw(|frame| view.draw(frame))?;
        }
        // An update of very many kernels is slow. At least half of the time is left for the rows.
        if is_update && let Some(at) = updated {
            every = args.every.max(2 * at.elapsed());
        }
        anyhow::Ok(ControlFlow::Continue(()))
    })?;
    drop(screen);
    follower.unreported_gaps().for_each(output::report);
    Ok(())
}

/// Applies a key press to the view. Returns `Break` if the user wants to quit.
fn handle_key(view: &mut View, key: KeyEvent) -> ControlFlow<()> {
    let has_control = key.modifiers.contains(KeyModifiers::CONTROL);
    match key.code {
        KeyCode::Char('c') if has_control => return ControlFlow::Break(()),
        _ if has_control => {}
        KeyCode::Esc => {
            view.filter.clear();
            view.is_typing = false;
            view.shows_help = false;
        }
        KeyCode::Enter => view.is_typing = false,
        KeyCode::Backspace if view.is_typing => {
            view.filter.pop();
        }
        KeyCode::Char(letter) if view.is_typing => view.filter.push(letter),
        KeyCode::Char('q') => return ControlFlow::Break(()),
        KeyCode::Char('/') => view.is_typing = true,
        KeyCode::Char('s') => view.sort = view.sort.next(),
        KeyCode::Char('p' | ' ') => view.is_paused = !view.is_paused,
        KeyCode::Char('?' | 'h') => view.shows_help = !view.shows_help,
        KeyCode::Down | KeyCode::Char('j') => view.scroll += 1,
        KeyCode::Up | KeyCode::Char('k') => view.scroll = view.scroll.saturating_sub(1),
        KeyCode::PageDown => view.scroll += 10,
        KeyCode::PageUp => view.scroll = view.scroll.saturating_sub(10),
        _ => {}
    }
    ControlFlow::Continue(())
}
