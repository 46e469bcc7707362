//! Draws `pitstop status`: in place on a terminal, and elsewhere as lines that say what has changed.

use std::collections::{HashMap, HashSet};

use console::{Style, Term, truncate_str};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Format,
    output::{self, printable, qualified, warning_lines},
};
use crate::{
    api::{Awaited, CheckResult, Phase, Progress, Reason},
    report::{PodStep, Row},
};

#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Report {
    pub rollouts: Vec<Standing>,
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Standing {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    #[serde(flatten)]
    pub progress: Progress,
    pub max_unavailable: usize,
    pub unavailable: usize,
    /// Those that the message ends with.
    pub warnings: Vec<String>,
    pub rows: Vec<Row>,
}

const BAR: usize = 24;
/// The lines of a rollout besides its rows, with room for a message of two.
const HEAD: usize = 5;

pub(super) struct Screen {
    format: Format,
    /// Absent unless there is a terminal to redraw.
    terminal: Option<Term>,
    shown: Option<Report>,
    drawn: Vec<String>,
    /// The rollouts whose warnings have been printed.
    warned: HashSet<String>,
}

impl Screen {
    pub fn new(format: Format, watches: bool) -> Self {
        let terminal =
            Some(Term::stdout()).filter(|it| watches && format == Format::Text && it.is_term());
        let is_dumb = std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        let terminal = if is_dumb { None } else { terminal };
        Self { format, terminal, shown: None, drawn: Vec::new(), warned: HashSet::new() }
    }

    pub fn show(&mut self, report: Report) -> anyhow::Result<()> {
        if let Some(terminal) = &self.terminal {
            let (height, width) = terminal.size();
            let lines = frame(&report, width.into(), usize::from(height).saturating_sub(1));
            if lines != self.drawn {
                terminal.move_cursor_up(self.drawn.len())?;
                // Overwriting, and clearing only what is left over, does not flicker.
                terminal.write_str(&format!(
                    "\r{}\x1b[J",
                    lines.iter().map(|it| format!("\x1b[2K{it}\n")).collect::<String>()
                ))?;
                self.drawn = lines;
            }
        } else if self.shown.as_ref() != Some(&report) {
            match (self.format, &self.shown) {
                (Format::Text, None) => {
                    output::write(&frame(&report, usize::MAX, usize::MAX).join("\n"))?
                }
                (Format::Text, Some(shown)) => {
                    let mut lines = changes(shown, &report);
                    for standing in
                        report.rollouts.iter().filter(|it| !self.warned.contains(&title(it)))
                    {
                        lines.extend(warning_lines(&standing.warnings).map(|it| printable(&it)));
                    }
                    let time = Timestamp::now().strftime("%H:%M:%SZ");
                    lines.iter().try_for_each(|it| output::write(&format!("{time} {it}")))?
                }
                (format, _) => format.print(&report, |_| Vec::new())?,
            }
            self.warned
                .extend(report.rollouts.iter().filter(|it| !it.warnings.is_empty()).map(title));
            self.shown = Some(report);
        }
        Ok(())
    }
}

fn title(it: &Standing) -> String {
    printable(&format!("{} {}", it.kind, qualified(&it.namespace, &it.name)))
}

fn phase(it: &Standing) -> String {
    let style = match it.progress.phase {
        Some(Phase::Complete) => Style::new().green(),
        Some(Phase::Blocked) => Style::new().red().bold(),
        Some(Phase::Held) => Style::new().yellow(),
        _ => Style::new().cyan(),
    };
    style
        .apply_to(it.progress.phase.map_or("Waiting".into(), |phase| format!("{phase:?}")))
        .to_string()
}

/// How many pods are where they should be, and the word for that.
fn done(progress: &Progress) -> (u32, &'static str) {
    match progress.reason {
        Some(Reason::RollingBack | Reason::RolledBack) => {
            (progress.pods.saturating_sub(progress.updated), "back")
        }
        _ => (progress.updated, "updated"),
    }
}

fn counts(it: &Standing) -> String {
    let Standing { progress, unavailable, max_unavailable, .. } = it;
    let (count, what) = done(progress);
    format!("{count} of {} {what}, {unavailable} down (budget {max_unavailable})", progress.pods)
}

/// Without its warnings, which are said once.
fn message(it: &Standing) -> String {
    let whole = it.progress.message.clone();
    printable(
        &it.warnings.iter().fold(whole, |text, warning| text.replace(&format!("; {warning}"), "")),
    )
}

fn step(step: PodStep) -> String {
    let style = match step {
        PodStep::Done => Style::new().green(),
        PodStep::Waiting | PodStep::Held | PodStep::Skipped => Style::new().dim(),
        _ => Style::new().cyan(),
    };
    style.apply_to(format!("{:<10}", format!("{step:?}").to_lowercase())).to_string()
}

fn check(CheckResult { name, verdict, message, failures, .. }: &CheckResult) -> String {
    let failures = if *failures > 0 { format!("; failures: {failures}") } else { String::new() };
    printable(&format!("  check {name}: {verdict:?} ({message}{failures})"))
}

