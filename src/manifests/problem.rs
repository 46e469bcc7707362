use std::fmt::Display;

/// What is wrong with an input, and where.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Problem {
    place: String,
    cause: String,
}

impl Problem {
    pub(super) fn new(place: impl Display, cause: impl Display) -> Self {
        Self { place: place.to_string(), cause: cause.to_string() }
    }

    pub(super) fn passed_over(place: impl Display, why: &str) -> Self {
        Self::new(place, format_args!("passed over, since {why}"))
    }
}
