//! Checks what a SidecarUpgrade injects, and makes each container's definition whole.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Volume;

use super::is_object_name;
use crate::{
    api::{SidecarContainer, SidecarSpec, Violation},
    strategy,
    template::RESERVED,
};

/// Only what needs no cluster. A dry run judges the rest.
pub(super) fn check(spec: &SidecarSpec) -> Vec<Violation> {
    let mut found = Vec::new();
    let injected = || {
        spec.containers
            .iter()
            .enumerate()
            .filter_map(|(at, it)| Some((at, it, it.inject.as_ref()?)))
    };
    let lists = injected().flat_map(|(at, _, it)| {
        let copied = it.copy_env.iter().map(|it| it.names.len().max(1)).sum();
        [("volumeMounts", it.volume_mounts.len()), ("ports", it.ports.len()), ("copyEnv", copied)]
            .map(|(field, length)| (format!("spec.containers[{at}].inject.{field}"), length))
    });
    let own = [
        ("spec.containers", spec.containers.len()),
        ("spec.volumes", spec.volumes.len()),
        ("spec.podAnnotations", spec.pod_annotations.len()),
        ("spec.imagePullSecrets", spec.image_pull_secrets.len()),
    ];
    for (field, length) in
        own.map(|(field, length)| (field.into(), length)).into_iter().chain(lists)
    {
        if let Err(why) = strategy::check_length(length) {
            return vec![Violation::new(field, why)];
        }
    }
    let mut port_names = BTreeSet::new();
    for (at, container, inject) in injected() {
        let mut add = |field: &str, message: &str| {
            found.push(Violation::new(format!("spec.containers[{at}].{field}"), message))
        };
        if !container.name.is_empty() && !is_label(&container.name) {
            add("name", "must be a DNS label, such as log-shipper");
        }
        if container.image.is_none() {
            add("image", "must be given for a container that is injected");
        }
        if !inject.volumes.is_empty()
            || !inject.image_pull_secrets.is_empty()
            || !inject.pod_annotations.is_empty()
        {
            add(
                "inject",
                "takes no volumes, imagePullSecrets or podAnnotations; they belong under spec",
            );
        }
        let mut paths = BTreeSet::new();
        for (index, mount) in inject.volume_mounts.iter().enumerate() {
            let field = |name| format!("inject.volumeMounts[{index}].{name}");
            if !is_label(&mount.name) {
                add(&field("name"), "must name a volume");
            }
            if mount.mount_path.is_empty() || !paths.insert(&mount.mount_path) {
                add(&field("mountPath"), "must be given, and differ from the others");
            }
            let escapes =
                |it: &String| it.starts_with('/') || it.split('/').any(|part| part == "..");
            if mount.sub_path.iter().chain(&mount.sub_path_expr).any(escapes) {
                add(&field("subPath"), "must be a relative path, with no \"..\"");
            }
        }
        for (index, port) in inject.ports.iter().enumerate() {
            if !(1..=65535).contains(&port.container_port) {
                add(&format!("inject.ports[{index}].containerPort"), "must be from 1 to 65535");
            }
            if port.name.as_ref().is_some_and(|name| !port_names.insert(name)) {
                add(&format!("inject.ports[{index}].name"), "must differ from the others");
            }
        }
    }
    if injected().next().is_some() && !spec.pre_pull.is_enabled() {
        let why =
            "must stay true, since a node has to pull an injected image before new pods get it";
        found.push(Violation::new("spec.prePull.enabled", why));
    }
    let mut names = BTreeSet::new();
    for (index, Volume { name, .. }) in spec.volumes.iter().enumerate() {
        let field = format!("spec.volumes[{index}].name");
        if !is_label(name) || !names.insert(name) {
            found.push(Violation::new(field, "must be a DNS label, and differ from the others"));
        } else if injected()
            .all(|(_, _, it)| it.volume_mounts.iter().all(|mount| mount.name != *name))
        {
            found.push(Violation::new(field, "is mounted by no injected container"));
        }
    }
    for (index, secret) in spec.image_pull_secrets.iter().enumerate() {
        let field = format!("spec.imagePullSecrets[{index}].name");
        if injected().next().is_none() {
            found.push(Violation::new(field, "is only for a container that has inject"));
        } else if !is_object_name(&secret.name) {
            found.push(Violation::new(field, "must be a Secret's name"));
        }
    }
    for key in spec.pod_annotations.keys() {
        let why = if injected().next().is_none() {
            Some("is only for a container that has inject".into())
        } else if RESERVED.iter().any(|prefix| key.starts_with(prefix)) {
            Some("is reserved for Kubernetes or Pitstop".into())
        } else {
            strategy::check_label_key(key).err().map(|why| why.to_string())
        };
        found.extend(
            why.map(|why: String| Violation::new(format!("spec.podAnnotations[{key}]"), why)),
        );
    }
    found
}

fn is_label(name: &str) -> bool {
    is_object_name(name) && name.len() <= 63 && !name.contains('.')
}

/// Gives each injected container its volumes, the pull secrets and the annotations, so that they are released and taken back with it.
pub(super) fn complete(spec: &mut SidecarSpec) {
    for container in &mut spec.containers {
        let Some(inject) = &mut container.inject else { continue };
        let is_mounted =
            |it: &&Volume| inject.volume_mounts.iter().any(|mount| mount.name == it.name);
        inject.volumes = spec.volumes.iter().filter(is_mounted).cloned().collect();
        inject.image_pull_secrets = spec.image_pull_secrets.clone();
        inject.pod_annotations = spec.pod_annotations.clone();
        make_optional(container);
    }
}

/// No dry run notices a ConfigMap or a Secret that is missing, and the kubelet would keep the whole pod waiting for it.
fn make_optional(SidecarContainer { env, inject, .. }: &mut SidecarContainer) {
    let Some(inject) = inject else { return };
    let mut flags = Vec::new();
    for source in env.iter_mut().filter_map(|it| it.value_from.as_mut()) {
        flags.extend(source.config_map_key_ref.as_mut().map(|it| &mut it.optional));
        flags.extend(source.secret_key_ref.as_mut().map(|it| &mut it.optional));
    }
    for source in &mut inject.env_from {
        flags.extend(source.config_map_ref.as_mut().map(|it| &mut it.optional));
        flags.extend(source.secret_ref.as_mut().map(|it| &mut it.optional));
    }
    for volume in &mut inject.volumes {
        flags.extend(volume.config_map.as_mut().map(|it| &mut it.optional));
        flags.extend(volume.secret.as_mut().map(|it| &mut it.optional));
        for source in volume.projected.iter_mut().flat_map(|it| it.sources.iter_mut().flatten()) {
            flags.extend(source.config_map.as_mut().map(|it| &mut it.optional));
            flags.extend(source.secret.as_mut().map(|it| &mut it.optional));
        }
    }
    for flag in flags {
        flag.get_or_insert(true);
    }
}
