//! Validates the fields that both resources have.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::{
    api::{
        Amount, Analysis, Check, Exec, Hook, HttpGet, HttpHeader, Notify, Probe, QUERY_VARIABLES,
        RollbackWindow, RolloutSpec, Step, Topology, UpdateStrategy, Violation, Window,
        query_pieces,
    },
    strategy::{self, check_label_key, check_label_value, check_length},
    template::check_request_path,
};

const MOST_CHECKS: usize = 10;
const MOST_RECEIVERS: usize = 5;
const LONGEST_QUERY: usize = 4096;
/// It goes to the API server in a URL.
const LONGEST_COMMAND: usize = 4096;
const LONGEST_DRAIN_SECONDS: u32 = 3600;
/// The kubelet and Pitstop set these, and none of them says that a pod is done or has caught up.
const TAKEN_CONDITIONS: [&str; 5] =
    ["Ready", "ContainersReady", "Initialized", "PodScheduled", "PodReadyToStartContainers"];

pub(super) fn is_taken(condition: &str) -> bool {
    TAKEN_CONDITIONS.contains(&condition) || condition.starts_with("pitstop.dev/")
}

pub(super) fn check(rollout_spec: RolloutSpec) -> Vec<Violation> {
    let mut found = strategy::validate(rollout_spec.strategy, "spec.updateStrategy");
    let mut add = |field: &str, outcome: Result<(), String>| {
        found.extend(outcome.err().map(|message| Violation::new(format!("spec.{field}"), message)));
    };
    if rollout_spec.drain.seconds.is_some_and(|seconds| seconds > LONGEST_DRAIN_SECONDS) {
        add("drain.seconds", Err(format!("must be at most {LONGEST_DRAIN_SECONDS}")));
    }
    if rollout_spec.pre_pull.required == Some(true) && !rollout_spec.pre_pull.is_enabled() {
        add("prePull.required", Err("cannot be true while enabled is false".into()));
    }
    if rollout_spec.rollback_window.revisions as usize > RollbackWindow::LONGEST {
        add(
            "rollbackWindow.revisions",
            Err(format!("must be at most {}", RollbackWindow::LONGEST)),
        );
    }
    check_steps(rollout_spec.steps, &mut add);
    check_windows(rollout_spec.windows, &mut add);
    check_notify(rollout_spec.notify, &mut add);
    check_analysis(rollout_spec.analysis, &mut add);
    rollout_spec.topology.into_iter().for_each(|topology| check_topology(topology, &mut add));
    for (name, hook) in rollout_spec.hooks.named() {
        check_hook(hook, &mut |field: &str, outcome| add(&format!("hooks.{name}{field}"), outcome));
    }
    if rollout_spec.hooks.before_drain.as_ref().is_some_and(|it| it.condition.is_some()) {
        add("hooks.beforeDrain.condition", Err("cannot be run; give exec or httpGet".into()));
    }
    if let Some(leader) = rollout_spec.leader {
        check_probe(leader, "takes one of exec and httpGet", &mut |field: &str, outcome| {
            add(&format!("leader{field}"), outcome)
        });
    }
    found
}

/// For what is no Deployment.
pub(super) fn needless_surge(strategy: &UpdateStrategy) -> Vec<Violation> {
    let Some(surge) = strategy.max_surge else { return Vec::new() };
    let why = "applies only to a Deployment's policy, since nothing else can have stand-ins";
    let mut found = vec![Violation::new("spec.updateStrategy.maxSurge", why)];
    // The surge has excused this so far.
    if !surge.is_zero() && strategy.max_unavailable.is_some_and(|it| it.is_zero()) {
        let why = "must not be 0, because a restart takes a pod down; to stop a rollout set paused";
        found.push(Violation::new("spec.updateStrategy.maxUnavailable", why));
    }
    found
}

