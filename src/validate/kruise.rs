//! OpenKruise's verdicts on its update strategies. What it admits against its own documentation is a warning here.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString::{self, Int};

use super::findings::Findings;
use crate::{
    api::{Amount, PriorityStrategy, Selector, Violation},
    strategy::{TOO_LONG, validate_selector},
    view::{
        Custom, Rolling, Shape,
        StrategyType::{self, *},
        Workload,
    },
};

const ROOT: &str = "spec.updateStrategy";
const POD_POLICIES: [StrategyType; 3] = [ReCreate, InPlaceIfPossible, InPlaceOnly];

struct Check<'a> {
    workload: &'a Workload,
    custom: &'a Custom,
    rolling: &'a Rolling,
    /// The path of that block.
    at: String,
    found: Findings,
}

pub fn check_strategy(workload: &Workload) -> Findings {
    let Some(custom) = workload.custom.as_deref() else { return Findings::default() };
    let (rolling, at) = (&custom.strategy.rolling, custom.rolling_path().join("."));
    let mut check = Check { workload, custom, rolling, at, found: Findings::default() };
    match custom.shape {
        Shape::CloneSet => check.clone_set(),
        Shape::AdvancedStatefulSet => check.stateful_set(),
        Shape::AdvancedDaemonSet => check.daemon_set(),
        Shape::SidecarSet => check.sidecar_set(),
        Shape::Listed => return Findings::default(),
    }
    let checks_selector = custom.shape == Shape::SidecarSet && check.kind() == RollingUpdate;
    let mut found = check.found;
    let (selector, is_fatal) = (format!("{}.selector", check.at), |it: &&Violation| {
        // To OpenKruise's decoder an operator is any text.
        checks_selector || !it.field.ends_with(".operator") || !it.field.contains(".selector.")
    });
    let (fatal, harmless): (Vec<_>, Vec<_>) = custom.strategy.unreadable.iter().partition(is_fatal);
    // A field that could not be read has no further faults worth naming.
    found.violations.retain(|it| fatal.iter().all(|known| known.field != it.field));
    found.violations.splice(..0, fatal.into_iter().cloned());
    if !harmless.is_empty() {
        found.warnings.retain(|warning| !warning.starts_with(&selector));
    }
    let harmless = harmless.into_iter().chain(&custom.strategy.unknown);
    found.warnings.extend(harmless.map(ToString::to_string));
    found
}

/// An integer or a percentage, signs and decimals included, as pods rounded up.
fn scaled(amount: &IntOrString, replicas: usize) -> Option<f64> {
    match amount {
        Int(count) => Some((*count).into()),
        IntOrString::String(text) => {
            let percent: f64 = text.strip_suffix('%')?.parse().ok()?;
            percent.is_finite().then(|| (percent * replicas as f64 / 100.0).ceil())
        }
    }
}

/// OpenKruise has no limit on a selector's length.
fn selector_faults(selector: &Selector, path: &str) -> Vec<Violation> {
    let faults = validate_selector(selector, path).into_iter();
    faults.filter(|it| !it.message.contains(TOO_LONG)).collect()
}

fn is_negative(amount: &IntOrString) -> bool {
    scaled(amount, 100).is_some_and(|pods| pods.is_sign_negative())
}

impl<'a> Check<'a> {
    fn kind(&self) -> StrategyType {
        self.custom.strategy.kind.clone().unwrap_or(RollingUpdate)
    }

    fn refuse(&mut self, field: &str, message: impl Into<String>) {
        self.refuse_at(&format!("{}.{field}", self.at), message);
    }

    fn refuse_at(&mut self, path: &str, message: impl Into<String>) {
        self.found.violations.push(Violation::new(path, message));
    }

    fn warn(&mut self, field: &str, message: &str) {
        self.found.warnings.push(format!("{}.{field}: {message}", self.at));
    }

    fn one_of(&mut self, path: &str, given: Option<&StrategyType>, known: &[StrategyType]) -> bool {
        let Some(given) = given.filter(|it| !known.contains(it)) else { return true };
        let given = if let Other(text) = given { text.clone() } else { format!("{given:?}") };
        let known = Vec::from_iter(known.iter().map(|it| format!("{it:?}"))).join(", ");
        self.refuse_at(path, format!("the type must be one of {known}, not {given:?}"));
        false
    }

    fn strict(&mut self, field: &str, amount: Option<&IntOrString>) -> Option<Amount> {
        Amount::try_from(serde_json::json!(amount?)).map_err(|why| self.refuse(field, why)).ok()
    }

    /// As pods. `None` if it is unusable.
    fn loose(&mut self, field: &str, amount: Option<&IntOrString>, default: f64) -> Option<f64> {
        let Some(amount) = amount else { return Some(default) };
        let pods = scaled(amount, self.workload.replicas);
        match pods {
            None => self.refuse(field, "must be a whole number or a percentage"),
            Some(pods) if pods < 0.0 && field == "partition" => {
                self.refuse(field, "must not be negative")
            }
            Some(_) if is_negative(amount) => self.warn(field, "is negative, which counts as 0"),
            Some(_) => {}
        }
        pods
    }

