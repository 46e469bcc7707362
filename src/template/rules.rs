use std::collections::HashSet;

use super::{
    fields::unknown_field,
    metadata::{Map, RESERVED},
};
use crate::{
    api::{ChangeRule, ReloadRequest, ReloadRule, Treatment, Violation, marks},
    strategy::{check_label_key, check_length},
};

/// Everything that is wrong with the rules at `path`.
pub fn validate_rules(rules: &[ChangeRule], path: &str) -> Vec<Violation> {
    if let Err(why) = check_length(rules.len()) {
        return vec![Violation::new(path, why)];
    }
    let mut violations = Vec::new();
    let mut reload_names = HashSet::new();
    for (index, rule) in rules.iter().enumerate() {
        let mut add = |field: &str, message: &str| {
            violations.push(Violation::new(format!("{path}[{index}].{field}"), message));
        };
        if rule.treat_as != Some(Treatment::Rerun) {
            check_scope(rule, &mut add);
        }
        match rule.treat_as {
            None => {
                add("treatAs", "is required: Silent, InPlace, Reload, Restart, Rerun or Recreate")
            }
            Some(Treatment::InPlace) => check_in_place(rule, &mut add),
            Some(Treatment::Reload) => check_reloadable(rule, &mut add),
            Some(Treatment::Restart) => check_restart(rule, &mut add),
            Some(Treatment::Rerun) => check_rerun(rule, &mut add),
            Some(Treatment::Silent | Treatment::Recreate) => {}
        }
        if rule.restart.is_some() && (rule.treat_as != Some(Treatment::Restart) || rule.prepares())
        {
            add("restart", "goes only with treatAs: Restart for metadata.annotations");
        }
        match (&rule.reload, rule.treat_as == Some(Treatment::Reload)) {
            (None, true) => add("reload", "is required with treatAs: Reload"),
            (Some(_), false) => add("reload", "goes only with treatAs: Reload"),
            (Some(reload), true) if !reload_names.insert(&reload.name) => {
                add("reload.name", "is the name of an earlier rule's reload");
            }
            (Some(reload), true) => check_reload(reload, &mut add),
            (None, false) => {}
        }
    }
    violations
}

fn scope_size(rule: &ChangeRule) -> usize {
    rule.containers.len() + rule.init_containers.len()
}

fn check_scope(rule: &ChangeRule, add: &mut impl FnMut(&str, &str)) {
    let is_path = |field: &str| {
        let is_step =
            |step: &str| !step.is_empty() && step.bytes().all(|it| it.is_ascii_alphanumeric());
        field.split('.').all(is_step)
    };
    let in_template = |field: &str| field.starts_with("metadata.") || field.starts_with("spec.");
    let when = rule.when.as_ref().map(|when| ("when.field", &when.field));
    for (name, field) in [("field", &rule.field)].into_iter().chain(when) {
        if !is_path(field) {
            add(
                name,
                "must be a dotted path such as env or metadata.labels; pick entries with names",
            );
        } else if scope_size(rule) == 0 && !in_template(field) {
            add(name, "must start with metadata. or spec., unless the rule names containers");
        } else if ["spec.template", "spec.containers.", "spec.initContainers."]
            .iter()
            .any(|it| field.starts_with(it))
        {
            add(
                name,
                "starts at the pod template; for a container's field, set containers or initContainers",
            );
        } else if field.split('.').any(|step| step.starts_with(char::is_uppercase)) {
            add(name, "must be spelt as in a manifest, where fields start in lower case");
        } else if scope_size(rule) > 0 && in_template(field) {
            add(name, "must be a field of a container, because the rule names containers");
        }
    }
    if rule.field == "name" {
        add("field", "cannot be name, because containers are matched by it");
    }
    if rule.field == "image" && rule.narrows() {
        add(
            "names",
            "picks entries of a list or map, and image is neither; pick containers with containers",
        );
    }
    if rule.prefixes.iter().any(String::is_empty) {
        add("prefixes", "must not hold an empty prefix");
    }
}

fn check_in_place(rule: &ChangeRule, add: &mut impl FnMut(&str, &str)) {
    if Map::at(&rule.field).is_none() {
        add(
            "field",
            "cannot be made InPlace: a rule can do that only for metadata.labels and metadata.annotations, \
             since the rest of a pod is immutable or is in place already",
        );
    }
    if rule.only.is_some() {
        add("only", "does not go with treatAs: InPlace");
    }
    check_keys(rule, add);
}