fn check_steps(steps: &[Step], add: &mut impl FnMut(&str, Result<(), String>)) {
    add("steps", check_length(steps.len()));
    let (mut most_pods, mut most_percent) = (0, 0);
    for (index, step) in steps.iter().enumerate().take(strategy::LONGEST_LIST) {
        let keeps_up =
            |most: &mut u32, given: u32| given >= std::mem::replace(most, given.max(*most));
        let fault = match step.upgrade {
            None => "is required",
            Some(amount) if amount.is_zero() => "must not be 0; to hold every pod set paused",
            Some(Amount::Percent(101..)) => "must not be above 100%",
            Some(Amount::Count(count)) if keeps_up(&mut most_pods, count) => continue,
            Some(Amount::Percent(percent)) if keeps_up(&mut most_percent, percent) => continue,
            Some(_) => "must not be below an earlier step's, since it counts all the upgraded pods",
        };
        add(&format!("steps[{index}].upgrade"), Err(fault.into()));
    }
}

fn check_windows(windows: &[Window], add: &mut impl FnMut(&str, Result<(), String>)) {
    add("windows", check_length(windows.len()));
    for (index, window) in windows.iter().enumerate().take(strategy::LONGEST_LIST) {
        let faults = [
            ("start", window.start.is_none(), "is required, such as \"22:00\""),
            ("end", window.end.is_none(), "is required, such as \"04:00\""),
            (
                "timeZone",
                window.zone().is_none(),
                "must be a time zone's name, such as Europe/Berlin",
            ),
        ];
        for (field, _, why) in faults.into_iter().filter(|it| it.1) {
            add(&format!("windows[{index}].{field}"), Err(why.into()));
        }
    }
}

fn check_notify(notify: &[Notify], add: &mut impl FnMut(&str, Result<(), String>)) {
    if notify.len() > MOST_RECEIVERS {
        add("notify", Err(format!("must have at most {MOST_RECEIVERS} entries")));
    }
    let mut names = HashSet::new();
    for (index, Notify { receiver, .. }) in notify.iter().enumerate().take(MOST_RECEIVERS) {
        if receiver.is_empty() || !names.insert(receiver) {
            let why =
                "must be one of the chart's notifications.receivers, and differ from the others";
            add(&format!("notify[{index}].receiver"), Err(why.into()));
        }
    }
}

fn check_analysis(analysis: &Analysis, add: &mut impl FnMut(&str, Result<(), String>)) {
    if analysis.interval.is_some_and(|it| it.0 < Analysis::SHORTEST_INTERVAL) {
        add("analysis.interval", Err("must be at least 1s".into()));
    }
    if analysis.checks.len() > MOST_CHECKS {
        add("analysis.checks", Err(format!("must have at most {MOST_CHECKS} entries")));
    }
    let mut names = HashSet::new();
    for (index, check) in analysis.checks.iter().enumerate().take(MOST_CHECKS) {
        let Check { name, provider, query, min, max } = check;
        let mut add = |field: &str, why: &str| {
            add(&format!("analysis.checks[{index}].{field}"), Err(why.into()))
        };
        if name.is_empty() || check_label_value(name).is_err() || !names.insert(name) {
            add("name", "must be given, be fit for a label's value, and differ from the others");
        }
        if provider.is_empty() {
            add("provider", "is required: one of the chart's analysis.providers");
        }
        match (query, min.or(*max)) {
            (Some(_), None) => add("max", "or min is required with a query"),
            (None, Some(_)) => add("query", "is required with min or max"),
            _ if min.zip(*max).is_some_and(|(min, max)| min > max) => {
                add("min", "must not be above max")
            }
            _ => {}
        }
        let Some(query) = query else { continue };
        let mut variables = query_pieces(query).filter_map(|(_, variable)| variable);
        if query.trim().is_empty() || query.len() > LONGEST_QUERY {
            add("query", &format!("must have from 1 to {LONGEST_QUERY} characters"));
        } else if let Some(unknown) = variables.find(|it| !QUERY_VARIABLES.contains(it)) {
            add(
                "query",
                &format!("has ${unknown}, which is none of ${}", QUERY_VARIABLES.join(", $")),
            );
        }
    }
}

