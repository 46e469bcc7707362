//! Image names as container runtimes report them, and other spellings of one image.
//!
//! The kubelet restarts a container whenever the text of its image changes. With a digest the tag counts for nothing,
//! so `app:v1-pitstop-7@sha256:…` restarts `app:v1` as it is. The number is new each time, or the kubelet would back off.

use std::borrow::Cow;

const MARK: &str = "pitstop-";
/// It ends the tag if the plain name has the digest too.
const PINNED: &str = "-pinned";
const LONGEST_TAG: usize = 128;

/// The repository, the tag and the digest.
fn parts(image: &str) -> (&str, &str, &str) {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    match name.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => (repository, tag, digest),
        _ => (name, "", digest),
    }
}

fn unspelt(image: &str) -> Option<(String, u32)> {
    let (repository, tag, digest) = parts(image);
    let (own_tag, number) = tag.rsplit_once(MARK).filter(|_| !digest.is_empty())?;
    let mut plain = repository.to_owned();
    if !own_tag.is_empty() {
        plain = format!("{plain}:{}", own_tag.strip_suffix('-')?);
    }
    match number.strip_suffix(PINNED) {
        Some(number) => Some((format!("{plain}@{digest}"), number.parse().ok()?)),
        None => Some((plain, number.parse().ok()?)),
    }
}

/// As it was before Pitstop spelt it otherwise.
pub fn plain_image(image: &str) -> Cow<'_, str> {
    unspelt(image).map_or(image.into(), |(plain, _)| plain.into())
}

/// It has a digest, besides any that Pitstop has given it.
pub fn is_pinned(image: &str) -> bool {
    plain_image(image).contains('@')
}

pub fn spelling_number(image: &str) -> u32 {
    unspelt(image).map_or(0, |(_, number)| number)
}

/// One that was loaded onto the node has only an ID, or a digest under a name that containerd has made up.
pub fn repository_digest<'a>(image: &'a str, image_id: Option<&'a str>) -> Option<&'a str> {
    let (_, _, own) = parts(image);
    if !own.is_empty() {
        return Some(own);
    }
    let (name, digest) = image_id?.split_once('@')?;
    (!name.trim_start_matches("docker.io/library/").starts_with("import-")).then_some(digest)
}

/// A node that has one image from two repositories reports either, and its digest may differ between them.
pub fn has_foreign_digest(image: &str, image_id: Option<&str>) -> bool {
    let (repository, _, own) = parts(image);
    let name = image_id.and_then(|it| it.trim_start_matches("docker-pullable://").split_once('@'));
    own.is_empty() && name.is_some_and(|(name, _)| !same_image(name, repository))
}

/// `None` if the tag would be too long.
pub fn respelt(image: &str, digest: &str, number: u32) -> Option<String> {
    let plain = plain_image(image);
    let (repository, tag, own) = parts(&plain);
    let (dash, pinned) =
        (if tag.is_empty() { "" } else { "-" }, if own.is_empty() { "" } else { PINNED });
    let tag = format!("{tag}{dash}{MARK}{number}{pinned}");
    (tag.len() <= LONGEST_TAG).then(|| format!("{repository}:{tag}@{digest}"))
}

/// Whether two names are equal once the default registry, repository and tag are spelt out.
pub fn same_image(left: &str, right: &str) -> bool {
    shortest(left) == shortest(right)
}

/// Whether `image` is pinned to the digest that the runtime reports as `image_id`.
pub fn names_digest_of(image: &str, image_id: &str) -> bool {
    image
        .split_once('@')
        .is_some_and(|(_, digest)| !digest.is_empty() && image_id.ends_with(digest))
}

fn shortest(image: &str) -> &str {
    let hub = ["docker.io/", "index.docker.io/"];
    let image = hub.iter().find_map(|registry| image.strip_prefix(registry)).unwrap_or(image);
    let image = image.strip_prefix("library/").unwrap_or(image);
    image.strip_suffix(":latest").unwrap_or(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_new_and_leads_back_to_the_plain_name() {
        let names = [
            "app",
            "app:v1",
            "host:5000/app",
            "host:5000/app:pitstop-1",
            "app@sha256:1",
            "app:v1@sha256:1",
        ];
        for plain in names {
            let first = respelt(plain, "sha256:1", 1).unwrap();
            let second = respelt(&first, "sha256:1", 2).unwrap();
            assert_eq!([plain, &first, &second].map(plain_image), [plain; 3]);
            assert_eq!([plain, &first, &second].map(spelling_number), [0, 1, 2]);
            assert!(second.ends_with("@sha256:1"));
        }
        assert_eq!(respelt("app:v1", "sha256:1", 7).unwrap(), "app:v1-pitstop-7@sha256:1");
        assert_eq!(respelt(&format!("app:{}", "v".repeat(120)), "sha256:1", 1), None);
    }

    #[test]
    fn a_loaded_image_has_no_digest_and_another_repositorys_is_foreign() {
        let digest = |id| repository_digest("redis:7", Some(id));
        assert_eq!(digest("docker.io/library/redis@sha256:1"), Some("sha256:1"));
        assert_eq!(digest("docker-pullable://redis@sha256:1"), Some("sha256:1"));
        assert_eq!(digest("sha256:1"), None);
        assert_eq!(digest("docker.io/library/import-2026-01-01@sha256:1"), None);
        let ids = ["docker.io/library/redis@sha256:1", "example.com/redis@sha256:1"];
        assert_eq!(ids.map(|id| has_foreign_digest("redis:7", Some(id))), [false, true]);
    }

    #[test]
    fn defaults_do_not_tell_images_apart() {
        assert!(same_image("redis", "docker.io/library/redis:latest"));
        assert!(same_image("team/app:2", "docker.io/team/app:2"));
        assert!(!same_image("redis:7", "docker.io/library/redis:8"));
        assert!(!same_image("redis:7", "example.com/redis:7"));
    }
}
