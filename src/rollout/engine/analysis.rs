//! Judges a step's upgraded pods by the policy's checks. A plan asks its questions, the driver gets them answered, and
//! a later plan enters the answers in the stage.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{input::Input, member::Member, tally::Tally};
use crate::{
    api::{Analysis, Check, CheckResult, CheckVerdict, LONGEST_SENT_QUERY, Stage, query_pieces},
    rollout::write::{CheckFacts, Question},
    snapshot::Finding,
    template::fingerprint,
};

/// Of each version.
const MOST_NAMED: usize = 500;
/// An approval can wait for days, and a range that long would hide a new fault.
const LONGEST_WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// Beyond the interval. A pass from before an outage of Pitstop's ends no step.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(30);
/// They tell of the way to the provider, and not of the release.
const NO_VERDICT: [u16; 9] = [401, 403, 404, 405, 408, 429, 502, 503, 504];

#[derive(Default)]
pub struct Judgement {
    pub questions: Vec<Question>,
    /// What keeps the step from ending.
    pub wait: Option<String>,
    /// A check has been inconclusive for too long.
    pub blocked: Option<String>,
}

/// The step's pods have all been upgraded and ready from `since` on.
pub fn judge(input: &Input, tally: &Tally, stage: &mut Stage, since: Timestamp) -> Judgement {
    let (analysis, clock, mut judgement) = (input.spec.analysis, input.clock, Judgement::default());
    let mut earlier = std::mem::take(&mut stage.checks);
    for check in &analysis.checks {
        let about = fingerprint(&json!([check, stage.name, stage.passed, since]));
        let mut result = earlier.extract_if(.., |it| it.name == check.name).next();
        let is_new = |at| result.as_ref().is_none_or(|it| it.at < at);
        if let Some(answer) =
            input.seen.answers.get(&check.name).filter(|it| it.about == about && is_new(it.at))
        {
            let (verdict, value, message) = weigh(check, &answer.finding);
            let earlier = result.as_ref().filter(|it| it.about == about);
            let inconclusive_since = (verdict == CheckVerdict::Inconclusive)
                .then(|| earlier.and_then(|it| it.inconclusive_since).unwrap_or(answer.at));
            let failures = result
                .map_or(0, |it| it.failures)
                .saturating_add((verdict == CheckVerdict::Failed).into());
            let (name, about) = (check.name.clone(), about.clone());
            result = Some(CheckResult {
                name,
                verdict,
                value,
                message,
                failures,
                at: answer.at,
                inconclusive_since,
                about,
            });
        }
        let current = result.as_ref().filter(|it| it.about == about);
        let last = current.map_or(since, |it| it.at);
        if clock.elapsed(last, analysis.interval()) {
            judgement.questions.push(question(input, tally, stage, check, about, since));
        }
        let patience = analysis.inconclusive_after();
        if let Some(it) =
            current.filter(|it| it.inconclusive_since.is_some_and(|at| clock.elapsed(at, patience)))
        {
            judgement.blocked.get_or_insert(format!(
                "check {:?} has been inconclusive for {patience:#}: {}; it goes on asking, or `pitstop promote` passes the step",
                check.name, it.message
            ));
        }
        let why = match current {
            Some(it) if it.verdict == CheckVerdict::Inconclusive => {
                Some(format!("is inconclusive: {}", it.message))
            }
            Some(it) if it.verdict == CheckVerdict::Failed => {
                Some(format!("has failed: {}", it.message))
            }
            Some(it) if !clock.elapsed(it.at, analysis.interval() + FRESH_FOR) => None,
            _ => Some("has yet to pass".into()),
        };
        judgement.wait = judgement.wait.or(why.map(|why| format!("check {:?} {why}", check.name)));
        stage.checks.extend(result);
    }
    judgement
}

/// It stays so whatever becomes of the pods, until the user promotes, retries or edits the analysis.
pub fn failed_check(analysis: &Analysis, stage: &Stage) -> Option<String> {
    let mut asked =
        stage.checks.iter().filter(|it| analysis.checks.iter().any(|check| check.name == it.name));
    let CheckResult { name, failures, message, .. } =
        asked.find(|it| it.failures > analysis.failure_limit)?;
    let times = if *failures == 1 { String::new() } else { format!(" {failures} times") };
    Some(format!("check {name:?} failed{times}: {message}"))
}