fn check_topology(topology: &Topology, add: &mut impl FnMut(&str, Result<(), String>)) {
    add("topology.nodeLabel", check_label_key(&topology.node_label));
    add("topology.order", check_length(topology.order.len()));
    let mut seen = HashSet::new();
    for (index, domain) in topology.order.iter().enumerate().take(strategy::LONGEST_LIST) {
        let outcome = if seen.insert(domain) {
            check_label_value(domain)
        } else {
            Err(format!("repeats {domain:?}"))
        };
        add(&format!("topology.order[{index}]"), outcome);
    }
}

pub(super) fn check_exec(exec: &Exec, add: &mut impl FnMut(&str, Result<(), String>)) {
    if exec.command.first().is_none_or(String::is_empty) {
        add(".exec.command", Err("must be a list that starts with a program".into()));
    }
    if exec.command.iter().map(|it| it.len() + 1).sum::<usize>() > LONGEST_COMMAND {
        add(
            ".exec.command",
            Err(format!(
                "must have at most {LONGEST_COMMAND} bytes; put a longer script in a file"
            )),
        );
    }
    if exec.command.iter().any(|it| it.contains('\0')) {
        add(".exec.command", Err("must not have a NUL character".into()));
    }
}

fn check_http_get(get: &HttpGet, add: &mut impl FnMut(&str, Result<(), String>)) {
    let is_port = match &get.port {
        Some(IntOrString::Int(number)) => (1..=65535).contains(number),
        Some(IntOrString::String(name)) => name.contains(|it: char| it.is_ascii_lowercase()),
        None => false,
    };
    if !is_port {
        add(".httpGet.port", Err("must be a port's name, or a number from 1 to 65535".into()));
    }
    add(".httpGet.path", check_request_path(&get.path).map_err(Into::into));
    add(".httpGet.httpHeaders", check_length(get.http_headers.len()));
    for (index, HttpHeader { name, value }) in
        get.http_headers.iter().enumerate().take(strategy::LONGEST_LIST)
    {
        if name.is_empty()
            || !name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
        {
            add(
                &format!(".httpGet.httpHeaders[{index}].name"),
                Err("must be made of letters, digits, - and _".into()),
            );
        }
        if value.contains(|it: char| it.is_control() && it != '\t') {
            add(
                &format!(".httpGet.httpHeaders[{index}].value"),
                Err("must be one line of text".into()),
            );
        }
    }
    if get.body_contains.as_ref().is_some_and(String::is_empty) {
        add(".httpGet.bodyContains", Err("must not be empty".into()));
    }
}

fn check_probe(probe: &Probe, otherwise: &str, add: &mut impl FnMut(&str, Result<(), String>)) {
    match (&probe.exec, &probe.http_get) {
        (Some(exec), None) => check_exec(exec, add),
        (None, Some(get)) => check_http_get(get, add),
        _ => add("", Err(otherwise.into())),
    }
}

fn check_hook(hook: &Hook, add: &mut impl FnMut(&str, Result<(), String>)) {
    const ONLY_ONE: &str = "takes one of exec, httpGet and condition";
    match &hook.condition {
        None => check_probe(&hook.probe(), ONLY_ONE, add),
        Some(_) if hook.probe() != Probe::default() => add("", Err(ONLY_ONE.into())),
        Some(condition) if is_taken(condition) => {
            add(
                ".condition",
                Err(format!("must be one that your own software sets, not {condition:?}")),
            );
        }
        Some(condition) => add(".condition", check_label_key(condition)),
    }
    if hook.time_limit().0.is_zero() {
        add(".timeout", Err("must not be 0".into()));
    }
}