    fn pod_policy(&mut self) -> Option<&'a StrategyType> {
        let policy = self.rolling.pod_update_policy.as_ref();
        self.one_of(&format!("{}.podUpdatePolicy", self.at), policy, &POD_POLICIES);
        policy
    }

    fn clone_set(&mut self) {
        let (rolling, strategy) = (self.rolling, &self.custom.strategy);
        let (path, kind) = (format!("{ROOT}.type"), strategy.kind.as_ref());
        let pod_policy = if self.custom.is_alpha() {
            self.one_of(&path, kind, &POD_POLICIES);
            kind
        } else {
            self.one_of(&path, kind, &[RollingUpdate, OnDelete]);
            self.pod_policy()
        };
        if self.kind() == OnDelete && strategy.has_block && rolling.partition.is_none() {
            self.refuse("partition", "is required in a rollingUpdate under OnDelete");
        }
        self.loose("partition", rolling.partition.as_ref(), 0.0);
        self.priority("priorityStrategy", &rolling.priority_strategy);
        self.scatter();
        let unavailable = self.loose("maxUnavailable", rolling.max_unavailable.as_ref(), 1.0);
        let surges = self.loose("maxSurge", rolling.max_surge.as_ref(), 0.0) >= Some(1.0);
        if surges && pod_policy == Some(&InPlaceOnly) {
            self.refuse("maxSurge", "must be 0 with InPlaceOnly");
        }
        if self.workload.replicas > 0 && unavailable.is_some_and(|pods| pods < 1.0) {
            let why = if self.custom.is_alpha() {
                "or maxSurge must come to at least one pod"
            } else {
                "must come to at least one pod in v1beta1, whatever maxSurge is"
            };
            if !(surges && self.custom.is_alpha()) {
                self.refuse("maxUnavailable", why);
            }
        }
        let downloads = &rolling.in_place_update_strategy;
        let settings = [
            ("Parallelism", &downloads.image_pre_download_parallelism),
            ("TimeoutSeconds", &downloads.image_pre_download_timeout_seconds),
            ("MinUpdatedReadyPods", &downloads.image_pre_download_min_updated_ready_pods),
        ];
        for (name, value) in settings {
            if !self.custom.is_alpha() && !matches!(value, None | Some(Int(0..))) {
                let field = format!("inPlaceUpdateStrategy.imagePreDownload{name}");
                self.refuse(&field, "must be a whole number from 0");
            }
        }
    }

    fn stateful_set(&mut self) {
        const NEEDS_PARALLEL: &str = "needs spec.podManagementPolicy: Parallel";
        let (rolling, strategy) = (self.rolling, &self.custom.strategy);
        if !self.one_of(ROOT, strategy.kind.as_ref(), &[RollingUpdate, OnDelete]) {
            return;
        }
        if self.kind() == OnDelete {
            if strategy.has_block {
                self.refuse_at(&self.at.clone(), "is not allowed with type OnDelete");
            }
            return;
        }
        if !matches!(rolling.partition, None | Some(Int(0..))) {
            self.refuse("partition", "must be a whole number from 0");
        }
        if !(0..=300).contains(&rolling.min_ready_seconds) {
            self.refuse("minReadySeconds", "must be from 0 to 300");
        }
        match self.strict("maxUnavailable", rolling.max_unavailable.as_ref()) {
            Some(amount) if amount.is_zero() => self.refuse("maxUnavailable", "must not be 0"),
            Some(amount) if amount != Amount::Count(1) && !self.custom.is_parallel => {
                self.refuse("maxUnavailable", format!("other than 1 {NEEDS_PARALLEL}"));
            }
            _ => {}
        }
        if matches!(self.pod_policy(), Some(InPlaceIfPossible | InPlaceOnly))
            && self.workload.template.readiness_gates().all(|gate| gate != "InPlaceUpdateReady")
        {
            let message =
                "must have the conditionType InPlaceUpdateReady for an in-place podUpdatePolicy";
            self.refuse_at("spec.template.spec.readinessGates", message);
        }
        if let Some(unordered) = &rolling.unordered_update {
            if !self.custom.is_parallel {
                self.refuse("unorderedUpdate", NEEDS_PARALLEL);
            }
            self.priority("unorderedUpdate.priorityStrategy", &unordered.priority_strategy);
        }
    }

    fn daemon_set(&mut self) {
        let rolling = self.rolling;
        let kind = self.custom.strategy.kind.as_ref();
        if !self.one_of(ROOT, kind, &[RollingUpdate, OnDelete]) || self.kind() == OnDelete {
            return;
        }
        let method = rolling.rolling_update_type.as_ref();
        let is_surging = self.custom.is_alpha() && method == Some(&Surging);
        let both_absent = rolling.max_unavailable.is_none() && rolling.max_surge.is_none();
        let stops = self.is_set("maxUnavailable", &rolling.max_unavailable);
        let stops = stops.unwrap_or(both_absent && !is_surging);
        let surges = self.is_set("maxSurge", &rolling.max_surge).unwrap_or(is_surging);
        match (stops, surges) {
            (true, true) => self.refuse("maxSurge", "must be 0 while maxUnavailable is not"),
            (false, false) => self.refuse("maxUnavailable", "must not be 0 while maxSurge is"),
            (false, true) if method == Some(&InPlaceIfPossible) => {
                self.refuse("maxSurge", "must be 0 with InPlaceIfPossible");
            }
            (true, false) if is_surging => {
                self.warn("rollingUpdateType", "Surging has no effect without maxSurge")
            }
            _ => {}
        }
        let methods =
            &[Standard, InPlaceIfPossible, Surging][..if self.custom.is_alpha() { 3 } else { 2 }];
        self.one_of(&format!("{}.rollingUpdateType", self.at), method, methods);
        self.at_most_all("partition", rolling.partition.as_ref());
        let path = format!("{}.selector", self.at);
        let selector = rolling.selector.iter().filter(|it| !it.is_empty());
        let faults = selector.flat_map(|it| selector_faults(it, &path));
        self.found.warnings.extend(faults.map(|fault| fault.to_string()));
    }

    /// Whether one of a DaemonSet's two budgets is other than 0, if it is given.
    fn is_set(&mut self, field: &str, amount: &Option<IntOrString>) -> Option<bool> {
        let number = match amount.as_ref()? {
            Int(count) => Some(i64::from(*count)),
            IntOrString::String(text) => match Amount::try_from(serde_json::json!(text)) {
                Ok(percent) => Some(percent.rounded_up(100) as i64),
                Err(_) => text.parse().ok(),
            },
        };
        match number {
            None => self.warn(field, "is no number or percentage, and counts as 0"),
            Some(0) => {}
            Some(_) => self.at_most_all(field, amount.as_ref()),
        }
        Some(number.is_some_and(|number| number != 0))
    }

    fn at_most_all(&mut self, field: &str, amount: Option<&IntOrString>) {
        if let Some(Amount::Percent(101..)) = self.strict(field, amount) {
            self.refuse(field, "must not be above 100%");
        }
    }

    fn sidecar_set(&mut self) {
        let rolling = self.rolling;
        if ![RollingUpdate, NotUpdate].contains(&self.kind()) {
            self.warn("type", "is neither RollingUpdate nor NotUpdate, so no pod is upgraded");
        }
        if self.kind() != RollingUpdate {
            return;
        }
        if let Some(selector) = &rolling.selector {
            if !matches!(rolling.partition, None | Some(Int(0))) {
                self.refuse_at(ROOT, "takes a partition or a selector, not both");
            }
            self.found.violations.extend(selector_faults(selector, &format!("{ROOT}.selector")));
        }
        self.strict("partition", rolling.partition.as_ref());
        let unavailable = self.strict("maxUnavailable", rolling.max_unavailable.as_ref());
        if unavailable.is_some_and(Amount::is_zero) {
            self.warn("maxUnavailable", "is 0, so no ready pod is ever upgraded");
        }
        self.priority("priorityStrategy", &rolling.priority_strategy);
        self.scatter();
    }

    fn priority(&mut self, field: &str, priority: &PriorityStrategy) {
        if !priority.weight_priority.is_empty() && !priority.order_priority.is_empty() {
            self.refuse(field, "takes weightPriority or orderPriority, not both");
        }
        for (index, term) in priority.weight_priority.iter().enumerate() {
            let at = format!("weightPriority[{index}]");
            match term.weight {
                0 => self.warn(&format!("{field}.{at}.weight"), "is 0, so the term has no effect"),
                1..=100 => {}
                weight => {
                    self.refuse(field, format!("{at}.weight must be from 0 to 100, not {weight}"))
                }
            }
            for fault in selector_faults(&term.match_selector, &format!("{at}.matchSelector")) {
                self.refuse(field, format!("{} {}", fault.field, fault.message));
            }
        }
        if let Some(index) = priority.order_priority.iter().position(|it| it.ordered_key.is_empty())
        {
            self.refuse(field, format!("orderPriority[{index}].orderedKey must not be empty"));
        }
    }

    fn scatter(&mut self) {
        let mut seen = HashSet::new();
        for (index, term) in self.rolling.scatter_strategy.iter().enumerate() {
            if term.key.is_empty() {
                self.refuse("scatterStrategy", format!("term {index} has an empty key"));
            } else if !seen.insert((&term.key, &term.value)) {
                let message = format!("repeats the term {:?}={:?}", term.key, term.value);
                self.refuse("scatterStrategy", message);
            }
        }
    }
}
