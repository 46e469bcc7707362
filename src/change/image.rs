//! Image names as container runtimes report them.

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
    fn defaults_do_not_tell_images_apart() {
        assert!(same_image("redis", "docker.io/library/redis:latest"));
        assert!(same_image("team/app:2", "docker.io/team/app:2"));
        assert!(!same_image("redis:7", "docker.io/library/redis:8"));
        assert!(!same_image("redis:7", "example.com/redis:7"));
    }
}
