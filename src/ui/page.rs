//! Self-contained HTML pages. Every value is masked and escaped on its way in.

use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use crate::problem::{Problem, Result};
use crate::process::Masker;
use crate::text::printable;

/// minijinja escapes what goes into a template whose name ends in `.html`.
const TEMPLATES: &[(&str, &str)] = &[
    ("parts/base.css", include_str!("../../templates/parts/base.css")),
    ("report.css", include_str!("../../templates/report.css")),
    ("report.html", include_str!("../../templates/report.html")),
    ("review.html", include_str!("../../templates/review.html")),
];

pub(super) fn render(name: &str, mut content: Value, masker: &Masker) -> Result<String> {
    // Before the escaping, which would hide a secret with a `/` in it from the masker.
    clean(&mut content, masker);
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates
        .set_loader(|name| Ok(TEMPLATES.iter().find(|(known, _)| *known == name).map(|(_, text)| (*text).to_owned())));
    let rendered = templates.get_template(name).and_then(|template| template.render(Serde(&content)));
    rendered.map_err(|error| Problem::new(format!("the page {name} cannot be made: {error:#}")))
}

fn clean(value: &mut Value, masker: &Masker) {
    match value {
        Value::String(text) => *text = masker.mask(&printable(text)).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, masker)),
        Value::Object(fields) => fields.values_mut().for_each(|field| clean(field, masker)),
        _ => {}
    }
}
