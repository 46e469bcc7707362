//! Restarts a container on the image that it has, by another spelling of that image.

use super::actions::Change;
use crate::{
    template::{is_pinned, repository_digest, respelt, spelling_number},
    view::{Clock, Container, Instance, Pod, health},
};

pub fn unproven_digest(container: &Container) -> String {
    let why = "whose digest its node knows only from another repository";
    format!("container {:?} cannot restart on its image, {why}", container.name)
}

/// How a container can restart on the image that it has.
pub enum Restart {
    /// By this spelling.
    As(String),
    /// Its status does not tell yet which image that is.
    Later,
    /// It has no node, so it will read everything as it first starts.
    Needless,
    Never(String),
}

impl Restart {
    pub fn obstacle(self) -> Option<String> {
        if let Self::Never(why) = self { Some(why) } else { None }
    }
}

/// A number that no spelling of the container's images has had.
pub fn next_spelling(pod: &Pod, container: &Container) -> u32 {
    let restarts = pod.record.as_ref().and_then(|it| it.runs.restarts.get(&container.name));
    spelling_number(&container.image).max(restarts.copied().unwrap_or(0)).saturating_add(1)
}

pub fn restart(pod: &Pod, container: &Container, clock: &Clock) -> Restart {
    let Container { name, image, state, .. } = container;
    let record = pod.record.as_deref();
    // Until then, the status may be about the image before.
    let is_current =
        |old: &Instance| state.id != old.id && health::is_gone(pod, container, old, clock);
    let is_told = record.and_then(|it| it.runs.replaced.get(name)).is_none_or(is_current);
    let image_id = state.image_id.as_deref().filter(|_| is_told && !health::is_pull_failure(state));
    let number = next_spelling(pod, container);
    let never =
        |why| Restart::Never(format!("container {name:?} cannot restart on its image, {why}"));
    match repository_digest(image, image_id) {
        _ if !pod.scheduled => Restart::Needless,
        _ if container.pulls_always && !is_pinned(image) => {
            never("since its imagePullPolicy is Always and only a new pod pulls the tag again")
        }
        Some(digest) => respelt(image, digest, number)
            .map_or_else(|| never("whose tag is too long"), Restart::As),
        None if image_id.is_some() => {
            never("which has no repository digest, as when it was loaded onto the node")
        }
        None if state.id.is_none() && state.trouble.is_some() || health::is_pull_failure(state) => {
            never("which has never run")
        }
        None => Restart::Later,
    }
}

pub fn keeping_their_image<'a>(
    pod: &'a Pod,
    change: &Change,
) -> impl Iterator<Item = &'a Container> {
    let names = change.rereads.iter().filter(|name| !change.images.contains(name));
    names.filter_map(|name| pod.container(name))
}
