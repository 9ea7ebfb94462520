//! What a person reads on stderr: messages and progress.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

pub(crate) use gramlens_pages::printable;
use indicatif::{
    DecimalBytes, HumanDuration, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle,
};

/// A log gets a line of progress this often.
const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// A parent process that shows the progress gets a line this often.
const RELAY_INTERVAL: Duration = Duration::from_millis(500);

static IS_RELAYED: AtomicBool = AtomicBool::new(false);

/// Unlike `eprintln!`, this survives a closed stderr.
pub(crate) fn say(message: impl Display) {
    for line in format!("gramlens: {message}").lines() {
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

/// From now on, lines of progress come often and start with a carriage return, which no message
/// has. Python's functions tell them from messages by that.
#[cfg(feature = "python")]
pub(crate) fn relay_progress() {
    IS_RELAYED.store(true, Ordering::Relaxed);
}

/// Tells of a step, unless one was `told` within the `interval`. It returns when the last one was.
pub(crate) fn say_progress(step: impl Display, told: Instant, interval: Duration) -> Instant {
    let is_relayed = IS_RELAYED.load(Ordering::Relaxed);
    if told.elapsed() < if is_relayed { RELAY_INTERVAL } else { interval } {
        return told;
    }
    if is_relayed {
        let _ = writeln!(io::stderr(), "\r{step}");
    } else {
        say(step);
    }
    Instant::now()
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows a bar for each file on a terminal, and writes a line for each elsewhere.
pub(crate) fn download_progress() -> impl Fn(&str, u64, u64) + Send + Sync + 'static {
    let (screen, bars) = (MultiProgress::new(), Mutex::new(HashMap::new()));
    move |file, done, total| {
        let mut bars = bars.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = bars.entry(file.to_owned()).or_insert_with(|| {
            if !io::stderr().is_terminal() {
                say(format_args!("downloading {file} ({})", DecimalBytes(total)));
            }
            let template = "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left";
            screen.add(styled(ProgressBar::no_length(), template).with_message(printable(file)))
        });
        bar.set_length(total);
        bar.set_position(done);
        if total > 0 && done >= total {
            bar.finish_and_clear();
        }
    }
}

/// A counter shows the requests done so far: live on a terminal, and an occasional line elsewhere.
pub(crate) struct Counter {
    live: ProgressBar,
    logged: Instant,
}

impl Counter {
    /// `live` is off when the results go to the terminal, where they show the progress themselves.
    pub fn new(live: bool) -> Self {
        let bar = if live { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let live = styled(bar, "{spinner} {human_pos} requests, {per_sec:1}, {elapsed}");
        live.enable_steady_tick(Duration::from_millis(200));
        Self { live, logged: Instant::now() }
    }

    /// Counts towards a known total, with an estimate of the time left.
    pub fn up_to(total: usize) -> Self {
        let template = "{wide_bar} {human_pos} of {human_len} requests{msg}";
        let live = styled(ProgressBar::new(total as u64), template);
        live.tick();
        Self { live, logged: Instant::now() }
    }

    pub fn add(&mut self, count: usize) {
        self.live.inc(count as u64);
        let done = self.live.position();
        if let Some(total) = self.live.length() {
            // By the whole run's pace: the bar's own estimate swings with each batch.
            let share = total.saturating_sub(done) as f64 / done.max(1) as f64;
            let left = HumanDuration(self.live.elapsed().mul_f64(share));
            self.live.set_message(format!(", about {left} left"));
        }
        if !io::stderr().is_terminal() {
            let step = format!("{done} requests so far{}", self.live.message());
            self.logged = say_progress(step, self.logged, LOG_INTERVAL);
        }
    }
}
