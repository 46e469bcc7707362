//! A pod template as raw JSON, the parts of one that have a meaning of their own, and the rules that name those parts.

mod amounts;
mod features;
mod fields;
mod image;
mod json;
mod metadata;
mod quantity;
mod references;
mod rules;
mod values;

pub use amounts::{Amounts, Resizes, ResourceKey, Resources};
pub use features::Features;
pub use image::{
    has_foreign_digest, is_pinned, names_digest_of, plain_image, repository_digest, respelt,
    same_image, spelling_number,
};
pub use json::{
    LISTS, RESTARTED_AT, Role, TOKEN_VOLUME, Template, TemplateContainer, drop_absent, entries,
    fingerprint, has_sub_path, items,
};
pub use metadata::{Map, RESERVED};
pub use quantity::Quantity;
pub use references::{Reference, references};
pub use rules::{check_reload_request, check_request_path, rule_warnings, validate_rules};
pub use values::{Slot, digest, movable_values, set_values, variables};
