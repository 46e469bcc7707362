//! The registry of a script's images, and the images that each node has.

use std::collections::{BTreeMap, BTreeSet};

use super::world::World;
use crate::{template::plain_image, view::Pod};

/// It has every image, and a tag that has never been pushed again names `sha256:TAG`.
#[derive(Default)]
pub struct Registry {
    /// The digest of each tag that has been pushed again.
    pub tags: BTreeMap<String, String>,
    /// The digests that it no longer has.
    pub expired: BTreeSet<String>,
    /// The one pull secret that it accepts, if it asks for any.
    pub secret: Option<String>,
    /// By node and by tag or digest, the digest of each image that the node has.
    pulled: BTreeMap<(String, String), String>,
}

/// Beside a digest, the tag counts for nothing.
fn reference(image: &str) -> &str {
    image.split_once('@').map_or(image, |(_, digest)| digest)
}

pub fn repository(image: &str) -> &str {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}

impl Registry {
    pub fn digest(&self, image: &str) -> String {
        match image.split_once('@') {
            Some((_, digest)) => digest.into(),
            None => self.tags.get(image).cloned().unwrap_or_else(|| format!("sha256:{image}")),
        }
    }

    fn ask(&self, pod: &Pod, image: &str) -> Result<String, String> {
        let digest = self.digest(image);
        if self.secret.as_ref().is_some_and(|secret| !pod.pull_secrets.contains(secret)) {
            return Err(format!("{}: 401 Unauthorized", plain_image(image)));
        }
        if self.expired.contains(&digest) { Err(format!("{image}: not found")) } else { Ok(digest) }
    }
}

impl World {
    /// The digest that the container would start on, or why it cannot be pulled. Under `Always` the kubelet asks the
    /// registry at every start, even for a digest that the node has.
    pub fn resolve(&self, pod: &Pod, container: &str, image: &str) -> Result<String, String> {
        let registry = &self.staging.registry;
        let spec = self.container_spec(pod, container);
        let always = spec.is_some_and(|it| it["imagePullPolicy"] == "Always");
        let node = pod.node.as_deref().unwrap_or_default();
        match registry.pulled.get(&(node.into(), reference(image).into())) {
            Some(digest) if !always => Ok(digest.clone()),
            _ => registry.ask(pod, image),
        }
    }

    /// Like `resolve`, and the node keeps the image.
    pub fn pull(&mut self, pod: &Pod, container: &str, image: &str) -> Result<String, String> {
        let digest = self.resolve(pod, container, image)?;
        let node = pod.node.as_deref().unwrap_or_default();
        for name in [reference(image), &digest] {
            self.staging.registry.pulled.insert((node.into(), name.into()), digest.clone());
        }
        Ok(digest)
    }
}
