//! When a workload's pods get no copies. They then read their ConfigMaps as they would without Pitstop.

use jiff::SignedDuration;

use crate::{
    api::{CopyRefusal, marks},
    change::values_to_prepare,
    snapshot::WorkloadContext,
    template::Template,
    view::{Clock, ConfigMap},
};

pub const MOST_CONFIG_MAPS: usize = 16;
/// Of one pod's, since etcd stores them again for each.
const MOST_BYTES: usize = 512 << 10;
const AFTER_REFUSAL: SignedDuration = SignedDuration::from_mins(10);

pub fn missing_right(context: &WorkloadContext) -> Option<String> {
    (!context.features.rights.pod_config_maps)
        .then(|| "the chart's value rights.podConfigMaps is off".into())
}

pub fn standing<'a>(refusal: Option<&'a CopyRefusal>, clock: &Clock) -> Option<&'a CopyRefusal> {
    refusal.filter(|it| !clock.elapsed(it.at, AFTER_REFUSAL))
}

/// Of any kind, values included.
pub fn against_copies(
    context: &WorkloadContext,
    template: &Template,
    clock: &Clock,
) -> Option<String> {
    let refusal = standing(context.config().and_then(|it| it.refusal.as_ref()), clock);
    let is_bound = template.json()["spec"]["nodeName"].is_string();
    missing_right(context)
        .or_else(|| refusal.map(|it| format!("one could not be written: {}", it.why)))
        .or_else(|| is_bound.then(|| "a pod with a nodeName cannot wait for them".into()))
        .or_else(|| over_quota(context, template))
}

/// Pitstop leaves half of what the namespace has free, or the user's next ConfigMap would be the one that is refused.
fn over_quota(context: &WorkloadContext, template: &Template) -> Option<String> {
    let (maps, workload) = (context.config_maps.as_ref()?, &context.workload);
    let (limit, quota) = maps.quota()?;
    let (copies, users): (Vec<_>, Vec<_>) =
        maps.all().partition(|it| it.meta.name.starts_with(marks::COPY_PREFIX));
    let is_others = |it: &&ConfigMap| {
        it.meta.owner.as_ref().is_none_or(|it| !it.name.starts_with(&workload.meta.name))
    };
    let versioned = if context.asks_for_versions() { template.config_maps().len() } else { 0 };
    let prepared =
        template.containers().filter_map(|it| values_to_prepare(context.rules(), it)).count();
    let own = (versioned + prepared) * (workload.replicas + workload.max_surge() + 1)
        + versioned
        + maps.kept().count();
    let (needed, free) =
        (own + copies.into_iter().filter(is_others).count(), limit.saturating_sub(users.len()));
    (own > 0 && needed > free / 2).then(|| {
        format!(
            "they would take more than half of the ConfigMaps that ResourceQuota {quota:?} leaves"
        )
    })
}

pub fn against_versions(context: &WorkloadContext, template: &Template) -> Option<String> {
    let names = Some(template).filter(|_| context.asks_for_versions())?.config_maps();
    let sizes =
        names.iter().filter_map(|name| Some(context.config_maps.as_ref()?.get(name)?.bytes));
    if names.len() > MOST_CONFIG_MAPS {
        Some(format!("the template refers to more than {MOST_CONFIG_MAPS} ConfigMaps"))
    } else {
        (sizes.sum::<usize>() > MOST_BYTES)
            .then(|| format!("its ConfigMaps hold more than {} KiB", MOST_BYTES >> 10))
    }
}
