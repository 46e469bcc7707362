//! Which containers a change rule is for, and when.

use serde_json::Value;

use crate::{
    api::{ChangeRule, Treatment},
    template::{Map, RESTARTED_AT, Role, TemplateContainer},
};

/// Of a `when` that is compared as JSON, whose tree takes up to a hundred times as much.
const LONGEST_CONDITION: usize = 4096;

impl ChangeRule {
    pub(super) fn covers(&self, container: TemplateContainer) -> bool {
        let named = match container.role {
            Role::Regular => &self.containers,
            Role::Init | Role::Sidecar => &self.init_containers,
        };
        named.iter().any(|name| name == "*" || name == container.name)
    }

    pub(super) fn applies_to(&self, sides: [&Value; 2]) -> bool {
        let Some(when) = &self.when else { return true };
        sides.into_iter().all(|side| match lookup(side, &when.field) {
            Value::String(text) => *text == when.equals,
            _ if when.equals.len() > LONGEST_CONDITION => false,
            other => when.equals.parse::<Value>().is_ok_and(|wanted| wanted == *other),
        })
    }

    pub(super) fn reruns(&self, container: TemplateContainer) -> bool {
        self.treat_as == Some(Treatment::Rerun)
            && container.role == Role::Init
            && self.covers(container)
    }

    /// No prefix stands for `kubectl rollout restart`, which is also the way to get new pods.
    pub(super) fn takes_restart_requests(&self) -> bool {
        self.treat_as == Some(Treatment::Restart)
            && Map::at(&self.field) == Some(Map::Annotations)
            && self.names.iter().any(|name| name == RESTARTED_AT)
    }
}

pub(super) fn pointer(field: &str) -> String {
    format!("/{}", field.replace('.', "/"))
}

pub(super) fn lookup<'a>(root: &'a Value, field: &str) -> &'a Value {
    root.pointer(&pointer(field)).unwrap_or(&Value::Null)
}