fn weigh(check: &Check, finding: &Finding) -> (CheckVerdict, Option<f64>, String) {
    use CheckVerdict::{Failed, Inconclusive, Passed};
    match *finding {
        Finding::Nothing(ref why) => (Inconclusive, None, why.clone()),
        Finding::Number(number) if number.is_nan() => {
            (Inconclusive, None, "the query gave NaN".into())
        }
        Finding::Number(number) => {
            let shown = rounded(number);
            let above =
                check.max.filter(|max| number > *max).map(|max| format!("{shown} is above {max}"));
            let below =
                check.min.filter(|min| number < *min).map(|min| format!("{shown} is below {min}"));
            let value = (shown.abs() < 1e15).then_some(shown);
            above.or(below).map_or((Passed, value, shown.to_string()), |why| (Failed, value, why))
        }
        Finding::Status(status) => {
            let verdict = match status {
                200..300 => Passed,
                400.. if !NO_VERDICT.contains(&status) => Failed,
                _ => Inconclusive,
            };
            (verdict, None, format!("the provider answered {status}"))
        }
    }
}

/// To six digits. Only short numbers of a moderate size are sure to come back from JSON as they were.
fn rounded(number: f64) -> f64 {
    if number.abs() < 1e-15 { 0.0 } else { format!("{number:.5e}").parse().unwrap_or(number) }
}

fn question(
    input: &Input,
    tally: &Tally,
    stage: &Stage,
    check: &Check,
    about: String,
    since: Timestamp,
) -> Question {
    let at = input.clock.now;
    let upgraded = || tally.upgraded.iter().copied().take(MOST_NAMED);
    let baseline = input.kept().filter(|it| it.is_old() && !it.uses_budget()).take(MOST_NAMED);
    let name = |it: &Member| it.pod.meta.name.clone();
    let facts = CheckFacts {
        check: check.name.clone(),
        kind: input.owner.kind.to_string(),
        workload: input.owner.name.clone(),
        namespaces: BTreeSet::from_iter(upgraded().map(|it| it.pod.meta.namespace.clone())),
        revision: stage.name.clone(),
        step: stage.passed + 1,
        upgraded: upgraded().map(name).collect(),
        baseline: baseline.map(name).collect(),
        window_seconds: at.duration_since(since).min(LONGEST_WINDOW).as_secs().max(1),
    };
    let query = check.query.as_ref().map(|query| fill_in(query, &facts));
    Question { check: Check { query, ..check.clone() }, facts, about, at }
}

/// The pods' names share the bytes that the rest leaves.
fn fill_in(query: &str, facts: &CheckFacts) -> String {
    let filled = |bytes: usize| -> String {
        let value = |variable| match variable {
            "namespace" => any_of(&facts.namespaces, LONGEST_SENT_QUERY),
            "workload" => facts.workload.clone(),
            "upgraded" => any_of(&facts.upgraded, bytes),
            "baseline" => any_of(&facts.baseline, bytes),
            "window" => format!("{}s", facts.window_seconds),
            other => format!("${other}"),
        };
        query_pieces(query)
            .map(|(text, variable)| text.to_owned() + &variable.map(value).unwrap_or_default())
            .collect()
    };
    let lists = query_pieces(query).filter(|(_, it)| matches!(it, Some("upgraded" | "baseline")));
    filled(LONGEST_SENT_QUERY.saturating_sub(filled(0).len()) / lists.count().max(1))
}

/// The first name, and as many more as fit into `bytes`. Only a dot is special in an object's name. A backslash before
/// it would depend on how the query quotes the expression.
fn any_of(names: &BTreeSet<String>, mut bytes: usize) -> String {
    let mut names = names.iter().map(|name| name.replace('.', "[.]"));
    // An empty expression would match every series that lacks the label.
    let first = names.next().unwrap_or("a^".into());
    let more = names.map_while(|name| {
        bytes = bytes.checked_sub(name.len() + 1)?;
        Some(name)
    });
    Vec::from_iter([first].into_iter().chain(more)).join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gets_its_variables_once_and_keeps_its_other_dollars() {
        let upgraded = ["a.b-0", "a.b-1"].map(String::from).into();
        let facts = CheckFacts {
            upgraded,
            workload: "$window".into(),
            window_seconds: 45,
            ..CheckFacts::default()
        };
        let query = r#"f({p=~"$upgraded",q=~"$baseline|x$"}[$window], "$1", "$workload")"#;
        let expected = r#"f({p=~"a[.]b-0|a[.]b-1",q=~"a^|x$"}[45s], "$1", "$window")"#;
        assert_eq!(fill_in(query, &facts), expected);
    }

    #[test]
    fn a_query_names_as_many_pods_as_its_bytes_allow() {
        let names = BTreeSet::from_iter((0..MOST_NAMED).map(|it| format!("{it:060}")));
        let facts =
            CheckFacts { upgraded: names.clone(), baseline: names, ..CheckFacts::default() };
        let length = fill_in("$upgraded / $upgraded - $baseline", &facts).len();
        assert!((LONGEST_SENT_QUERY - 200..=LONGEST_SENT_QUERY).contains(&length), "{length}");
    }
}