fn check_restart(rule: &ChangeRule, add: &mut impl FnMut(&str, &str)) {
    if !["metadata.annotations", "env", "command", "args"].contains(&rule.field.as_str()) {
        add("field", "must be metadata.annotations, env, command or args with treatAs: Restart");
    }
    if rule.only.is_some() {
        add("only", "does not go with treatAs: Restart");
    }
    if !rule.prepares() {
        check_keys(rule, add);
    }
}

fn check_rerun(rule: &ChangeRule, add: &mut impl FnMut(&str, &str)) {
    if rule.init_containers.is_empty() || rule.init_containers.iter().any(|name| name == "*") {
        add(
            "initContainers",
            "must name each init container that can run again in a running pod; * is not enough",
        );
    }
    let others = [
        ("containers", !rule.containers.is_empty()),
        ("field", !rule.field.is_empty()),
        ("names", !rule.names.is_empty()),
        ("prefixes", !rule.prefixes.is_empty()),
        ("only", rule.only.is_some()),
        ("when", rule.when.is_some()),
    ];
    for (field, _) in others.into_iter().filter(|(_, is_set)| *is_set) {
        add(field, "does not go with treatAs: Rerun, which is about the whole init container");
    }
}

/// Of rules that are valid.
pub fn rule_warnings(rules: &[ChangeRule]) -> Vec<String> {
    let is_checksum = |key: &String| key.to_lowercase().contains("checksum");
    let mut warnings = Vec::new();
    for (index, rule) in rules.iter().enumerate() {
        let fields = [&rule.field].into_iter().chain(rule.when.iter().map(|it| &it.field));
        for field in fields.filter(|it| !it.is_empty()) {
            let why = unknown_field(field, scope_size(rule) > 0);
            warnings
                .extend(why.map(|why| format!("changeRules[{index}] can match nothing: {why}")));
        }
    }
    for (index, rule) in rules.iter().enumerate() {
        if Map::at(&rule.field) != Some(Map::Annotations) {
            continue;
        }
        let takes_all =
            !rule.narrows() || rule.prefixes.iter().any(|it| "checksum/".starts_with(it));
        let takes_some = takes_all || rule.names.iter().chain(&rule.prefixes).any(is_checksum);
        if takes_some && matches!(rule.treat_as, Some(Treatment::InPlace | Treatment::Silent)) {
            warnings.push(format!(
                "changeRules[{index}] lets a checksum change with no restart, so running pods keep their old configuration; use treatAs: Restart for it"
            ));
        }
        if takes_all && rule.when.is_none() && rule.only.is_none() {
            break;
        }
    }
    warnings
}

fn check_keys(rule: &ChangeRule, add: &mut impl FnMut(&str, &str)) {
    for (field, keys) in [("names", &rule.names), ("prefixes", &rule.prefixes)] {
        for key in keys.iter().filter(|key| RESERVED.iter().any(|it| key.starts_with(it))) {
            add(field, &format!("{key:?} is immutable on a pod, or is a controller's own"));
        }
    }
}

fn check_reloadable(rule: &ChangeRule, add: &mut impl FnMut(&str, &str)) {
    if !["command", "args", "env"].contains(&rule.field.as_str()) {
        add("field", "must be command, args or env with treatAs: Reload");
    }
    if !rule.narrows() {
        add("names", "or prefixes must say which entries can be reloaded");
    }
    let mut named = rule.containers.iter().chain(&rule.init_containers);
    if scope_size(rule) != 1 || named.any(|name| name == "*") {
        add("containers", "must name exactly one container with treatAs: Reload");
    }
}

fn check_reload(reload: &ReloadRule, add: &mut impl FnMut(&str, &str)) {
    if let Err(why) = check_label_key(&format!("{}{}", marks::RELOAD_PREFIX, reload.name)) {
        add("reload.name", &why);
    }
    if let Some(http) = &reload.http {
        check_reload_request(http, &mut |field, why| add(&format!("reload.{field}"), why));
    }
}

pub fn check_reload_request(http: &ReloadRequest, add: &mut impl FnMut(&str, &str)) {
    if http.port.is_none() {
        add("http.port", "is required");
    }
    if let Err(why) = check_request_path(&http.path) {
        add("http.path", why);
    }
}

pub fn check_request_path(path: &str) -> Result<(), &'static str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~%?&=+,:;@".contains(&byte);
    let is_valid = path.starts_with('/') && path.bytes().all(is_plain);
    is_valid.then_some(()).ok_or("must start with a slash, with special characters percent-encoded")
}