fn changes(before: &Report, after: &Report) -> Vec<String> {
    let summary =
        |it: &Standing| format!("{}: {}, {}: {}", title(it), phase(it), counts(it), message(it));
    let earlier: HashMap<_, _> = before.rollouts.iter().map(|it| (title(it), it)).collect();
    let mut lines = Vec::new();
    for standing in &after.rollouts {
        let earlier = earlier.get(&title(standing));
        let steps: HashMap<_, _> =
            earlier.iter().flat_map(|it| &it.rows).map(|row| (&row.pod, row.step)).collect();
        let moved = standing.rows.iter().filter(|row| steps.get(&row.pod) != Some(&row.step));
        lines.extend(moved.map(|row| format!("  {}  {}", step(row.step), printable(&row.pod))));
        let known = Vec::from_iter(earlier.iter().flat_map(|it| &it.progress.checks).map(check));
        lines.extend(standing.progress.checks.iter().map(check).filter(|it| !known.contains(it)));
        lines.extend(
            Some(summary(standing)).filter(|now| earlier.is_none_or(|it| summary(it) != *now)),
        );
    }
    lines
}

fn frame(report: &Report, width: usize, height: usize) -> Vec<String> {
    let is_quiet =
        |it: &&Standing| it.progress.phase == Some(Phase::Complete) && report.rollouts.len() > 1;
    let (quiet, mut busy): (Vec<_>, Vec<_>) = report.rollouts.iter().partition(is_quiet);
    busy.sort_by_key(|it| it.progress.phase != Some(Phase::Blocked));
    let each = height.saturating_sub(quiet.len().min(1)) / busy.len().max(1);
    let brief = |it: &&Standing| format!("{}: {}, {}", title(it), phase(it), counts(it));
    let mut lines: Vec<_> = match each {
        ..HEAD => busy.iter().map(brief).collect(),
        _ => busy.iter().flat_map(|it| rollout(it, width, each)).collect(),
    };
    lines.extend(quiet.iter().map(brief));
    if lines.len() > height {
        let cut = lines.drain(height.saturating_sub(1)..).count();
        lines.push(format!("… and {cut} more"));
    }
    if lines.is_empty() {
        lines.push("No UpgradePolicy or SidecarUpgrade was found.".into());
    }
    lines.iter().map(|line| truncate_str(line, width, "…").into()).collect()
}

fn rollout(it: &Standing, width: usize, height: usize) -> Vec<String> {
    let filled = (BAR * done(&it.progress).0 as usize)
        .checked_div(it.progress.pods as usize)
        .unwrap_or(0)
        .min(BAR);
    let step = it.progress.step.map(|step| format!(", step {step}")).unwrap_or_default();
    let awaits = match it.progress.awaits {
        Some(Awaited::Approval) => ", waiting for your approval",
        Some(Awaited::Data) => ", waiting for data",
        Some(Awaited::Soak) => ", soaking",
        Some(Awaited::Window) => ", waiting for a window",
        None => "",
    };
    let mut lines = vec![format!("{}: {}{step}{awaits}", title(it), phase(it))];
    if it.max_unavailable > 0 {
        lines.push(format!(
            "  [{}{}] {}",
            "#".repeat(filled),
            "-".repeat(BAR - filled),
            counts(it)
        ));
    }
    let (message, indented) = (message(it), textwrap::Options::new(width.min(1 << 20)));
    let wrapped = textwrap::wrap(&message, indented.initial_indent("  ").subsequent_indent("  "));
    lines.extend(wrapped.into_iter().take(height.saturating_sub(2).min(4)).map(String::from));
    lines.extend(
        it.progress
            .checks
            .iter()
            .map(check)
            .chain(warning_lines(&it.warnings).map(|it| printable(&it)))
            .take(height.saturating_sub(lines.len())),
    );
    let room = height.saturating_sub(lines.len());
    lines.extend(rows(&it.rows, room));
    lines
}

/// Where they do not all fit, those around the first that is not done.
fn rows(all: &[Row], room: usize) -> Vec<String> {
    let shown = if all.len() <= room { all.len() } else { room.saturating_sub(2) };
    let first_busy = all.iter().position(|row| row.step != PodStep::Done).unwrap_or(all.len());
    let start = first_busy.saturating_sub(shown / 4).min(all.len() - shown);
    let (before, rest) = all.split_at(start);
    let (window, after) = rest.split_at(shown);
    let width = window.iter().map(|row| row.pod.len()).max().unwrap_or(0);
    let line = |row: &Row| {
        let text = format!(
            "{:<width$}  {}  {}  {}",
            row.pod,
            row.node.as_deref().unwrap_or("-"),
            row.version,
            row.note
        );
        format!("  {}  {}", step(row.step), printable(text.trim_end()))
    };
    let more =
        |rows: &[Row], what| (!rows.is_empty()).then(|| format!("  … {} {what}", rows.len()));
    more(before, "more done")
        .into_iter()
        .chain(window.iter().map(line))
        .chain(more(after, "more"))
        .take(room)
        .collect()
}
