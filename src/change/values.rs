//! Which values the rules have a new pod prepared for.

use std::collections::BTreeMap;

use serde_json::Value;

use super::secrets::looks_secret;
use crate::{
    api::ChangeRule,
    template::{Role, Slot, TemplateContainer, movable_values},
};

impl ChangeRule {
    pub(super) fn selects_value(&self, slot: &Slot, text: &str) -> bool {
        self.field == slot.field() && self.selects(slot.name(text))
    }

    /// By its name, or for an argument such as `--flag=value` by a prefix that is the whole flag.
    fn names_exactly(&self, slot: &Slot, text: &str) -> bool {
        let flag = text.split_once('=').filter(|_| !matches!(slot, Slot::Env(_))).map(|it| it.0);
        let is_flag = |prefix: &String| Some(prefix.trim_end_matches('=')) == flag;
        self.field == slot.field()
            && (self.names.iter().any(|it| it == slot.name(text))
                || self.prefixes.iter().any(is_flag))
    }

    /// Whether this rule may copy the value out of the pod's spec.
    pub(super) fn may_show(&self, container: &Value, slot: &Slot, text: &str) -> bool {
        !looks_secret(slot.label(container), text) || self.names_exactly(slot, text)
    }
}

/// Whether the value may leave the pod's spec: it looks like no secret, or a `Restart` rule names it exactly.
pub fn may_show(
    rules: &[ChangeRule],
    container: TemplateContainer,
    slot: &Slot,
    text: &str,
) -> bool {
    !looks_secret(slot.label(container.json), text)
        || rules
            .iter()
            .any(|it| it.prepares() && it.covers(container) && it.names_exactly(slot, text))
}

/// A plain init container reads new values only if it runs again.
pub(super) fn can_take_values(rules: &[ChangeRule], container: TemplateContainer) -> bool {
    container.role != Role::Init || rules.iter().any(|it| it.reruns(container))
}

/// The values of a container that the rules have a new pod prepared for. With none, it needs a copy only if variables may be added.
pub fn values_to_prepare<'a>(
    rules: &[ChangeRule],
    container: TemplateContainer<'a>,
) -> Option<BTreeMap<Slot, &'a str>> {
    let applies = |it: &&ChangeRule| {
        it.prepares() && it.covers(container) && it.applies_to([container.json; 2])
    };
    let own = Vec::from_iter(rules.iter().filter(applies));
    if own.is_empty() || !can_take_values(rules, container) {
        return None;
    }
    let mut values = movable_values(container.json);
    values.retain(|slot, text| {
        own.iter().any(|it| it.selects_value(slot, text)) && may_show(rules, container, slot, text)
    });
    Some(values).filter(|values| !values.is_empty() || own.iter().any(|it| it.field == "env"))
}
