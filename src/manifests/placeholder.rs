//! What a template leaves for Helm, envsubst or sed to fill in.

use serde_json::Value;

use crate::template::items;

const BRACKETS: [(&str, &str); 4] = [("{{", "}}"), ("${", "}"), ("$(", ")"), ("<", ">")];
const LONGEST: usize = 80;

/// The first one in the text, in words.
pub(super) fn find(text: &str) -> Option<String> {
    let bracketed = BRACKETS.iter().find_map(|(open, close)| {
        let rest = &text[text.find(open)?..];
        Some(&rest[..rest.find(close)? + close.len()])
    });
    let variable = || {
        let rest = &text[text.find('$')?..];
        let after =
            rest[1..].trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
        Some(&rest[..rest.len() - after.len()]).filter(|it| it.len() > 1)
    };
    let found = bracketed.or_else(variable).filter(|it| it.len() <= LONGEST)?;
    Some(format!("{found} is an unfilled placeholder"))
}

/// No image has such a name, whereas a value or an argument may.
pub(super) fn in_images(object: &Value) -> Option<String> {
    let specs = [&object["spec"], &object["spec"]["template"]["spec"]];
    let lists = specs.into_iter().flat_map(|it| [&it["containers"], &it["initContainers"]]);
    lists.flat_map(items).find_map(|it| find(it["image"].as_str()?))
}
